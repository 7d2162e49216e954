"""The patterns that find a value in plain text (see `folding`), in each of its spellings."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import regex

from apps.compliance.search import alphabets
from apps.compliance.search.alphabets import literal
from apps.compliance.search.folding import APOSTROPHES, plain
from apps.compliance.search.phone_numbers import Phone, phones_in

NAME_WORD = rf"\p{{L}}[\p{{L}}\p{{M}}{APOSTROPHES}]*"
NAME = regex.compile(rf"{NAME_WORD}(?:(?:\.?,? |,|\p{{Pd}}|(?<!\p{{L}}{{2}})\.){NAME_WORD})*\.?")
EMAIL_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+")
WHOLE_DECIMAL = re.compile(r"(\d+)[.,]00?")
PATRONYMIC = re.compile(r"(?:вич|вна)$", re.IGNORECASE)
# These scripts put no space between words, or none before a word's ending.
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
MAX_NAME_WORDS = 6  # a longer value is a phrase, whose words keep their order
MIN_JOINED_LETTERS = 8  # so ZoeMueller is Zoë Müller, but Lina is not Li Na


class Shape(Enum):
    WORD = auto()
    NAME = auto()  # of several words
    EMAIL_ADDRESS = auto()
    PHONE = auto()
    OTHER = auto()


class Piece(NamedTuple):
    """A part of a pattern. Its `rough` form is for text whose punctuation has become spaces, and may match more."""

    precise: str
    rough: str


@dataclass(frozen=True)
class Pattern:
    precise: str
    rough: str
    shape: Shape
    changes: tuple[str, ...] = ()  # how all that it matches differs from the value
    phone: Phone | None = None
    is_first_name_first: bool = False
    apart_surname: Piece | None = None  # if set, the pattern is only the first name's (see `name_parts`)


WRAP = r"[ \t]*\r?\n[ \t]*(?:>[> ]*|# |// )"  # a line break in a quoted mail, or in a comment in code
SPACE = Piece(rf"(?:\s+|\+|{WRAP})", " +")  # a space may have become a line break, or a form's plus
APOSTROPHE = Piece("['` ]?", " ?")
BETWEEN_DIGITS = Piece(rf"""(?:[\s.,;/()_+"'|-]{{0,6}}|{WRAP})""", " *")
BETWEEN_SYLLABLES = Piece(r"""(?:[ \t]|"?[,;]"?|\r?\n)?""", " *")
BETWEEN_SURNAMES = Piece(r"(?:\s*-\s*|\s+|[._+])?", " *")
LABEL = "(?:first|last|given|family|sur|vor|nach|name|td)"
EMPHASIS = "[*_`~]{0,3}"  # Markdown's, around a word
IN_A_LINE = (
    r"[ \t]+|[._+]|[ _]?-[ _]?"
    r"""|["']?[ \t]*[,;|/^\t]{1,2}\s*["']?|["'][ \t]+["']"""  # neighbouring fields
    r"""|["']?(?:[,;|\t] ?(?:""|'')){1,2}[,;|\t] ?["']?"""  # with empty ones between them
    rf"""|["']?[ \t,;&</|]*(?:\r?\n)?[ \t"'<|*_`-]*(?:{LABEL}[ _-]?)+["']?{EMPHASIS}[ \t]*"""  # a field's label
    rf"""(?:[:=>|,;\t]|:?\r?\n){EMPHASIS}(?:\s*<(?:{LABEL}[_-]?)+>)?[ \t"']*"""
)
ROUGH_GAP = f"(?: +(?:{LABEL} *)*)?"
# In a list of people, one's surname ends the line before another's first name. So only this order may be wrapped.
IN_ORDER = Piece(rf"{EMPHASIS}(?:{IN_A_LINE}|\s+(?:>[> ]*)?|{WRAP}){EMPHASIS}", ROUGH_GAP)
TITLE = "(?:dr|prof|mr|mrs|ms|herr|frau)"
REORDERED = Piece(
    rf"{EMPHASIS}(?:{IN_A_LINE}|,{WRAP}|, (?:{TITLE}\.? ){{1,2}}){EMPHASIS}", f"(?: +(?:(?:{LABEL}|{TITLE}) *)*)?"
)
LETTER = r"[a-zA-Z\x80-\xff]"
INITIAL = r"(?:[a-zA-Z]|[\xce-\xd2][\x80-\xbf])"
INITIALS = rf"{INITIAL}(?:(?:\. ?| ){INITIAL}){{0,2}}\.?"
# Only one word, on the same line. Otherwise two people in a list would make a third.
ANY_MIDDLE_NAME = Piece(
    rf"(?: {LETTER}+(?:-{LETTER}+)? |\s+{INITIALS}\s+)", f"(?: {LETTER}+(?: {LETTER}+)? | +(?:{INITIAL} +){{1,3}})"
)
WITH_MIDDLE_NAME = "with a middle name or initial"


class Name(NamedTuple):
    words: list[str]  # with the first name first
    is_typed_surname_first: bool


def cleaned(value: str) -> str:
    value = unicodedata.normalize("NFC", value)
    return " ".join(regex.sub(r"\p{Default_Ignorable_Code_Point}", "", value).split())


def name_in(value: str) -> Name | None:
    if not NAME.fullmatch(value) or value.count(",") > 1:
        return None
    surname, comma, first_names = value.rpartition(",")
    words = f"{first_names} {surname}".replace(".", " ").split()
    if not comma and len(words) == 3 and PATRONYMIC.search(words[2]) and not PATRONYMIC.search(words[1]):
        return Name([*words[1:], words[0]], is_typed_surname_first=True)
    return Name(words, is_typed_surname_first=bool(comma))


def may_have_middle_name(name: Name) -> bool:
    """Return whether to look for the name with any middle name. Only a capital tells that from another word."""
    return len(name.words) == 2 and all(len(word) > 1 and word.lower() != word.upper() for word in name.words)


def patterns_for(value: str) -> list[Pattern]:
    typed = value
    value = cleaned(value)
    if decimal := WHOLE_DECIMAL.fullmatch(value):
        value = decimal[1]
    if phones := phones_in(value):
        pieces = [_between([_same(digit) for digit in phone.digits], BETWEEN_DIGITS) for phone in phones]
        return [Pattern(*piece, Shape.PHONE, phone=phone) for piece, phone in zip(pieces, phones, strict=True)]
    if name := name_in(value):
        patterns = list(_name_patterns(name, partial(alphabets.as_written, is_name=True)))
        if alphabets.TRANSLITERATED.search(value) and alphabets.latin_example(plain(value)).strip(" '-.,"):
            patterns += _name_patterns(name, alphabets.in_latin, "in Latin letters")
        if "." in value or "," in value:
            patterns.append(Pattern(*_verbatim(value.rstrip(".")), patterns[0].shape))
    else:
        shape = Shape.EMAIL_ADDRESS if EMAIL_ADDRESS.fullmatch(value) else Shape.OTHER
        patterns = [Pattern(*_verbatim(value), shape)]
    if plain(typed).split() != plain(value).split():  # its marks are in another order than Unicode's
        patterns.append(Pattern(*_same(literal(plain(typed))), patterns[0].shape))
    if garbled_value := garbled(value):
        patterns.append(Pattern(*_verbatim(garbled_value), patterns[0].shape, ("with garbled accents",)))
    return [pattern for pattern in patterns if pattern.precise]


def patterns_in_other_alphabets(value: str) -> Iterator[Pattern]:
    value = cleaned(value)
    name = name_in(value)
    if name and plain(value).isascii():
        for alphabet in alphabets.ALPHABETS:
            yield from _name_patterns(name, partial(alphabets.from_latin, alphabet=alphabet), f"in {alphabet} letters")


def shortest_spelling(value: str) -> int:
    """Return how few bytes the value may take."""
    value = cleaned(value)
    if decimal := WHOLE_DECIMAL.fullmatch(value):
        value = decimal[1]
    if phones := phones_in(value):
        return min(len(phone.digits) for phone in phones)
    if name := name_in(value):
        words = name.words if len(name.words) < 3 else [name.words[0], name.words[-1]]
        value = re.sub(r"(?<=[aou])e|\W", "", plain("".join(words)))
        if alphabets.TRANSLITERATED.search(value):
            return max(len(value) * 2 // 3, 2)  # two letters may become one
    return max(len(value.replace(" ", "")) - len(re.findall("[aou]e", value)), 2)


def garbled(value: str) -> str:
    """Return what becomes of a Latin value when a program reads its UTF-8 as Windows text, if that changes it."""
    if value.isascii() or not plain(value).isascii():
        return ""
    return "".join(bytes([byte]).decode("cp1252", errors="ignore") or chr(byte) for byte in value.encode())


def _name_patterns(name: Name, spell: Callable[[str], str], *changes: str) -> Iterator[Pattern]:
    words = [_name_word(word, spell) for word in name.words]
    if len(words) == 1:
        yield Pattern(*words[0], Shape.WORD, changes)
        return
    letters = "".join(name.words)
    may_join = len(letters) >= MIN_JOINED_LETTERS or bool(UNSPACED.match(letters))
    in_order = _optional(IN_ORDER) if may_join else IN_ORDER
    reordered = _optional(REORDERED) if may_join else REORDERED
    order_changes = (*changes, "first name first") if name.is_typed_surname_first else changes
    reorder_changes = changes if name.is_typed_surname_first else (*changes, "surname first")
    if len(words) > MAX_NAME_WORDS:
        yield Pattern(*_between(words, in_order), Shape.NAME, order_changes)
        return
    # A middle name may be an initial, or left out.
    middle = []
    for word, piece in zip(name.words[1:-1], words[1:-1], strict=True):
        initial = spell(word[0])
        short = Piece(rf"(?:{piece.precise}|{initial})\.?", f"(?:{piece.rough}|{initial}) ?")
        middle.append(_optional(_joined([in_order, short])))
    first = _joined([words[0], Piece(r"\.?", " ?")]) if len(name.words[0]) == 1 else words[0]
    whole_name = _joined([first, *middle, in_order, words[-1]])
    yield Pattern(*whole_name, Shape.NAME, order_changes, is_first_name_first=True)
    if may_have_middle_name(name):
        yield Pattern(*_between(words, ANY_MIDDLE_NAME), Shape.NAME, (*order_changes, WITH_MIDDLE_NAME))
    # Any word but the first may start the surname, as in García López or van der Berg.
    for split in range(1, len(words)):
        surname = _between(words[split:], BETWEEN_SURNAMES)
        pieces = [surname, reordered, words[0], *middle[: split - 1]]
        yield Pattern(*_joined(pieces), Shape.NAME, reorder_changes)
    yield _parts_apart(words, changes)


def _parts_apart(words: list[Piece], changes: tuple[str, ...]) -> Pattern:
    """Return the pattern for a first name and a surname with other fields between them, in either order."""
    # Any of the middle words may stand with either part.
    first = words[0].precise + "".join(f"(?: {word.precise})?" for word in words[1:-1])
    surname = "".join(f"(?:{word.precise} )?" for word in words[1:-1]) + words[-1].precise
    apart_surname = Piece(surname, f" {words[-1].rough} ")
    return Pattern(first, f" {words[0].rough} ", Shape.NAME, changes, apart_surname=apart_surname)


def _name_word(word: str, spell: Callable[[str], str]) -> Piece:
    if UNSPACED.match(word) and len(word) <= MAX_NAME_WORDS:
        # Such a name is typed as one word, but a form has a field for each of its parts.
        gap = BETWEEN_SYLLABLES if len(word) > 2 else Piece(" ?", " ?")
        return _between([_same(spell(char)) for char in word if char.isalpha() or plain(char) > "\x7f"], gap)
    word = regex.sub(r"^([ODL])(?=\p{Lu}\p{Ll})", r"\1'", word)  # OBrien
    pieces = []
    for part in regex.split(rf"([{APOSTROPHES}\p{{Pd}}])", word):
        if regex.match(r"\p{Pd}", part):
            pieces.append(BETWEEN_SURNAMES)
        elif part and part in APOSTROPHES:
            pieces.append(APOSTROPHE)
        else:
            pieces.append(_same(spell(part)))
    return _joined(pieces)


def _verbatim(value: str) -> Piece:
    """Return the piece for a value whose punctuation matters, such as an id or an address."""
    pieces = []
    # Long numbers, such as those of bank accounts, are written with and without spaces.
    is_grouped = len(re.findall(r"\d", value)) >= 10
    for part in re.split(r"([\0-/:-@\[-`{-\x7f])", value):
        if part == " ":
            pieces.append(_optional(SPACE) if is_grouped else SPACE)
        elif part.isascii() and not part.isalnum():
            pieces.append(Piece(literal(part), " " * len(part)))
        else:
            pieces.append(_same(alphabets.as_written(part, is_name=False)))
    return _joined(pieces)


def _same(pattern: str) -> Piece:
    return Piece(pattern, re.sub(r"\\x..|_", " ", pattern))


def _optional(piece: Piece) -> Piece:
    return Piece(f"(?:{piece.precise})?", f"(?:{piece.rough})?")


def _joined(pieces: Iterable[Piece]) -> Piece:
    pieces = list(pieces)
    return Piece("".join(piece.precise for piece in pieces), "".join(piece.rough for piece in pieces))


def _between(pieces: list[Piece], gap: Piece) -> Piece:
    return Piece(gap.precise.join(piece.precise for piece in pieces), gap.rough.join(piece.rough for piece in pieces))
