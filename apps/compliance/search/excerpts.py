"""Taking parts out of a text, in such a way that a word which was cut is not taken for a whole one."""

import random
from collections.abc import Iterable

SEPARATOR = b"\0"  # between texts that were not neighbours
# This stands where a text goes on unseen. A hit close to it is left to the reading that sees both of its sides.
# It is random, so that no file can hide a value beside it.
CUT = b" \n" + bytes(random.SystemRandom().choices(b"!#$()<>[]^{}", k=12)) + b"\n"


def marked(data: bytes, *, cut_before: bool, cut_after: bool) -> bytes:
    return b"".join([CUT if cut_before else b"", data, CUT if cut_after else b""])


def merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the ordered spans, with those that overlap made one."""
    result: list[tuple[int, int]] = []
    for start, end in spans:
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(result[-1][1], end))
        else:
            result.append((max(start, 0), end))
    return result


def excerpt(data: bytes, start: int, end: int) -> bytes:
    part = data[char_start(data, start) : char_start(data, end)]
    return marked(part, cut_before=start > 0, cut_after=end < len(data))


def char_start(data: bytes | bytearray, index: int) -> int:
    """Return the closest index in the data that doesn't split a character of UTF-8."""
    index = max(0, min(index, len(data)))
    for start in range(index, max(index - 4, 0), -1):
        if start == len(data) or not 0x80 <= data[start] < 0xC0:
            return start
    return index
