"""Saying in words how a hit differs from its value, and which spellings of a value a search will look for."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import regex
from anyascii import anyascii

from apps.compliance.search import alphabets, phone_numbers
from apps.compliance.search.folding import APOSTROPHES, IGNORED, fold, plain
from apps.compliance.search.patterns import (
    MAX_NAME_WORDS,
    UNSPACED,
    WHOLE_DECIMAL,
    WITH_MIDDLE_NAME,
    Name,
    Pattern,
    Shape,
    cleaned,
    may_have_middle_name,
    name_in,
)

WORD = regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{APOSTROPHES}]]+", regex.V1)
APOSTROPHE = re.compile(f"[{APOSTROPHES}]")
FIELD_BORDER = re.compile(r'[\t,;|":=<]|\n.+\n')
EMPHASISED = re.compile(r"[*_`~],?\s|\s[*_`~]")
SECOND_SPELLINGS = str.maketrans(
    {"ä": "ae", "ö": "oe", "ø": "oe", "ü": "ue", "å": "aa", "đ": "dj"}
    | {"Ä": "Ae", "Ö": "Oe", "Ø": "Oe", "Ü": "Ue", "Å": "Aa", "Đ": "Dj"}
)
VIETNAMESE = re.compile("[\u01a1\u01b0\u1ea0-\u1ef9]")
OTHER_ACCENTS = "with other accents"


class Spelling(NamedTuple):
    how: str
    example: str


def describe(value: str) -> list[Spelling]:
    """Return examples of the other spellings that a search for the value finds."""
    value = cleaned(value)
    examples = {fold(value): Spelling("", value)}
    for spelling in _examples(value):
        examples.setdefault(fold(spelling.example), spelling)
    return list(examples.values())[1:]


def how_spelled(written: str, value: str, pattern: Pattern) -> str:
    """Return how what the pattern matched differs from the value, or "" if it is the value."""
    if _comparable(written) == _comparable(value):
        return ""
    if pattern.shape is Shape.PHONE:
        return phone_numbers.how_written(written, value)
    if decimal := WHOLE_DECIMAL.fullmatch(value):
        return "without its decimals" if written == decimal[1] else "with decimals"
    if WHOLE_DECIMAL.fullmatch(written):
        return "with decimals"
    changes = list(pattern.changes)
    if WITH_MIDDLE_NAME in changes:
        first, *_, last = written.split()
        written = f"{first} {last}"
    if not any(change.endswith(("letters", "accents")) for change in changes):
        changes += _letter_changes(written, cleaned(value), pattern)
    return ", ".join(changes) or _punctuation_change(written, value)


def has_clashing_accents(written: str, value: str) -> bool:
    """Return whether the accents make it another name, as they do in Vietnamese: Hùng is not Hưng."""
    written = unicodedata.normalize("NFC", written.lower())
    value = unicodedata.normalize("NFC", value.lower())
    if not VIETNAMESE.search(written + value):
        return False
    return not _accents(written) <= _accents(value) and not _accents(value) <= _accents(written)


def _comparable(text: str) -> str:
    # A space may have become a line break, or a form's plus. A tab is between cells.
    return re.sub(r"[ \r\n]+|(?<=\S)\+", " ", fold(text).strip())


def _letter_changes(written: str, value: str, pattern: Pattern) -> Iterator[str]:
    theirs = _accented_letters(written)
    own = _accented_letters(value)
    words = WORD.findall(plain(written).lower())
    own_words = WORD.findall(plain(value).lower())
    # Without the letters that a second spelling adds, the same word is the same.
    skeleton = re.sub("[aej]", "", "".join(words))
    lacks_a_word = any(re.sub("[aej]", "", word) not in skeleton for word in own_words)
    if pattern.shape is Shape.NAME and lacks_a_word:
        yield "without the full middle name"
    elif theirs != own:
        if theirs <= own:
            yield "without accents"
        else:
            yield "with accents" if own <= theirs else OTHER_ACCENTS
    elif not own and len(words) == len(own_words) and sorted(words) != sorted(own_words):
        yield "with an umlaut spelled another way"


def _accents(text: str) -> set[str]:
    """Return the accents in the text, and the letters such as ł that have theirs built in."""
    letters = "".join(WORD.findall(fold(text)))
    return {char for char in letters if plain(char) != char and not char.isdigit()}


def _accented_letters(text: str) -> set[str]:
    letters = unicodedata.normalize("NFC", "".join(WORD.findall(fold(text))))
    return {char for char in letters if _accents(char)}


def _punctuation_change(written: str, value: str) -> str:
    if _comparable(IGNORED.sub("", fold(written))) == _comparable(IGNORED.sub("", fold(value))):
        return "with invisible characters"
    if EMPHASISED.search(written) and not FIELD_BORDER.search(written):
        return "with Markdown's emphasis"
    if APOSTROPHE.findall(written) != APOSTROPHE.findall(value) and not FIELD_BORDER.search(written):
        return "with another apostrophe, or none"
    if FIELD_BORDER.search(written) and not FIELD_BORDER.search(value):
        return "in neighbouring fields"
    return "with other spacing or punctuation"


def _examples(value: str) -> Iterator[Spelling]:
    if decimal := WHOLE_DECIMAL.fullmatch(value):
        value = decimal[1]
        yield Spelling("without its decimals", value)
    if phones := phone_numbers.phones_in(value):
        for example in phones[0].examples():
            how = phone_numbers.how_written(example, value)
            if phones[0].number is None and "+" in example:
                how += ", under any country code"
            yield Spelling(how, example)
        return
    if value.isdigit():
        yield Spelling("with decimals", f"{value}.0")
    is_latin = plain(value).isascii()
    if is_latin and plain(value).strip() and _accents(value):
        yield Spelling("without accents", anyascii(IGNORED.sub("", value)))
        yield Spelling("without accents", anyascii(IGNORED.sub("", value.translate(SECOND_SPELLINGS))))
    if name := name_in(value):
        if is_latin:
            yield from _latin_examples(value, name)
        elif plain(alphabets.TRANSLITERATED.sub("", value)).isascii():
            yield Spelling("in Latin letters", alphabets.latin_example(IGNORED.sub("", value)))
        yield from _name_examples(value, name)


def _latin_examples(value: str, name: Name) -> Iterator[Spelling]:
    if len(name.words) == 1:  # it may be any word, such as a heading, and its examples would be nonsense
        return
    if not _accents(value):
        accented = re.sub(r"(?<![aeiouq])ue(?=[^\Wl]|l\w\w)", "ü", value)
        yield Spelling("with accents", accented)
    for alphabet in alphabets.ALPHABETS:
        example = regex.sub(WORD, lambda word: alphabets.example_in(word[0], alphabet), value)  # noqa: B023
        if not re.search("[a-zA-Z]", example):
            yield Spelling(f"in {alphabet} letters", example)
            return


def _name_examples(value: str, name: Name) -> Iterator[Spelling]:
    if APOSTROPHE.search(value):
        yield Spelling("with another apostrophe, or none", APOSTROPHE.sub("\u2019" if "'" in value else "'", value))
    if "-" in value:
        yield Spelling("with other spacing or punctuation", value.replace("-", " "))
    words = name.words
    if not 2 <= len(words) <= MAX_NAME_WORDS:
        return
    if name.is_typed_surname_first:
        yield Spelling("first name first", " ".join(words))
    else:
        yield Spelling("surname first", f"{words[-1]}, {' '.join(words[:-1])}")
    if len(words) > 2:
        yield Spelling("without the full middle name", f"{words[0]} {words[-1]}")
    elif may_have_middle_name(name):
        yield Spelling(WITH_MIDDLE_NAME, f"{words[0]} A. {words[-1]}")
    yield Spelling("in neighbouring fields", f"{' '.join(words[:-1])};{words[-1]}")
    yield Spelling("with other spacing or punctuation", ("" if UNSPACED.match(value) else "_").join(words))
