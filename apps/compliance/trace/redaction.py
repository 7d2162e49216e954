"""Taking traced values out of text that outlives an erasure, since people do write "Request from NAME"."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from apps.compliance.models import Trace
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import MatchKind
from apps.compliance.trace.request import MIN_VALUE_LENGTH
from apps.core.masking import Secrets
from apps.sealing.errors import KeyGone

BLANK = "[…]"
MIN_TELLING_LENGTH = 8  # a value this long names the person even inside a longer word
MAX_ENCODED_WORDS = 8  # over which an encoded value may be spread


def without_traced_values(text: str, traces: Sequence[Trace]) -> str:
    values = []
    with contextlib.suppress(KeyGone):
        values = _traced_values(traces)
    return without_values(text, values) if values else text


def without_values(text: str, values: Sequence[str]) -> str:
    """Blank the values in every spelling. A short one inside a longer word stays, as Otto does in Ottomotor."""
    matcher = Matcher(values, Secrets())
    written = [(each.start, each.end) for each in matcher.occurrences(text) if _is_telling(each.kind, each.match)]
    text = _blank(text, written)
    return _blank(text, list(_encoded_spans(text, matcher)))


def _is_telling(kind: MatchKind, match: str) -> bool:
    return kind is not MatchKind.INSIDE_WORD or len(match) >= MIN_TELLING_LENGTH


def _encoded_spans(text: str, matcher: Matcher) -> Iterator[tuple[int, int]]:
    """Yield the shortest runs of words that hold a value once they are decoded, such as a URL."""

    def has_value(part: str) -> bool:
        return any(_is_telling(hit.kind, hit.match) for hit in matcher.search_text("", part))

    if not has_value(text):
        return
    words = [word.span() for word in re.finditer(r"\S+", text)]
    first_unused = 0
    for last, (_, end) in enumerate(words):
        for first in reversed(range(max(first_unused, last - MAX_ENCODED_WORDS + 1), last + 1)):
            start = words[first][0]
            if has_value(text[start:end]):
                yield start, end
                first_unused = last + 1
                break


def _blank(text: str, spans: list[tuple[int, int]]) -> str:
    parts = []
    position = 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], BLANK]
        position = max(position, end)
    return "".join(parts) + text[position:]


def _traced_values(traces: Sequence[Trace]) -> list[str]:
    values = []
    for trace in traces:
        values += [value for value in trace.metadata.values() if len(value) >= MIN_VALUE_LENGTH]
    for trace in traces:
        values += trace.values
    return values
