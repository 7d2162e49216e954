"""Reading HTML: the text as a browser shows it, and then the markup."""

import codecs
import re
from collections.abc import Iterator, Mapping

import charset_normalizer
from lxml import etree

from sandgate_readers.parts import CHUNK_BYTES, File, Part, Raw, Text

MARKUP = "the markup"
DECLARED_ENCODING = re.compile(rb"""<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
WESTERN = "cp1252"  # browsers also use it for a page that says Latin-1 or ASCII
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

    def take(self) -> str:
        text = "".join(self.pieces).translate(INVISIBLE)
        self.pieces.clear()
        return text


def read(file: File) -> Iterator[Part]:
    encoding = _encoding(file)
    shown = ShownText()
    parser = etree.HTMLParser(target=shown, huge_tree=True)  # type: ignore[call-overload]
    parser.feed(" ")  # it refuses to close with nothing
    for markup in codecs.iterdecode(file.chunks(), encoding, errors="replace"):
        parser.feed(markup)
        yield Text("", shown.take(), end="")
    parser.close()
    yield Text("", shown.take())
    # Attributes, scripts and comments. The search itself undoes entities and escapes, and tries other encodings.
    yield Raw(MARKUP, file.chunks())


def _encoding(file: File) -> str:
    file.stream.seek(0)
    start = file.stream.read(CHUNK_BYTES)
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    declared = _declared_encoding(start)
    if declared and declared.startswith("iso2022"):  # it has only ASCII's bytes
        return declared
    # Saving a page often changes its encoding and not what it declares. Little else is valid UTF-8 by chance.
    try:
        for _ in codecs.iterdecode(file.chunks(), "utf-8"):
            pass
    except UnicodeDecodeError as error:
        return declared or _guessed_encoding(error.object)
    return "utf-8"


def _declared_encoding(start: bytes) -> str | None:
    declaration = DECLARED_ENCODING.search(start[:8192])
    if declaration is None:
        return None
    label = declaration[1].decode()
    try:
        b"<".decode(label, errors="replace")  # which also refuses a codec that isn't for text
    except (LookupError, UnicodeError):
        return None
    name = codecs.lookup(label).name
    if name.startswith("utf"):
        return None
    return WESTERN if name in ("ascii", "iso8859-1") else name


def _guessed_encoding(sample: bytes) -> str:
    # The guess is good only for alphabets in which whole words lie outside ASCII.
    if not re.search(rb"[\x80-\xff]{4}", sample):
        return WESTERN
    guess = charset_normalizer.from_bytes(re.sub(rb"<[^<>]*>", b" ", sample), preemptive_behaviour=False).best()
    return guess.encoding if guess else WESTERN
