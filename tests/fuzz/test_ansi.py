import re
from html import unescape

from hypothesis import given
from hypothesis import strategies as st

from apps.dashboard.ansi import html_lines, plain, split_lines
from tests.support.generated import examples, soup

OUTPUT = soup(
    *("\x1b", "\x1b[", "\x1b[", "\x1b]", "\x1b(", "\x1b\\", "\x07", "\r", "\n", "\0", "\x7f", "m", "m", "K", ";", ":"),
    *("0", "1", "22", "31", "38;5;", "48;2;", "107", "255", "9" * 30, "?", "<script>", '"', "&lt;", "</span>", "text"),
)
CODES = st.lists(st.sampled_from([0, 1, 2, 5, 22, 31, 38, 39, 48, 98]) | st.integers(0, 300), max_size=6)
SEQUENCES = st.one_of(
    CODES.map(lambda codes: f"\x1b[{';'.join(map(str, codes))}m"),
    st.sampled_from(["\x1b[2K", "\x1b[?25l", "\x1b]0;title\x07", "\x1b]8;;https://a.test\x1b\\", "\x1b(B", "\x1b7"]),
)
VISIBLE = st.text(st.characters(exclude_categories=["Cc", "Cs"]) | st.sampled_from("<>&\"'[m"), max_size=5)
CLASS = "ansi-(?:[fb]g-[0-7]|bold|dim|italic|underline)"
TEXT = r"[^<>\"'\x00-\x08\x0a-\x1f\x7f]"
OUR_MARKUP = re.compile(rf'(?:{TEXT}|<span class="{CLASS}(?: {CLASS})*">{TEXT}+</span>)*')


@examples(250)
@given(OUTPUT)
def test_any_output_becomes_only_text_and_our_own_spans(output):
    rendered = html_lines(lines := split_lines(output))
    assert len(rendered) == len(lines) and all(map(OUR_MARKUP.fullmatch, rendered))


@examples(120)
@given(st.lists(st.tuples(SEQUENCES, VISIBLE), max_size=5))
def test_sequences_are_dropped_and_the_text_between_them_is_kept(pieces):
    line, text = "".join(sequence + text for sequence, text in pieces), "".join(text for _, text in pieces)
    [rendered] = html_lines([line])
    assert OUR_MARKUP.fullmatch(rendered)
    assert unescape(re.sub("<[^>]*>", "", rendered)) == plain(line) == text
