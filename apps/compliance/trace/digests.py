"""Keyed hashes of the values that a request's traces look for.

An erasure destroys the values, but the notes that people write after it must still be kept free of them. The hashes
recognise a value without holding it. Their key is the request's own, which is destroyed when the request is closed.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import regex

from apps.compliance.models import Trace
from apps.compliance.search.folding import fold, plain
from apps.compliance.search.spellings import describe
from apps.sealing import keys

DIGEST_CHARS = 20
MIN_CHARS = 2
MAX_CHARS = 200
MIN_LOOSE_CHARS = 7  # a shorter text must match to the letter, or the name Noe would blank "no"
SECOND_LETTERS = re.compile("(?<=[aou])e|(?<=a)a|(?<=d)j")  # as ue has for ü
MIDDLE_NAME_OR_TITLE = regex.compile(r",? \p{Lu}\w*\.? ")
# A digest's first letter says what it is of: a value as it was given, or the letters and digits of one spelling.
VALUE = "v"
SPELLING = "s"


def digest_values(request_id: str, values: Sequence[str], other_words: Iterable[str]) -> list[str]:
    """Return the digests of a new trace. The caller holds the request's lock."""
    if keys.read_stored(request_id) is None:
        keys.create(request_id)
    key = keys.load(request_id)
    spellings = [*values, *other_words]
    for value in values:
        spellings += _examples(value)
    digests = {_digest(key, VALUE, fold(value)) for value in values}
    digests |= {_spelling_digest(key, _letters_and_digits(spelling)) for spelling in spellings}
    return sorted(digests)


def looked_for_all_of(trace: Trace, other: Trace) -> bool:
    """Return whether the trace looked for every value that another of its request did."""
    others = {digest for digest in other.value_digests if digest.startswith(VALUE)}
    return bool(others) and others <= set(trace.value_digests)


def without_digested_values(text: str, request_id: str, traces: Iterable[Trace]) -> str:
    digests = {digest for trace in traces for digest in trace.value_digests}
    try:
        key = keys.load(request_id)
    except keys.KeyGone:  # nothing was traced yet, or the request is closed
        return text
    kept = []
    position = 0
    for start, end, letters in _phrases(text):
        if end > position and _spelling_digest(key, letters) in digests:
            if start >= position:  # otherwise it overlaps the last one, and they share a mark
                kept += [text[position:start].removesuffix("+"), "[…]"]
            position = end
    return "".join([*kept, text[position:]])


def _examples(value: str) -> Iterator[str]:
    for how, example in describe(value):
        yield example
        if how.endswith("letters"):  # in another alphabet, the surname can come first too
            yield from (spelling.example for spelling in describe(example))


def _spelling_digest(key: keys.Key, letters: str) -> str:
    """Return the same digest however the accents are written."""
    loose = SECOND_LETTERS.sub("", plain(letters).lower())
    return _digest(key, SPELLING, loose if len(loose) >= MIN_LOOSE_CHARS else letters)


def _digest(key: keys.Key, kind: str, text: str) -> str:
    return kind + key.digest(f"{kind}{text}".encode(errors="replace"))[:DIGEST_CHARS]


def _letters_and_digits(text: str) -> str:
    """Return the text without its case, accents, spaces and punctuation."""
    return "".join(char for char in fold(text) if char.isalnum())


def _phrases(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, the end, and the letters and digits of each series of whole words that could be a value."""
    words = _words(text)
    for index, (start, first_end, first) in enumerate(words):
        letters = ""
        for _, end, word in words[index : index + MAX_CHARS]:
            letters += word
            if len(letters) > MAX_CHARS:
                break
            if len(letters) >= MIN_CHARS:
                yield start, end, letters
            if len(letters) > MIN_LOOSE_CHARS and word[1:].endswith("s"):  # a possessive with no apostrophe
                yield start, end, letters.removesuffix("s")
        if index + 2 < len(words):
            last_start, end, last = words[index + 2]
            if len(first + last) >= MIN_LOOSE_CHARS and MIDDLE_NAME_OR_TITLE.fullmatch(text[first_end:last_start]):
                yield start, end, first + last


def _words(text: str) -> list[tuple[int, int, str]]:
    words: list[tuple[int, int, str]] = []
    for index, char in enumerate(text):
        letters = _letters_and_digits(char)
        follows_word = bool(words) and words[-1][1] == index
        if follows_word and (unicodedata.combining(char) or (letters and _is_same_word(text[index - 1], char))):
            start, _, earlier = words.pop()
            words.append((start, index + 1, earlier + letters))
        elif letters:
            words.append((index, index + 1, letters))
    return words


def _is_same_word(before: str, char: str) -> bool:
    """Scripts with wide characters put no spaces between words, so each such character counts as a word."""
    is_wide = "W" in (unicodedata.east_asian_width(before), unicodedata.east_asian_width(char))
    return not is_wide and before.isdigit() == char.isdigit()
