"""What the documents that are zip archives have in common."""

import io
import zipfile
import zlib
from collections.abc import Iterator

from lxml import etree
from PIL import Image, UnidentifiedImageError

from sandgate_readers.markup import Walker
from sandgate_readers.parts import Inner, Part, Raw, Unread, chunks_of
from sandgate_readers.reasons import DAMAGED

THUMBNAIL_PIXELS = 512
# RuntimeError stands for a password, and for a kind of compression that Python lacks.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
XML_ERRORS = (etree.XMLSyntaxError, ValueError, IndexError)


def chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    with archive.open(member) as stream:
        yield from chunks_of(stream)


def walk(archive: zipfile.ZipFile, member: zipfile.ZipInfo, walker: Walker) -> Iterator[Part]:
    """Read a member that is XML. If it is broken, the others are still read."""
    place = walker.place
    try:
        # Excel leaves tags open in VML.
        yield from walker.read(chunks(archive, member), recover=member.filename.endswith(".vml"))
    except ZIP_ERRORS:
        yield Unread(place, DAMAGED)
    except XML_ERRORS:
        walker.close()
        yield from walker.parts
        yield Unread(place, DAMAGED)
        yield Raw(place, chunks(archive, member))


def inner(archive: zipfile.ZipFile, member: zipfile.ZipInfo, place: str) -> Inner:
    return Inner(place, member.filename, chunks(archive, member))


def read_thumbnail(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[Part]:
    """Pass over a small picture of the first page. Its text is too small to make out, and is read from the page."""
    if member.filename.endswith((".emf", ".wmf")):
        return
    try:
        with archive.open(member) as stream:
            picture = Image.open(io.BytesIO(stream.read(2**20)), formats=("JPEG", "PNG"))
        if max(picture.size) <= THUMBNAIL_PIXELS:
            return
    except (UnidentifiedImageError, OSError, *ZIP_ERRORS):
        pass
    yield inner(archive, member, "")
