import contextlib
import difflib

from hypothesis import example, given
from hypothesis import strategies as st

from sandgate_sandbox.patch import BEGIN, END, END_OF_FILE, HEADERS, MOVE, PatchError, apply_hunks, parse
from tests.support.generated import examples, soup

LINE = st.text(st.characters(exclude_characters="\r\n"), max_size=5) | st.sampled_from([END, "@@", "+", "-", " "])
BODY_LINES = st.one_of(
    st.sampled_from(["@@", "@@ a", "@@ b", " a", " b", "-a", "-b", "-", "+a", "+c", "", " ", END_OF_FILE]),
    soup(*HEADERS, MOVE, BEGIN, END, "a", "\r", "\0", " ", "+", "@@", most=3),
)
FILES = st.text("ab \r\n", max_size=12) | st.lists(st.sampled_from(["a\n", "b\n", "\n"]), max_size=6).map("".join)


def patch_of(*lines):
    return "\n".join([BEGIN, *lines, END])


@examples(300)
@given(st.lists(BODY_LINES, max_size=8), FILES)
@example(["-a", *[""] * 2000], "a\n")
@example(["-a", "*** Add File: a\0b"], "a\n")
@example(["-a", "*** Delete File:  "], "a\n")
@example(["-a", "+b", ""], "a\n")
def test_any_patch_applies_or_is_a_patch_error(lines, original):
    text = patch_of("*** Update File: f", *lines)
    with contextlib.suppress(PatchError):
        changes = parse(text)
        for change in changes:
            assert change.path
            assert "\0" not in change.path + (change.move_to or "")
            apply_hunks(original, change.hunks, change.path)
        assert changes == parse(text)  # applying them changed none


@examples(60)
@given(st.lists(LINE, max_size=5), st.sampled_from(["\n", "\r\n"]))
def test_an_added_file_has_exactly_its_lines(lines, ending):
    [change] = parse(patch_of("*** Add File: a b", *(f"+{line}" for line in lines)).replace("\n", ending))
    assert change.kind == "add"
    assert change.path == "a b"
    assert change.content == "".join(f"{line}\n" for line in lines)


@examples(120)
@given(
    st.lists(st.tuples(st.sampled_from("    -+"), LINE), min_size=1, max_size=15),
    st.integers(1, 3),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_diff_from_difflib_turns_the_old_file_into_the_new(edits, context, ending):
    # The format has no line numbers, so only distinct lines tell it where a hunk goes.
    numbered = [(sign, f"{text}#{number}") for number, (sign, text) in enumerate([(" ", ""), *edits, ("+", "")])]
    old = [text for sign, text in numbered if sign != "+"]
    new = [text for sign, text in numbered if sign != "-"]
    diff = list(difflib.unified_diff(old, new, n=context, lineterm=""))[2:]
    [change] = parse(patch_of("*** Update File: f", *("@@" if line[0] == "@" else line for line in diff)))
    assert apply_hunks(ending.join([*old, ""]), change.hunks, "f") == ending.join([*new, ""])


@examples(20)
@given(st.integers(0, 5), st.sampled_from([["+new"], [" a", "+new"]]))
@example(1, ["+new"])
def test_stray_blank_lines_do_not_move_a_hunk_from_its_anchor(blanks, lines):
    [change] = parse(patch_of("*** Update File: f", "@@ a", *lines, *[""] * blanks))
    assert apply_hunks("a\nb\n", change.hunks, "f") == "a\nnew\nb\n"
