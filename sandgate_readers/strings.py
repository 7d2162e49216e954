"""Picking the text out of binary data whose layout is not known."""

import re
from collections.abc import Iterator

NARROW = re.compile(rb"[\t\n\r\x20-\x7e\x80-\xfe]{3,}")
# UTF-16 of the alphabets, and of punctuation such as the curly apostrophe. Any two bytes could be Chinese.
LITTLE_ENDIAN = re.compile(rb"(?:[\t\n\r\x20-\x7e\xa0-\xff]\x00|[\x00-\xff][\x01-\x06\x1e]|[\x10-\x1f]\x20){3,}")
BIG_ENDIAN = re.compile(rb"(?:\x00[\t\n\r\x20-\x7e\xa0-\xff]|[\x01-\x06\x1e][\x00-\xff]|\x20[\x10-\x1f]){3,}")


def decoded(data: bytes, otherwise: str = "cp1252") -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode(otherwise, errors="replace")


def strings_in(data: bytes) -> Iterator[str]:
    for run in NARROW.finditer(data):
        yield decoded(run[0])
    yield from wide_strings_in(data)
    for run in BIG_ENDIAN.finditer(data):
        yield run[0].decode("utf-16-be")


def wide_strings_in(data: bytes) -> Iterator[str]:
    for run in LITTLE_ENDIAN.finditer(data):
        text = run[0].decode("utf-16-le")
        yield text
        # A length or a flag beside a string can look like a letter, which would make a name part of a longer word.
        start = 1 if _is_stray(text[0], text[1]) else 0
        end = -1 if _is_stray(text[-1], text[-2]) else None
        yield from sorted({text[start:], text[:end], text[start:end]} - {text})


def _is_stray(char: str, neighbour: str) -> bool:
    """The letters of one alphabet have the same high byte."""
    return char > "\xff" and ord(char) >> 8 != ord(neighbour) >> 8
