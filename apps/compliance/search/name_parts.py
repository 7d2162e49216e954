"""A first name and a surname that are in one record, with other fields between them.

Each part has a pattern of its own, and all names share the one for the gap. A pattern for the whole would take half a
megabyte for each name.
"""

import re
from collections.abc import Iterable, Iterator

PARTS_APART = "with its parts in separate fields"
MAX_APART_BYTES = 160
LABEL = rb"(?:name|first|last|given|family|nom|nome|nombre|apellidos?|naam|navn|namn|imie|nazwisko)"
# Both stay within one record: the first within a line, and the second within a pair of braces.
OTHER_CELLS = rb"""["']? ?[,;|\t][^\n\0{}]*[,;|\t] ?["']?"""
OTHER_FIELDS = rb"""["',;&<\t\r\n][^\0{}]*%s["']? ?[:=>|,;\t\r\n][\s"']{0,4}""" % LABEL
GAP = re.compile(OTHER_CELLS + b"|" + OTHER_FIELDS)

Span = tuple[int, int]


def pairs_in_one_record(data: bytes, first_names: Iterable[Span], surnames: Iterable[Span]) -> Iterator[Span]:
    """Yield where each pair starts and ends in the plain text. Either part may come first."""
    parts = [(start, end, "first name") for start, end in first_names]
    parts += [(start, end, "surname") for start, end in surnames]
    whole_words = sorted(part for part in parts if _is_whole_word(data, part[0], part[1]))
    for index, (start, gap_start, kind) in enumerate(whole_words):
        for gap_end, end, other_kind in whole_words[index + 1 : index + MAX_APART_BYTES]:
            if gap_end - gap_start > MAX_APART_BYTES:
                break
            if kind != other_kind and GAP.fullmatch(data, gap_start, gap_end):
                yield start, end
                break


def _is_whole_word(data: bytes, start: int, end: int) -> bool:
    return not data[start - 1 : start].isalpha() and not data[end : end + 1].isalpha()
