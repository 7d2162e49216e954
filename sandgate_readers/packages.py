"""Reading documents that are zip archives: Word, Excel, PowerPoint, Visio and OpenDocument."""

import zipfile
from collections.abc import Iterator

from sandgate_readers import office, opendocument
from sandgate_readers.members import ZIP_ERRORS
from sandgate_readers.parts import File, Part, Raw, Text

OFFICE_FOLDERS = ("word/", "xl/", "ppt/", "visio/")
OPENDOCUMENT_TYPES = (b"application/vnd.oasis.opendocument.", b"application/vnd.sun.xml.")


def is_document(archive: zipfile.ZipFile) -> bool:
    return _is_office(archive) or _is_opendocument(archive)


def read_document(file: File, archive: zipfile.ZipFile) -> Iterator[Part]:
    parts = office.Package(file, archive).read() if _is_office(archive) else opendocument.read_package(archive)
    yield from parts
    yield Text("the names of its parts", "\n".join(archive.namelist()))
    if comments := [member.comment for member in archive.infolist() if member.comment]:
        yield Raw("the comments on its parts", [b"\n".join(comments)])


def _is_office(archive: zipfile.ZipFile) -> bool:
    names = archive.namelist()
    return "[Content_Types].xml" in names and any(name.startswith(OFFICE_FOLDERS) for name in names)


def _is_opendocument(archive: zipfile.ZipFile) -> bool:
    try:
        with archive.open("mimetype") as media_type:
            return media_type.read(100).startswith(OPENDOCUMENT_TYPES)
    except (KeyError, *ZIP_ERRORS):
        return False
