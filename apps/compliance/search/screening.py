"""Telling in one pass which of many patterns may match a text. RE2 tries them all at once, but doesn't say where."""

import string
from collections.abc import Sequence

import re2

MAX_MEMORY = 64 * 2**20
MAX_PATTERN_BYTES = 2**20  # in one set, so that its program leaves RE2 the memory to run it
PUNCTUATION = bytes(byte for byte in range(128) if chr(byte) not in string.ascii_letters + string.digits)
WITHOUT_PUNCTUATION = bytes.maketrans(PUNCTUATION, b" " * len(PUNCTUATION))


class Screen:
    def __init__(self, patterns: Sequence[str]) -> None:
        """Compile patterns for plain text whose punctuation has become spaces."""
        self._sets: list[tuple[int, re2.Set]] = []
        first = 0
        size = 0
        for index, pattern in enumerate(patterns, start=1):
            size += len(pattern)
            if size >= MAX_PATTERN_BYTES or index == len(patterns):
                self._sets.append((first, _compile_set(patterns[first:index])))
                first = index
                size = 0

    def matches(self, plain: bytes) -> list[int]:
        """Return the indexes of the patterns that match."""
        text = b" " + plain.translate(WITHOUT_PUNCTUATION) + b" "
        indexes = []
        for first, pattern_set in self._sets:
            matched = pattern_set.Match(text)
            if not matched:
                raise MemoryError("RE2 could not finish a search")
            indexes += [first + index - 1 for index in matched if index]
        return indexes


def bytewise_options() -> re2.Options:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False  # RE2 would log the pattern, and with it a person's name
    return options


def _compile_set(patterns: Sequence[str]) -> re2.Set:
    options = bytewise_options()
    options.max_mem = MAX_MEMORY
    pattern_set = re2.Set.SearchSet(options)
    # RE2 answers "no match" also when it fails. This pattern matches every text, so that a failure shows.
    pattern_set.Add(b" $")
    for pattern in patterns:
        pattern_set.Add(pattern.encode())
    pattern_set.Compile()
    return pattern_set
