"""Reading what PDFium has no function for: XMP, scripts, XFA forms, other strings, and objects no longer in use."""

import base64
import codecs
import io
import re
import zlib
from collections.abc import Iterator

import pypdfium2 as pdfium
from pypdfium2 import raw

from sandgate_readers.parts import Inner, Part, Raw, Text, Unread
from sandgate_readers.reasons import DAMAGED
from sandgate_readers.strings import decoded

PLACE = "the hidden data"
MAX_STREAM_BYTES = 2**28
UNREAD_STREAM = "A PDF file holds data that could not be unpacked"
REMOVED_TEXT = "A PDF file still holds pages or text that were taken out, which were not read"
MEDIA = "A PDF file holds a sound or a 3D model"

TOKEN = re.compile(
    rb"(?P<literal>\()|<<|<(?P<hex>[0-9A-Fa-f\s]{6,})>|%(?P<comment>[^\r\n]*)"
    rb"|(?P<object>obj\b)(?<!endobj)|(?P<stream>stream(?:\r\n|\n|\r))"
)
IN_LITERAL = re.compile(rb"\\.|[()]", re.DOTALL)
ESCAPE = re.compile(rb"\\([0-7]{1,3}|\r\n|.)", re.DOTALL)
ESCAPED = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f", b"\n": b"", b"\r": b"", b"\r\n": b""}
PAGE = re.compile(rb"/Type\s*/Page\b")
# These keys may have their text in a stream: scripts, forms, and long or formatted values.
TEXT_REFERENCES = re.compile(rb"/(?:JS|XFA|V|RV|RC)\s+(\d+) \d+ R|/XFA\s*\[([^\]]*)\]")
FILE_REFERENCES = re.compile(rb"/EF\s*<<([^>]*)>>")
REFERENCE = re.compile(rb"\b(\d{1,9})\s+\d+\s+R")
PAGE_CONTENTS = re.compile(rb"/Contents[\s\[]([\d\s\[R]+)")
FILTER = re.compile(rb"/(\w+)Decode\b")
KNOWN_FILTERS = {b"Flate", b"ASCII85"}
SHOWS_TEXT = re.compile(rb"[)>\]]\s*T[jJ]\s")
# The letters and quotation marks in which PDF's own encoding differs from Latin-1.
DOCUMENT_ENCODING = str.maketrans("\x8f\x90\x95\x96\x97\x98\x99\x9a\x9b\x9c\x9d\x9e", "\u2018\u2019ŁŒŠŸŽ\u0131łœšž")
STREAM_END = re.compile(rb"\s{0,4}(endstream)")
LENGTH = re.compile(rb"/Length\s+(\d+)\s*[/>]")


def decrypted(document: pdfium.PdfDocument) -> bytes:
    copy = io.BytesIO()
    document.save(copy, flags=raw.FPDF_REMOVE_SECURITY)
    return copy.getvalue()


class Objects:
    """A pass over a file's bytes. Unlike a PDF library, it also sees what the file's index leaves out."""

    def __init__(self, data: bytes) -> None:
        self.page_count = 0
        self._data = data
        self._streams: list[tuple[bytes, bytes, memoryview]] = []  # each with its object's number and dictionary
        self._text_numbers: set[bytes] = set()
        self._file_numbers: set[bytes] = set()
        self._page_content_numbers: set[bytes] = set()
        self._used_numbers: set[bytes] = set()

    def read(self) -> Iterator[Part]:
        body, end, appended = self._data.rpartition(b"%%EOF")
        yield from self._scan(body if end else appended)
        for _, dictionary, content in tuple(self._streams):
            if b"/ObjStm" in dictionary:
                packed = _unpacked(dictionary, content)
                yield from [Unread(PLACE, UNREAD_STREAM)] if packed is None else self._scan(packed)
        for number, dictionary, content in self._streams:
            yield from self._read_stream(number, dictionary, content)
        if end and appended.strip(b"\0\r\n\t "):
            yield Inner("the data after the document", "", [appended])

    def _read_stream(self, number: bytes, dictionary: bytes, content: memoryview) -> Iterator[Part]:
        is_file = number in self._file_numbers or b"/EmbeddedFile" in dictionary
        if is_file or number in self._text_numbers or re.search(rb"/Type\s*/Metadata", dictionary):
            data = _unpacked(dictionary, content)
            if data is None:
                yield Unread(PLACE, UNREAD_STREAM)
            elif is_file:
                yield Inner("an attachment", "", [data])
            else:
                yield Raw(PLACE, [data])
        elif re.search(rb"/Type\s*/(?:Sound|3D)\b", dictionary):
            yield Unread("", MEDIA)
        elif number in self._page_content_numbers:
            # PDFium shows what it can of a damaged page, without a word.
            if set(FILTER.findall(dictionary)) <= KNOWN_FILTERS and _unpacked(dictionary, content) is None:
                yield Unread("", DAMAGED)
        elif number not in self._used_numbers and SHOWS_TEXT.search(_unpacked(dictionary, content) or b""):
            yield Unread("", REMOVED_TEXT)

    def _scan(self, data: bytes) -> Iterator[Text]:
        """Yield the strings and comments, and note the streams."""
        offset = 0
        object_start = 0
        plain_start = 0
        while token := TOKEN.search(data, offset):
            offset = token.end()
            string = b""
            match token.lastgroup:
                case "object":
                    object_start = token.start()
                case "literal":
                    string, offset = _literal(data, offset)
                case "hex":
                    digits = b"".join(token["hex"].split())
                    string = bytes.fromhex(digits[: len(digits) // 2 * 2].decode())
                case "comment":
                    string = token["comment"]
                case "stream":
                    self._note_references(data[plain_start:offset])
                    number = data[max(0, object_start - 20) : object_start].split()[-2:-1]
                    dictionary = data[object_start:offset]
                    end = _stream_end(data, offset, dictionary)
                    self._streams.append((b"".join(number), dictionary, memoryview(data)[offset:end]))
                    offset = plain_start = end + len(b"endstream")
            if len(string) > 1:
                yield Text(PLACE, _text_of(string))
        self._note_references(data[plain_start:])

    def _note_references(self, objects: bytes) -> None:
        self.page_count += len(PAGE.findall(objects))
        self._used_numbers.update(REFERENCE.findall(objects))
        for single, several in TEXT_REFERENCES.findall(objects):
            self._text_numbers.update([single] if single else REFERENCE.findall(several))
        for contents in PAGE_CONTENTS.findall(objects):
            self._page_content_numbers.update(REFERENCE.findall(contents))
        for files in FILE_REFERENCES.findall(objects):
            self._file_numbers.update(REFERENCE.findall(files))


def _literal(data: bytes, start: int) -> tuple[bytes, int]:
    """Return the string in brackets that begins at `start`, and where it ends."""
    depth = 1
    for mark in IN_LITERAL.finditer(data, start):
        depth += {b"(": 1, b")": -1}.get(mark[0], 0)
        if depth == 0:
            return ESCAPE.sub(_unescaped, data[start : mark.start()]), mark.end()
    raise ValueError("A string has no end")


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if escape[1][0] in b"01234567":
        return bytes([int(escape[1], 8) & 0xFF])
    return ESCAPED.get(escape[1], escape[1])


def _text_of(string: bytes) -> str:
    if string.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE)):
        return string.decode("utf-16", errors="replace")
    return decoded(string, "latin-1").translate(DOCUMENT_ENCODING)


def _stream_end(data: bytes, start: int, dictionary: bytes) -> int:
    # The length comes first, because an attached PDF has the word too.
    length = LENGTH.search(dictionary)
    if length and (marked := STREAM_END.match(data, min(start + int(length[1]), len(data)))):
        return marked.start(1)
    end = data.find(b"endstream", start)
    return len(data) if end == -1 else end


def _unpacked(dictionary: bytes, content: memoryview) -> bytes | None:
    data = bytes(content)
    filters = FILTER.findall(dictionary)
    if not filters:
        length = LENGTH.search(dictionary)
        return data[: int(length[1])] if length else re.sub(rb"\r?\n\Z", b"", data)
    if re.search(rb"/Predictor\s+(?!1\b)", dictionary):
        return None
    try:
        for name in filters:
            if name == b"Flate":
                inflater = zlib.decompressobj()
                data = inflater.decompress(data, MAX_STREAM_BYTES)
                if inflater.unconsumed_tail:
                    return None
            elif name == b"ASCII85":
                data = base64.a85decode(data.strip(), adobe=True)
            else:
                return None
    except (zlib.error, ValueError):
        return None
    return data
