"""Searching a file, and the archives in it. Whoever made the file may be hostile."""

import bz2
import gzip
import itertools
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any

from django.conf import settings

from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Gap, Progress, Result
from apps.core.disk import Allowance
from apps.core.errors import DiskFull
from apps.core.text import decode, shorten, well_formed

CHUNK_BYTES = 2**20
IN_MEMORY_BYTES = 4 * CHUNK_BYTES
MAX_READ_BYTES = 8 * 2**20
MAX_DEPTH = 6
MAX_UNPACKED_BYTES = 8 * 2**30  # from one file
MEMBER_BYTES = 2**14  # what each member counts for at least, which bounds their number
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
OPAQUE = {
    "Text in pictures and recordings can't be read": rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF|II\*\0|MM\0\*|ID3|OggS|....ftyp",
    "Text in a PDF is mostly compressed, and only the rest was searched": rb"%PDF-",
    "This kind of compression can't be opened": rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|PAR1",
    "A git pack, which holds a repository's history, can't be opened": rb"PACK\0\0\0",
}
Member = tuple[str, Iterator[bytes] | None]  # without content if it is encrypted, or packed in a rare way


class _Bounded:
    """zipfile and tarfile read an index or a name whole, however large the archive says that it is."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        if size > MAX_READ_BYTES:
            raise ValueError("too large a read")
        return self._file.read(MAX_READ_BYTES if size < 0 else size)


class _TooMuch(Exception):
    pass


def search_file(matcher: Matcher, where: str, chunks: Iterable[bytes]) -> Iterator[Result]:
    try:
        yield from _Unpacker(matcher).search(well_formed(where), iter(chunks), depth=0)
    except _TooMuch:
        yield Gap(where=well_formed(where), why="An archive unpacks to too much, and only its start was searched")

    except DiskFull:
        yield Gap(
            where=well_formed(where), why="The server's disk has no room to unpack an archive, so search again later"
        )


def search_text(matcher: Matcher, where: str, text: str) -> Iterator[Result]:
    return matcher.search(well_formed(where), [well_formed(text).encode()])


class _Unpacker:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher, self._budget = matcher, MAX_UNPACKED_BYTES
        self._allowance = Allowance()

    def search(self, where: str, chunks: Iterator[bytes], depth: int) -> Iterator[Result]:
        start = b""
        while len(start) < 512 and (chunk := next(chunks, None)) is not None:
            start += chunk
        whole = itertools.chain([start], chunks)
        members = next((members for magic, members in ARCHIVES.items() if re.match(magic, start, re.DOTALL)), None)
        if members and depth < MAX_DEPTH:
            yield from self._unpack(where, whole, members, depth)
            return
        if members:
            yield Gap(where=where, why="Archives are nested too deeply")
        yield from (Gap(where=where, why=why) for why, magic in OPAQUE.items() if re.match(magic, start, re.DOTALL))
        yield from self._matcher.search(where, whole)

    def _unpack(
        self, where: str, chunks: Iterator[bytes], members: Callable[[Any], Iterator[Member]], depth: int
    ) -> Iterator[Result]:
        # Past its size it goes to a file that has no name.
        with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(settings.DATA.temporary)) as file:
            for chunk in chunks:
                if file.tell() + len(chunk) > IN_MEMORY_BYTES:
                    self._allowance.spend(len(chunk))
                file.write(chunk)
                yield Progress(searched_bytes=0)
            file.seek(0)
            try:
                for name, content in members(_Bounded(file)):
                    self._spend(MEMBER_BYTES)
                    inside = f"{shorten(well_formed(name), 300)} in {where}" if name else where
                    yield from search_text(self._matcher, f"The name of {inside}", name)
                    if content is None:
                        yield Gap(where=inside, why="A file in an archive is encrypted, or packed in a rare way")
                    else:
                        yield from self.search(inside, self._metered(content), depth + 1)
            except DAMAGE:
                yield Gap(where=where, why="An archive is damaged or has too many files, and was searched in part")
                file.seek(0)
                yield from self._matcher.search(where, _read(file))

    def _metered(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._spend(len(chunk))
            yield chunk

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise _TooMuch


def _read(file: Any) -> Iterator[bytes]:
    return iter(partial(file.read, CHUNK_BYTES), b"")


def _zip(file: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        yield "", iter([archive.comment])
        for member in archive.infolist():
            # zipfile puts no bound on what one read of the other methods unpacks to.
            is_readable = (
                member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) and not member.flag_bits & 1
            )
            yield member.filename, _read(archive.open(member)) if is_readable else None


def _tar(file: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            yield (
                member.name,
                _read(archive.extractfile(member))
                if member.isfile()
                else iter([well_formed(member.linkname).encode()]),
            )


def _gzip(file: IO[bytes]) -> Iterator[Member]:
    named = re.match(rb"...\x08.{6}([^\0]*)", file.read(512), re.DOTALL)
    file.seek(0)
    yield decode(named[1]) if named else "", _read(gzip.GzipFile(fileobj=file, mode="rb"))


def _xz(file: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while rest := rest or file.read(CHUNK_BYTES):
        stream = lzma.LZMADecompressor(memlimit=128 * 2**20)
        while not stream.eof:
            if stream.needs_input and not (rest := rest or file.read(CHUNK_BYTES)):
                raise EOFError
            yield stream.decompress(rest, CHUNK_BYTES)
            rest = b""
        rest = stream.unused_data


def _zlib(file: IO[bytes]) -> Iterator[bytes]:
    """Git keeps each loose object so."""
    stream = zlib.decompressobj()
    while not stream.eof:
        if not (data := stream.unconsumed_tail or file.read(CHUNK_BYTES)):
            raise EOFError
        yield stream.decompress(data, CHUNK_BYTES)


ARCHIVES: dict[bytes, Callable[[Any], Iterator[Member]]] = {
    rb"(#![^\n]*\n)?PK\x03\x04": _zip,
    rb".{257}ustar[\0 ]": _tar,
    rb"\x1f\x8b\x08": _gzip,
    rb"BZh[1-9]1AY": lambda file: iter([("", _read(bz2.BZ2File(file)))]),
    rb"\xfd7zXZ\0": lambda file: iter([("", _xz(file))]),
    rb"x[\x01\x5e\x9c\xda]": lambda file: iter([("", _zlib(file))]),
}
