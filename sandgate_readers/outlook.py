"""Reading a mail that Outlook saved. Each of its properties is a stream, named for the property and its type."""

import codecs
import re
import struct
from collections.abc import Iterator

import compressed_rtf
import olefile

from sandgate_readers.parts import Inner, Part, Raw, Text, Unread
from sandgate_readers.reasons import DAMAGED
from sandgate_readers.strings import wide_strings_in

PROPERTY = re.compile(r"__substg1\.0_([0-9A-F]{4})[01]([0-9A-F]{3})(-[0-9A-F]{8})?", re.IGNORECASE)
ATTACHMENT_FOLDER = re.compile(r"__attach_version1\.0_#([0-9A-F]{8})", re.IGNORECASE)
FIXED_PROPERTIES = "__properties_version1.0"
# Properties, and their types.
BODY = "1000"
RTF_BODY = "1009"
HTML_BODY = "1013"
ATTACHED_DATA = "3701"
ATTACHMENT_NAMES = ("3707001F", "3707001E", "3704001F", "3704001E")
CODE_PAGE_TAGS = (b"\x03\x00\xfd\x3f", b"\x03\x00\xde\x3f")  # the message's, and the one that it was sent in
UNICODE = "01F"
NARROW = "01E"

OBJECT = "A mail has an embedded object, of which only plainly stored text was searched"


def read_message(container: olefile.OleFileIO) -> Iterator[Part]:
    encoding = _encoding(container)
    objects = set()
    for path in container.listdir():
        data = container.openstream(path).read()
        if not data:
            continue
        attachment = _attachment_place(path)
        name = PROPERTY.fullmatch(path[-1])
        if name is None:
            if path[-1] != FIXED_PROPERTIES:
                objects.add(attachment)
                yield Text(attachment, "\n".join(wide_strings_in(data)))
            continue
        number = name[1].upper()
        kind = name[2].upper()
        is_body = number in (BODY, RTF_BODY, HTML_BODY)
        place = " of ".join(filter(None, ["the body" if is_body else "the headers", attachment]))
        if number == ATTACHED_DATA:
            yield Inner(attachment, _attachment_name(container, path[:-1], encoding), [data])
        elif number == HTML_BODY:
            yield Inner(place, "body.html", [codecs.BOM_UTF16_LE + data if kind == UNICODE else data])
        elif number == RTF_BODY:
            yield _rtf_body(place, data)
        elif kind in (UNICODE, NARROW):
            yield Text(place, _text(data, kind, encoding))
        else:
            yield Raw(place, [data])
    yield from (Unread(place, OBJECT) for place in sorted(objects))


def _attachment_place(path: list[str]) -> str:
    folders = filter(None, map(ATTACHMENT_FOLDER.fullmatch, reversed(path)))
    return " of ".join(f"attachment {int(folder[1], 16) + 1}" for folder in folders)


def _attachment_name(container: olefile.OleFileIO, folder: list[str], encoding: str) -> str:
    for tag in ATTACHMENT_NAMES:
        path = "/".join([*folder, f"__substg1.0_{tag}"])
        if container.exists(path):
            return _text(container.openstream(path).read(), tag[-3:], encoding)
    return ""


def _text(data: bytes, kind: str, encoding: str) -> str:
    return data.decode("utf-16-le" if kind == UNICODE else encoding, errors="replace").rstrip("\0")


def _rtf_body(place: str, data: bytes) -> Part:
    try:
        return Inner(place, "body.rtf", [compressed_rtf.decompress(data)])
    except Exception:  # it raises nothing narrower
        return Unread(place, DAMAGED)


def _encoding(container: olefile.OleFileIO) -> str:
    """Return the encoding of the strings that are not in Unicode."""
    fixed = container.openstream(FIXED_PROPERTIES).read() if container.exists(FIXED_PROPERTIES) else b""
    entries = {fixed[start : start + 4]: fixed[start + 8 : start + 12] for start in range(32, len(fixed) - 15, 16)}
    for tag in CODE_PAGE_TAGS:
        if tag in entries:
            try:
                return codecs.lookup(f"cp{struct.unpack('<I', entries[tag])[0]}").name
            except LookupError:
                continue
    return "cp1252"
