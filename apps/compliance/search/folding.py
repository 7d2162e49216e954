"""The forms in which texts are compared.

`fold` ignores letter case and Unicode form, and decides whether a hit is exact. `plain` also ignores accents, invisible
characters and the styles of quotes and dashes, and is what patterns are matched against.
"""

import bisect
import codecs
import functools
import itertools
import re
import unicodedata

import regex
from anyascii import anyascii

# These letters have a second spelling, such as "ue" for ü. Their plain form is a capital, so patterns can tell them.
MARKED_LETTERS = {"ä": "A", "å": "A", "ö": "O", "ø": "O", "ő": "O", "ü": "U", "ű": "U", "đ": "D", "ð": "D"}
DECOMPOSED = {unicodedata.normalize("NFD", letter): letter for letter in "äåöőüű"}
APOSTROPHES = "'`\u00b4\u02b9\u02bb\u02bc\u02bd\u02be\u02bf\u2018\u2019\u201b\u2032\uff07"
# Accents, the vowel points of Hebrew and Arabic, and what is invisible. In other scripts, a mark is part of the word.
IGNORED = regex.compile(r"[\p{Default_Ignorable_Code_Point}\u0640[\p{Mn}&&[\u0300-\u06ff\u1ab0-\u20ff]]]", regex.V1)
HAS_ASCII_FORM = regex.compile(r"[\p{Latin}\p{Nd}\p{Pd}\p{Quotation_Mark}\u2212]")
# Only for speed, this leaves out the commonest letters that are plain already, from Greek to Korean.
NOT_PLAIN_CHAR = (
    "[^\0-\x7f\u03b1-\u03c1\u03c3-\u03c9\u0430-\u0438\u043a-\u044f\u05d0-\u05ea\u0627-\u063a\u0641-\u064a"
    "\u0901-\u0928\u092a-\u0930\u0935-\u0957\u0e01-\u0e32\u0e34-\u0e4e\u3041-\u3096\u30a1-\u30fe\u3400-\u9fff"
    "\uac00-\ud7a3\ufffd]"
)
NOT_PLAIN = re.compile(f"({NOT_PLAIN_CHAR}{NOT_PLAIN_CHAR}*)")  # `re` skips quickly only to a single character
ASCII = bytes(range(128))
MAX_REPLACED_CHARS = 24
MAX_REMEMBERED_CHARS = 2**16


def fold(text: str) -> str:
    """Return the text without regard to letter case and Unicode form."""
    if text.isascii():
        return text.lower()
    # Turkish has a dotless i and a dotted capital one.
    return unicodedata.normalize("NFKD", text).casefold().replace("\u0131", "i").replace("i\u0307", "i")


def plain(text: str) -> str:
    text = text.lower()
    if text.isascii():
        return text
    for decomposed, letter in DECOMPOSED.items():
        if decomposed[1] in text:
            text = text.replace(decomposed, letter)
    parts = NOT_PLAIN.split(text)
    parts[1::2] = [part.translate(_PLAIN_CHARS) for part in parts[1::2]]
    return "".join(parts)


def plain_bytes(data: bytes, codec: str) -> bytes:
    """Return the plain form, in UTF-8, of data that is in UTF-8 or in a codec with one byte for each character."""
    if data.isascii():
        return data.lower()
    if codec == "utf-8":
        return _plain_utf8(data)
    table, others = _plain_table(codec)
    text, _ = codecs.charmap_decode(data, "replace", table)
    for char, replacement in others:
        text = text.replace(char, replacement)
    return text.encode()


class PlainText:
    """A text with its plain form in UTF-8, and the way back from a place in that form."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.data = plain(text).encode()

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Return the characters that the bytes came from, with the accents of the last one."""
        if self.text.isascii():
            return start, end
        first = bisect.bisect_right(self._ends, start)
        last = bisect.bisect_left(self._ends, end)
        while last + 1 < len(self.text) and unicodedata.combining(self.text[last + 1]):
            last += 1
        return first, last + 1

    @functools.cached_property
    def _ends(self) -> list[int]:
        lengths = {char: len(plain(char).encode()) for char in set(self.text)}
        return list(itertools.accumulate(map(lengths.__getitem__, self.text)))


class _PlainChars(dict[int, str]):
    """A table for `str.translate` that fills as it is used."""

    def __missing__(self, code: int) -> str:
        if len(self) >= MAX_REMEMBERED_CHARS:
            self.clear()
        self[code] = result = _plain_char(chr(code))
        return result


_PLAIN_CHARS = _PlainChars()


def _plain_char(char: str) -> str:
    if char.lower() in MARKED_LETTERS:
        return MARKED_LETTERS[char.lower()]
    if char in APOSTROPHES:
        return "'"
    if "\ud800" <= char <= "\udfff":
        return "\ufffd"
    if char.isspace():
        return " "
    if char in "\u2122\u00ae":  # a trade mark's sign would otherwise lengthen the word before it
        return char
    parts = IGNORED.sub("", fold(char))
    return "".join((anyascii(part).lower() or part) if HAS_ASCII_FORM.match(part) else part for part in parts)


def _plain_utf8(data: bytes) -> bytes:
    """Most texts have only a few different characters beside ASCII, and those are quickest replaced one by one."""
    others = data.translate(None, ASCII)
    if len(others) < len(data) // 4:
        chars = set(others.decode(errors="replace"))
        if len(chars) <= MAX_REPLACED_CHARS and "\ufffd" not in chars and not any(map(unicodedata.combining, chars)):
            data = data.lower()
            for char in chars:
                data = data.replace(char.encode(), _PLAIN_CHARS[ord(char)].encode())
            return data
    return plain(data.decode(errors="replace")).encode()


@functools.cache
def _plain_table(codec: str) -> tuple[str, list[tuple[str, str]]]:
    """Return each byte's plain character, and the replacements for characters whose plain form is not one character."""
    chars = bytes(range(256)).decode(codec, errors="replace")
    table = "".join(plain(char) if len(plain(char)) == 1 else char for char in chars)
    return table, [(char, plain(char)) for char in chars if len(plain(char)) != 1]
