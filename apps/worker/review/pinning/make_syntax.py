"""Taking apart make's command line, and the references such as `$(NAME)` in a makefile's text."""

import getopt
import re
from collections.abc import Iterator
from typing import NamedTuple

SHORT_OPTIONS = "bmBdehijklLnpqrRsStvw0123456789C:E:f:I:o:W:"
LONG_OPTIONS = ["directory=", "eval=", "file=", "include-dir=", "makefile="]
ASSIGNMENT_ARGUMENT = re.compile(r"[\w.]+[:+?!]?=")
REFERENCE_START = re.compile(r"\$[({]")
BRACKETS = {"(": re.compile("[()]"), "{": re.compile("[{}]")}


class Piece(NamedTuple):
    text: str  # of a reference, only what is inside its brackets
    is_reference: bool = False


def options_with_values(words: list[str]) -> list[str]:
    """Return the options that have a value, each spelled out and joined to it. Raise GetoptError for a wrong one."""
    parsed, _ = getopt.gnu_getopt([word for word in words if _suits_getopt(word)], SHORT_OPTIONS, LONG_OPTIONS)
    options = []
    for name, value in parsed:
        if value:
            options.append(f"{name}={value}" if name.startswith("--") else f"{name}{value}")
    return options


def assignment_arguments(words: list[str]) -> list[str]:
    return [word for word in words if ASSIGNMENT_ARGUMENT.match(word)]


def split_references(text: str) -> Iterator[Piece]:
    """Split the text into plain pieces and outermost references."""
    while "$" in text:
        dollar = text.index("$")
        yield Piece(text[:dollar])
        following = text[dollar + 1 : dollar + 2]
        end = dollar + 1
        if following == "$":
            yield Piece("$")
        elif following in BRACKETS:
            end = _closing_bracket(text, dollar + 1)
            yield Piece(text[dollar + 2 : end], is_reference=True)
        else:  # a name of one character needs no brackets, as in `$@`
            yield Piece(following, is_reference=True)
        text = text[end + 1 :]
    yield Piece(text)


def blank_out_references(line: str) -> str:
    """Overwrite each reference in place, because in `$(SOURCES:.c=.o): x` only the last colon makes a rule."""
    position = 0
    while reference := REFERENCE_START.search(line, position):
        start = reference.start()
        position = _closing_bracket(line, start + 1)
        line = line[:start] + "_" * (position - start) + line[position:]
    return line


def _suits_getopt(word: str) -> bool:
    """Return False for the long options that don't matter here, and for those whose value is optional."""
    if word.startswith("--"):
        abbreviation = word[2:].partition("=")[0]
        return any(name.startswith(abbreviation) for name in LONG_OPTIONS)
    return not word.startswith(("-j", "-l", "-O"))


def _closing_bracket(text: str, start: int) -> int:
    """Return the position of the bracket that closes the one at `start`, or the end of the text."""
    opening = text[start]
    level = 0
    for bracket in BRACKETS[opening].finditer(text, start):
        level += 1 if bracket[0] == opening else -1
        if level == 0:
            return bracket.start()
    return len(text)
