"""Reading zip and tar archives."""

import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO

from sandgate_readers import packages
from sandgate_readers.parts import File, Inner, Part, Raw, Text, Unread, chunks_of

ENCRYPTED_FLAG = 1
UTF8_NAME_FLAG = 0x800
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
ZIP_END = b"PK\x05\x06"
ZIP_END_BYTES = 22
ZIP_LOCAL_HEADER_BYTES = 30
MAX_ZIP_DESCRIPTOR_BYTES = 24  # it can follow a member's data
STRAY_BYTES = "An archive has data that belongs to none of its files"


def read_zip(file: File) -> Iterator[Part]:
    with zipfile.ZipFile(file.stream) as archive:
        if packages.is_document(archive):
            yield from packages.read_document(file, archive)
        else:
            yield from _zip_members(archive)
        if archive.comment:
            yield Raw("the comment", [archive.comment])
        if _has_stray_bytes(file.stream, archive):
            yield Unread("", STRAY_BYTES)
            yield Raw("", file.chunks())


def read_tar(file: File) -> Iterator[Part]:
    return tar_members(file.stream)


def tar_members(stream: IO[bytes]) -> Iterator[Part]:
    """Read a tar archive from a stream that needn't seek, and also any archives that were appended to it."""
    with tarfile.open(fileobj=stream, mode="r|", ignore_zeros=True, tarinfo=_StrictTarInfo, bufsize=2**16) as archive:
        while member := archive.next():
            # tarfile would keep every member in memory.
            archive.members.clear()  # type: ignore[attr-defined]
            details = [member.linkname, member.uname, member.gname, *member.pax_headers.values()]
            yield Text(f"the entry for {member.name}", "\n".join(details))
            content = archive.extractfile(member) if member.isfile() else None
            yield Inner("", member.name, chunks_of(content) if content else [])


class _StrictTarInfo(tarfile.TarInfo):
    """With `ignore_zeros`, tarfile also passes over a damaged header in silence, and so over that member's data."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictTarInfo":
        try:
            return super().fromtarfile(archive)
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise ValueError("a header is damaged") from error


def _zip_members(archive: zipfile.ZipFile) -> Iterator[Part]:
    for member in archive.infolist():
        name = member.filename
        if not name.isascii() and not member.flag_bits & UTF8_NAME_FLAG:  # zipfile took it for DOS's encoding
            yield Raw(f"the name of {name}", [name.encode("cp437", errors="replace")])
        if member.comment:
            yield Raw(f"the comment on {name}", [member.comment])
        if member.flag_bits & ENCRYPTED_FLAG or member.compress_type not in ZIP_METHODS:
            yield Text(f"the name of {name}", name)
            yield Unread(name, "A file in an archive is encrypted, or packed in a rare way")
        else:
            yield Inner("", name, _zip_member_chunks(archive, member))


def _zip_member_chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    with archive.open(member) as content:
        yield from chunks_of(content)


def _has_stray_bytes(stream: IO[bytes], archive: zipfile.ZipFile) -> bool:
    """Look for what zipfile passes over: a member that was deleted from the index, or data before or after it all."""
    stream.seek(0)
    first_line = stream.readline(200)
    end = len(first_line) if first_line.startswith(b"#!") else 0
    for member in sorted(archive.infolist(), key=lambda each: each.header_offset):
        if member.header_offset - end > MAX_ZIP_DESCRIPTOR_BYTES:
            return True
        stream.seek(member.header_offset)
        header = stream.read(ZIP_LOCAL_HEADER_BYTES)
        name_bytes = int.from_bytes(header[26:28], "little")
        extra_bytes = int.from_bytes(header[28:30], "little")
        end = member.header_offset + len(header) + name_bytes + extra_bytes + member.compress_size
    if archive.start_dir - end > MAX_ZIP_DESCRIPTOR_BYTES:
        return True
    stream.seek(-ZIP_END_BYTES - len(archive.comment), 2)
    return stream.read(len(ZIP_END)) != ZIP_END
