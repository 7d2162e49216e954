"""Reading RTF. The libraries give only the body, without headers, notes, properties, pictures and objects."""

import codecs
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from striprtf.striprtf import charset_map, destinations, specialchars

from sandgate_readers.formats import has_binary
from sandgate_readers.parts import File, Inner, Part, Text, Unread
from sandgate_readers.reasons import DAMAGED
from sandgate_readers.strings import strings_in

TOKEN = re.compile(
    rb"\\(?P<word>[a-zA-Z]{1,32})(?P<number>-?\d{1,10})? ?|\\'(?P<hex>[0-9a-fA-F]{2})|\\(?P<symbol>.)"
    rb"|(?P<brace>[{}])|(?P<plain>[^\\{}]+)",
    re.DOTALL,
)
CHARACTERS = {**specialchars, "cell": "\t", "nestcell": "\t", "-": "", "_": "-", "column": "\n"}
CHARACTER_SETS = {"mac": "mac_roman", "pc": "cp437", "pca": "cp850"}
PLACES = {
    **dict.fromkeys(("header", "headerl", "headerr", "headerf"), "a header"),
    **dict.fromkeys(("footer", "footerl", "footerr", "footerf"), "a footer"),
    **dict.fromkeys(("annotation", "atnauthor"), "a comment"),
    **dict.fromkeys(("info", "userprops"), "the properties"),
    "footnote": "a footnote",
    "fldinst": "a field",
    "shptxt": "a text box",
    "revtbl": "the tracked changes",
}
IN_THE_LINE = {"field", "fldrslt"}  # these destinations carry on the text around them
FILES = {"pict": "a picture", "objdata": "an embedded object"}
# Fonts, the theme and Word's own settings, and a second copy of a picture for old programs.
FORMATTING = {
    *("fonttbl", "colortbl", "fontemb", "themedata", "colorschememapping", "latentstyles", "datastore"),
    *("nonshppict", "blipuid", "panose"),
}
DESTINATIONS = {*destinations, *PLACES, *FILES, *FORMATTING}


@dataclass
class Destination:
    """Text that belongs together, such as the body or one footnote."""

    word: str
    place: str
    is_formatting: bool = False
    texts: list[str] = field(default_factory=list)
    undecoded: bytearray = field(default_factory=bytearray)
    encoding: str = "cp1252"  # of `undecoded`
    is_deleted: bool = False  # whether the last text was a tracked deletion

    def add_bytes(self, data: bytes, encoding: str) -> None:
        if encoding != self.encoding:
            self.add_text("")
            self.encoding = encoding
        self.undecoded += data

    def add_text(self, text: str) -> None:
        self.texts += [self.undecoded.decode(self.encoding, errors="replace"), text]
        self.undecoded.clear()

    def take(self) -> str:
        self.add_text("")
        # A character outside the first 65,536 is written as two halves.
        text = "".join(self.texts).encode("utf-16", "surrogatepass").decode("utf-16", errors="replace")
        self.texts.clear()
        return text


@dataclass
class Group:
    """What holds between a pair of braces."""

    destination: Destination
    font: int | None = None
    fallback_length: int = 1  # how many characters follow a Unicode one, for programs that don't know it
    is_deleted: bool = False


class Document:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._offset = 0
        self._body = Destination("rtf", "")
        self._groups = [Group(self._body)]
        self._paragraph = 1
        self._encoding = "cp1252"
        self._default_font: int | None = None
        self._font_encodings: dict[int | None, str] = {}
        self._to_skip = 0
        self._is_starred = False
        self._parts: list[Part] = []

    def read(self) -> Iterator[Part]:
        while token := TOKEN.search(self._data, self._offset):
            self._offset = token.end()
            self._take_token(token)
            if self._parts:
                yield from self._parts
                self._parts.clear()
        while len(self._groups) > 1:
            self._close_group()
        self._finish(self._body)
        yield from self._parts

    def _take_token(self, token: re.Match[bytes]) -> None:
        if token["word"]:
            self._take_word(token["word"].decode(), int(token["number"] or 1))
        elif token["plain"]:
            self._add_bytes(token["plain"].translate(None, b"\r\n\0"))
        elif token["hex"]:
            self._add_bytes(bytes([int(token["hex"], 16)]))
        elif token["symbol"] == b"*":
            self._is_starred = True
        elif token["symbol"] in (b"\\", b"{", b"}"):  # it may be the second half of a Japanese character
            self._add_bytes(token["symbol"])
        elif token["symbol"]:
            self._add_character(token["symbol"].decode("latin-1"))
        else:
            self._to_skip = 0
            if token["brace"] == b"{":
                self._groups.append(replace(self._groups[-1]))
            elif len(self._groups) > 1:
                self._close_group()

    def _take_word(self, word: str, number: int) -> None:
        group = self._groups[-1]
        is_starred = self._is_starred
        self._is_starred = False
        if word in CHARACTERS:
            self._add_character(word)
        elif word == "u":
            self._destination().add_text(chr(number % 0x10000))
            self._to_skip = group.fallback_length
        elif word == "uc":
            group.fallback_length = max(number, 0)
        elif word == "f":
            group.font = number
        elif word == "deff":
            self._default_font = number
        elif word == "plain":
            group.font = None
            group.is_deleted = False
        elif word == "deleted":
            group.is_deleted = bool(number)
        elif word == "fcharset" and number > 2:  # the first three mean the document's own
            self._font_encodings[group.font] = _known(charset_map.get(number, ""), self._encoding)
        elif word == "ansicpg" or word in CHARACTER_SETS:
            self._encoding = _known(CHARACTER_SETS.get(word, f"cp{number}"), self._encoding)
        elif word == "bin":
            data = self._data[self._offset : self._offset + max(number, 0)]
            self._offset += len(data)
            group.destination.add_text(data.hex())
        elif word not in IN_THE_LINE and (is_starred or word in DESTINATIONS):
            self._open_destination(word)

    def _destination(self) -> Destination:
        """Return where text goes now. Deleted text is set apart, so that it doesn't join the word that replaced it."""
        group = self._groups[-1]
        if group.is_deleted != group.destination.is_deleted:
            group.destination.is_deleted = group.is_deleted
            group.destination.add_text(" ")
        return group.destination

    def _add_bytes(self, data: bytes) -> None:
        skipped = min(self._to_skip, len(data))
        self._to_skip -= skipped
        font = self._groups[-1].font
        encoding = self._font_encodings.get(self._default_font if font is None else font, self._encoding)
        self._destination().add_bytes(data[skipped:], encoding)

    def _add_character(self, name: str) -> None:
        destination = self._destination()
        if name in ("par", "row", "\n", "\r") and destination is self._body:
            self._finish(destination)
            self._paragraph += 1
        else:
            destination.add_text(CHARACTERS.get(name, ""))

    def _open_destination(self, word: str) -> None:
        group = self._groups[-1]
        outer = group.destination
        if len(self._groups) > 1 and outer is not self._groups[-2].destination:
            self._finish(outer)  # this group had opened it, so nothing else would
        group.destination = Destination(word, PLACES.get(word, outer.place), outer.is_formatting or word in FORMATTING)

    def _close_group(self) -> None:
        destination = self._groups.pop().destination
        if destination is not self._groups[-1].destination:
            self._finish(destination)

    def _finish(self, destination: Destination) -> None:
        text = destination.take()
        if destination.is_formatting or not text.strip():
            return
        place = destination.place or f"paragraph {self._paragraph}"
        if destination.word in FILES:
            content = _from_hex(text)
            if destination.word == "objdata":
                content = _object_in(content)
            self._parts.append(Inner(f"{FILES[destination.word]} in {place}", "", [content]))
        elif destination.word == "datafield":  # a link's address, or a form field's text
            self._parts += [Text(place, string) for string in strings_in(_from_hex(text))]
        else:
            self._parts.append(Text(place, text))


def read(file: File) -> Iterator[Part]:
    file.stream.seek(0)
    data = file.stream.read()
    yield from Document(data).read()
    if b"\\bin" not in data and has_binary(data.rstrip(b"\0\r\n")):
        yield Unread("", DAMAGED)


def _known(encoding: str, otherwise: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        return otherwise


def _from_hex(text: str) -> bytes:
    digits = re.sub("[^0-9a-fA-F]", "", text)
    return bytes.fromhex(digits[: len(digits) // 2 * 2])


def _object_in(data: bytes) -> bytes:
    """Return an embedded object without the names that OLE 1 puts before it. Anything else stays as it is."""
    if data[4:8] != b"\2\0\0\0":
        return data
    offset = 8
    try:
        for _ in ("class", "topic", "item"):
            offset += 4 + struct.unpack_from("<I", data, offset)[0]
        (length,) = struct.unpack_from("<I", data, offset)
    except struct.error:
        return data
    return data[offset + 4 : offset + 4 + length]
