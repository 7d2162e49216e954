"""Reading Office's old container of streams: xls, doc, ppt, Outlook's msg, macros and embedded objects."""

import re
import struct
from collections.abc import Iterator

import olefile

from sandgate_readers import binary_sheets, outlook
from sandgate_readers.parts import File, Inner, Part, Raw, Text, Unread, tail_of
from sandgate_readers.reasons import CACHED_NUMBERS, DAMAGED, ENCRYPTED
from sandgate_readers.strings import decoded, wide_strings_in

OLD_FORMAT = "A file is in an old Office format, of which only plainly stored text and pictures were searched"
MACROS = "A document has macros, whose code was not read"
DRAWING = "A workbook has a drawing in a format that can't be read"
REASONS_BY_FOLDER = {
    **dict.fromkeys(("vba", "macros", "_vba_project_cur", "project", "projectwm"), MACROS),
    "_sx_db_cur": CACHED_NUMBERS,
}

WORKBOOKS = {"workbook", "book"}
WHOLE_FILES = {"package", "contents", "package_stream"}  # the streams in which an object keeps a file as it is
NATIVE_DATA = "\x01ole10native"
# These describe the container, or are a drawing of the object in it.
BOOKKEEPING = re.compile(r"\x01(ole|compobj)|\x02olepres\d+|\x03(objinfo|e?print)|\x05.*")
# The header of a picture in a drawing: its kind, and its length.
PICTURE = re.compile(rb"(?:[\xa0\xb0]\x46\x1d|[\x20\x30]\x6e\x1d|[\x00\x10]\x6e\x1e)\xf0(....)", re.DOTALL)
PICTURE_START = re.compile(rb"\x89PNG|\xff\xd8\xff")
OTHER_PICTURE = re.compile(rb"(?:[\x40\x50]\x3d\x1a|[\x60\x70]\x21\x1b|[\x20\x30]\x54\x1c|[\x80\x90]\x7a\x1f)\xf0")
# Records of a workbook.
CONTINUE = 0x3C
DRAWING_GROUP = 0xEB
LINKED_CELLS = 0x5A
FONT = 0x31
CELL_TEXTS = (0xFC, 0x204)
PASSWORD = 0x2F


def read(file: File) -> Iterator[Part]:
    file.stream.seek(0)
    container = olefile.OleFileIO(file.stream)
    paths = container.listdir()
    top = {path[0].lower() for path in paths}
    workbooks = [container.openstream(name) for name in top & WORKBOOKS]
    if "encryptedpackage" in top or any(kind == PASSWORD for book in workbooks for kind, _ in _records(book.read(512))):
        yield Unread("", ENCRYPTED)
        return
    if any(name.startswith("__substg1.0_") for name in top):
        yield from outlook.read_message(container)
    else:
        if workbooks:
            yield from binary_sheets.read_cells(file)
        # Each reason is given once, however many streams it holds for.
        reasons: set[Unread] = set()
        for path in paths:
            for part in _read_stream(path, container.openstream(path).read()):
                if isinstance(part, Unread):
                    reasons.add(part)
                else:
                    yield part
        yield from sorted(reasons)
    if container.parsing_issues:
        yield Unread("", DAMAGED)
    last_sector = max(number for number, link in enumerate(container.fat) if link != olefile.FREESECT)
    yield from tail_of(file, (last_sector + 2) * container.sectorsize)  # a header comes before sector 0
    # What an editor deleted may be left between the streams.
    yield Raw("", file.chunks())


def _read_stream(path: list[str], data: bytes) -> Iterator[Part]:
    name = path[-1].lower()
    if not data:
        return
    if name in WHOLE_FILES:
        yield Inner("an embedded object", "", [data])
    elif name == NATIVE_DATA:
        yield from _read_packaged_file(data[4:])
    elif name in WORKBOOKS and len(path) == 1:
        yield from _read_workbook_records(data)
    elif BOOKKEEPING.fullmatch(name):
        yield from _strings("the properties", data)
    else:
        yield from _strings("", data)
        yield from _pictures(data)
        yield Unread("", REASONS_BY_FOLDER.get(path[0].lower(), OLD_FORMAT))


def _read_packaged_file(data: bytes) -> Iterator[Part]:
    """Read a file that was dragged into a document. Its name and two paths come before it."""
    header = re.match(rb"\x02\0([^\0]*)\0([^\0]*)\0\0\0\x03\0....([^\0]*)\0(....)", data, re.DOTALL)
    if header is None:
        yield Inner("an embedded object", "", [data])
        return
    end = header.end() + int.from_bytes(header[4], "little")
    yield Inner("an embedded object", decoded(header[1]), [data[header.end() : end]])
    yield from _strings("an embedded object", data[: header.end()] + data[end:])


def _read_workbook_records(data: bytes) -> Iterator[Part]:
    """Read what Calamine leaves out: comments, headers, links, text boxes, pictures and the strings in formulas."""
    drawings = bytearray()
    others = bytearray()
    for kind, record in _records(data):
        if kind == DRAWING_GROUP:
            drawings += record
        elif kind == LINKED_CELLS:
            yield Unread("", CACHED_NUMBERS)
        if kind not in (DRAWING_GROUP, FONT, *CELL_TEXTS):
            others += record + b"\0\0\0"
    yield from _strings("", bytes(others))
    yield from _pictures(bytes(drawings))
    if OTHER_PICTURE.search(drawings):
        yield Unread("", DRAWING)


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield a workbook's records with their kinds. A long one comes in pieces."""
    offset = 0
    kind = 0
    while offset + 4 <= len(data):
        own_kind, length = struct.unpack_from("<HH", data, offset)
        if own_kind != CONTINUE:
            kind = own_kind
        yield kind, data[offset + 4 : offset + 4 + length]
        offset += 4 + length


def _strings(place: str, data: bytes) -> Iterator[Part]:
    yield Text(place, "\n".join(wide_strings_in(data)))
    yield Raw(place, [data])


def _pictures(data: bytes) -> Iterator[Part]:
    for header in PICTURE.finditer(data):
        if start := PICTURE_START.search(data, header.end(), header.end() + 40):
            end = header.end() + int.from_bytes(header[1], "little")
            yield Inner("a picture", "", [data[start.start() : end]])
