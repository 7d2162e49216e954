"""Reading HTML: the text as a browser shows it, and then the markup."""

import codecs
import re
from collections.abc import Iterator, Mapping

import charset_normalizer
from charset_normalizer.utils import any_specified_encoding, identify_sig_or_bom
from lxml import etree

from sandgate_readers.formats import has_binary
from sandgate_readers.parts import CHUNK_BYTES, File, Part, Raw, Text, Unread

MARKUP = "the markup"
BINARY = "A web page has binary data in it, of which only the plain bytes were searched"
# A search can end with any piece. If that cut a word, its start would be a whole hit, or a secret's would go unmasked.
PIECE = re.compile(r".{1,16384}\S{0,4096}\s?", re.DOTALL)
WESTERN = "cp1252"  # browsers also use it for a page that says Latin-1 or ASCII
COMMON_ENCODINGS = (WESTERN, "utf_8", "cp1250", "cp1251")  # a guess from a short page is often wrong
CODE = {"script", "style"}
CELLS = {"td", "th"}
# Any other element, such as one of a framework's own, may stand in the middle of a word.
BLOCKS = re.compile(
    "address|article|aside|blockquote|body|br|button|caption|d[dlt]|details|dialog|div|fieldset|figcaption|figure"
    "|footer|form|h[1-6r]|head|header|iframe|img|input|label|legend|li|main|nav|[ou]l|option|p|pre|section|select"
    "|summary|table|text|textarea|title|tr"
)
INVISIBLE = dict.fromkeys(map(ord, "\xad\u200b\u2060"))


class ShownText:
    """A target for lxml's parser that gathers a page's text."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._is_in_code = False

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self.end(tag)
        self._is_in_code = tag in CODE

    def end(self, tag: str) -> None:
        self._is_in_code = False
        if tag in CELLS:
            self.pieces.append("\t")
        elif BLOCKS.fullmatch(tag):
            self.pieces.append("\n")

    def data(self, text: str) -> None:
        if not self._is_in_code:
            self.pieces.append(text)

    def close(self) -> None:
        pass

    def take(self) -> list[Text]:
        text = "".join(self.pieces).translate(INVISIBLE)
        self.pieces.clear()
        return [Text("", piece, end="") for piece in PIECE.findall(text)]


def read(file: File) -> Iterator[Part]:
    encodings = _encodings(file)
    for encoding in encodings:
        yield from _shown_text(file, encoding)
    if encodings != ["utf_16"] and any(map(has_binary, file.chunks())):
        yield Unread("", BINARY)
    # Attributes, scripts and comments. The search itself undoes entities and escapes, and tries other encodings.
    yield Raw(MARKUP, file.chunks())


def _shown_text(file: File, encoding: str) -> Iterator[Text]:
    shown = ShownText()
    parser = etree.HTMLParser(target=shown, huge_tree=True)  # type: ignore[call-overload]
    parser.feed(" ")  # it refuses to close with nothing
    for markup in codecs.iterdecode(file.chunks(), encoding, errors="replace"):
        parser.feed(markup)
        yield from shown.take()
    parser.close()
    yield from shown.take()


def _encodings(file: File) -> list[str]:
    """Return the page's encoding, or the likely ones if it declares none."""
    file.stream.seek(0)
    start = file.stream.read(CHUNK_BYTES)
    marked, _ = identify_sig_or_bom(start)
    if marked:
        return [marked]
    declared = any_specified_encoding(start) or "utf_8"
    if declared.startswith("iso2022"):  # it has only ASCII's bytes
        return [declared]
    # Saving a page often changes its encoding and not what it declares. Little else is valid UTF-8 by chance.
    try:
        for _ in codecs.iterdecode(file.chunks(), "utf_8"):
            pass
    except UnicodeDecodeError as error:
        if not declared.startswith("utf"):
            return [WESTERN if declared in ("ascii", "latin_1") else declared]
        guess = charset_normalizer.from_bytes(error.object, preemptive_behaviour=False).best()
        return list(dict.fromkeys([*COMMON_ENCODINGS, guess.encoding if guess else WESTERN]))
    return ["utf_8"]
