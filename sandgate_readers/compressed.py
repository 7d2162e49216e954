"""Reading files that are one compressed stream: gzip, bzip2, xz, and zlib, in which git keeps its loose objects."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import IO, Any

from sandgate_readers import archives, formats
from sandgate_readers.parts import CHUNK_BYTES, File, Inner, Part, Raw, peek

GZIP_NAME = re.compile(rb"...\x08.{6}([^\0]*)", re.DOTALL)
GIT_OBJECT = re.compile(rb"(blob|tree|commit|tag) \d+\0")


def read_gzip(file: File) -> Iterator[Part]:
    if header := GZIP_NAME.match(file.stream.read(formats.START_BYTES)):
        yield Raw("the name that it had", [header[1]])
    file.stream.seek(0)
    stream = gzip.GzipFile(fileobj=file.stream, mode="rb")
    # `read` would drop what it has unpacked when it meets damage.
    yield from _content(file, iter(lambda: stream.read1(CHUNK_BYTES), b""))


def read_bzip2(file: File) -> Iterator[Part]:
    return _content(file, _decompress_all(file.stream, bz2.BZ2Decompressor))


def read_xz(file: File) -> Iterator[Part]:
    return _content(file, _decompress_all(file.stream, lzma.LZMADecompressor))


def read_zlib(file: File) -> Iterator[Part]:
    start, whole = peek(_inflate(file.stream), formats.START_BYTES)
    header = GIT_OBJECT.match(start)
    if header is None:
        yield from _content(file, whole)
        return
    content = _without_start(whole, header.end())
    if header[1] == b"blob":
        yield Inner("", "", content)
    else:
        yield Raw(f"a git {header[1].decode()}", content)


def _content(file: File, chunks: Iterator[bytes]) -> Iterator[Part]:
    start, whole = peek(chunks, formats.START_BYTES)
    if re.match(formats.TAR, start, re.DOTALL):  # as a stream it needs no room, however large it is
        yield from archives.tar_members(io.BufferedReader(_ChunkStream(whole)))
        return
    name = PurePosixPath(file.name).stem
    yield Inner("", name if formats.reader_by_suffix(name) else "", whole)


def _decompress_all(source: IO[bytes], new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """Decompress each of the file's streams. `BZ2File` and `LZMAFile` would drop a damaged later one in silence."""
    pending = source.read(CHUNK_BYTES)
    while pending:
        stream = new_decompressor()
        while not stream.eof:
            if stream.needs_input and not pending:
                pending = source.read(CHUNK_BYTES)
                if not pending:
                    raise EOFError
            yield stream.decompress(pending, CHUNK_BYTES)
            pending = b""
        pending = stream.unused_data or source.read(CHUNK_BYTES)


def _inflate(source: IO[bytes]) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    while not stream.eof:
        data = stream.unconsumed_tail or source.read(CHUNK_BYTES)
        if not data:
            raise EOFError
        yield stream.decompress(data, CHUNK_BYTES)
    if stream.unused_data or source.read(1):
        raise ValueError("something follows the stream")


def _without_start(chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
    yield next(chunks)[size:]
    yield from chunks


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._chunk = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._chunk.readinto(buffer):
            return size
        self._chunk = io.BytesIO(next(self._chunks, b""))
        return self._chunk.readinto(buffer)
