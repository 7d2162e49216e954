"""Reading the members of archives and compressed files in bounded memory. Whoever made one may be hostile."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from apps.core.text import decode, well_formed

CHUNK_BYTES = 2**20
MAX_READ_BYTES = 8 * 2**20
ZIP_ENCRYPTED_FLAG = 1
# Reading a damaged archive can raise any of these.
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


class Member(NamedTuple):
    name: str
    content: Iterator[bytes] | None  # None if it is encrypted, or packed in a rare way


ArchiveReader = Callable[[Any], Iterator[Member]]


class BoundedFile:
    """A file that refuses large reads: zipfile and tarfile read an index or a name whole, whatever size it claims."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        if size > MAX_READ_BYTES:
            raise ValueError("too large a read")
        return self._file.read(MAX_READ_BYTES if size < 0 else size)


def reader_for(start: bytes) -> ArchiveReader | None:
    """Return the reader for a file that starts with these bytes, or None if it is no archive that we can open."""
    for signature, reader in READERS.items():
        if re.match(signature, start, re.DOTALL):
            return reader
    return None


def read_chunks(file: Any) -> Iterator[bytes]:
    while chunk := file.read(CHUNK_BYTES):
        yield chunk


def _zip_members(file: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        yield Member("", iter([archive.comment]))
        for member in archive.infolist():
            # zipfile puts no bound on what one read of the other methods unpacks to.
            has_safe_method = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            is_encrypted = member.flag_bits & ZIP_ENCRYPTED_FLAG
            if has_safe_method and not is_encrypted:
                yield Member(member.filename, read_chunks(archive.open(member)))
            else:
                yield Member(member.filename, None)


def _tar_members(file: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as archive:
        while member := archive.next():
            # tarfile would keep every member in memory.
            archive.members.clear()  # type: ignore[attr-defined]
            if member.isfile():
                yield Member(member.name, read_chunks(archive.extractfile(member)))
            else:
                yield Member(member.name, iter([well_formed(member.linkname).encode()]))


def _gzip_members(file: IO[bytes]) -> Iterator[Member]:
    header_with_name = re.match(rb"...\x08.{6}([^\0]*)", file.read(512), re.DOTALL)
    name = decode(header_with_name[1]) if header_with_name else ""
    file.seek(0)
    yield Member(name, read_chunks(gzip.GzipFile(fileobj=file, mode="rb")))


def _bzip2_members(file: IO[bytes]) -> Iterator[Member]:
    yield Member("", read_chunks(bz2.BZ2File(file)))


def _xz_members(file: IO[bytes]) -> Iterator[Member]:
    yield Member("", _decompress_xz(file))


def _zlib_members(file: IO[bytes]) -> Iterator[Member]:
    """Read a bare zlib stream, which is how git keeps each loose object."""
    yield Member("", _decompress_zlib(file))


def _decompress_xz(file: IO[bytes]) -> Iterator[bytes]:
    """Decompress each of the file's streams. `lzma.LZMAFile` would do that with no limit on memory."""
    pending = file.read(CHUNK_BYTES)
    while pending:
        stream = lzma.LZMADecompressor(memlimit=128 * 2**20)
        while not stream.eof:
            if stream.needs_input and not pending:
                pending = file.read(CHUNK_BYTES)
                if not pending:
                    raise EOFError
            yield stream.decompress(pending, CHUNK_BYTES)
            pending = b""
        pending = stream.unused_data or file.read(CHUNK_BYTES)


def _decompress_zlib(file: IO[bytes]) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    while not stream.eof:
        data = stream.unconsumed_tail or file.read(CHUNK_BYTES)
        if not data:
            raise EOFError
        yield stream.decompress(data, CHUNK_BYTES)


# By the pattern of a file's first bytes
READERS: dict[bytes, ArchiveReader] = {
    rb"(#![^\n]*\n)?PK\x03\x04": _zip_members,
    rb".{257}ustar[\0 ]": _tar_members,
    rb"\x1f\x8b\x08": _gzip_members,
    rb"BZh[1-9]1AY": _bzip2_members,
    rb"\xfd7zXZ\0": _xz_members,
    rb"x[\x01\x5e\x9c\xda]": _zlib_members,
}
