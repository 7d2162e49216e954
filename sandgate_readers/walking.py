"""Reading one file, and the files in it, as a series of messages for the process outside the sandbox.

| Message | Means |
|---|---|
| open, close | The messages between these are about a file in the file. The last close ends the outermost one. |
| texts | Some `Text` parts |
| bytes, chunk, end | A `Raw` part, or a file that has no reader |
| unread | An `Unread` part |
"""

import errno
import importlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from sandgate_readers import formats
from sandgate_readers.parts import CHUNK_BYTES, File, Inner, Part, Raw, Reader, Text, Unread, peek
from sandgate_readers.reasons import DAMAGED

MAX_DEPTH = 8
MAX_LABEL_CHARS = 300
BATCH_CHARS = 2**16
IN_MEMORY_BYTES = 4 * 2**20
TOO_LARGE = "A file is too large to read, and was searched only in part"
TOO_DEEP = "Files are nested too deeply"

Send = Callable[[dict[str, Any], bytes], None]


class Walker:
    def __init__(self, send: Send) -> None:
        self._send = send

    def read_outermost(self, reader_name: str, file: File) -> None:
        self._read(reader_name, file, depth=0)
        self._say("close")

    def _read(self, reader_name: str, file: File, depth: int) -> None:
        texts = _TextBatch(self._send)
        try:
            file.stream.seek(0)
            for part in _load(reader_name)(file):
                self._take(part, texts, depth)
            texts.flush()
        except Exception as error:  # a library can raise anything on a damaged file
            texts.flush()
            self._say("unread", place="", why=_cause_of(error))
            self._send_bytes("", file.chunks())

    def _take(self, part: Part, texts: "_TextBatch", depth: int) -> None:
        if isinstance(part, Text) and len(part.text) <= BATCH_CHARS:
            texts.add(part)
            return
        texts.flush()
        if isinstance(part, Text):
            self._send_bytes(part.place, [part.text.encode(errors="replace")])
        elif isinstance(part, Raw):
            self._send_bytes(part.place, part.chunks)
        elif isinstance(part, Unread):
            self._say("unread", place=_label(part.place), why=part.why)
        else:
            self._read_inner(part, depth + 1)

    def _read_inner(self, inner: Inner, depth: int) -> None:
        self._say("open", place=_label(_place_of(inner)), name=inner.name[:BATCH_CHARS])
        try:
            self._read_chunks(PurePosixPath(inner.name).name, inner.chunks, depth)
        except Exception as error:  # the files after it may still be whole
            self._say("unread", place="", why=_cause_of(error))
        self._say("close")

    def _read_chunks(self, name: str, chunks: Iterable[bytes], depth: int) -> None:
        start, whole = peek(chunks, formats.START_BYTES)
        reader_name = formats.reader_name(name, start)
        if reader_name is None:
            self._send_bytes("", whole, is_whole_file=True)
        elif depth > MAX_DEPTH:
            self._say("unread", place="", why=TOO_DEEP)
            self._send_bytes("", whole)
        else:
            with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as stream:
                for chunk in whole:
                    stream.write(chunk)
                self._read(reader_name, File(name, stream), depth)

    def _send_bytes(self, place: str, chunks: Iterable[bytes], *, is_whole_file: bool = False) -> None:
        self._say("bytes", place=_label(place), is_whole_file=is_whole_file)
        try:
            for chunk in chunks:
                for start in range(0, len(chunk), CHUNK_BYTES):
                    self._send({"kind": "chunk"}, chunk[start : start + CHUNK_BYTES])
        finally:
            self._say("end")

    def _say(self, kind: str, **fields: Any) -> None:
        self._send({"kind": kind, **fields}, b"")


class _TextBatch:
    """Texts are sent and searched many at a time, because a sheet can have millions."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._places: list[str] = []
        self._texts: list[str] = []
        self._new_chars = 0

    def add(self, part: Text) -> None:
        self._places.append(_label(part.place))
        self._texts.append(part.text + part.end)
        self._new_chars += len(part.text) + 10  # this bounds the number of places too
        if self._new_chars > BATCH_CHARS:
            self.flush()

    def flush(self) -> None:
        if not self._new_chars:
            return
        self._send({"kind": "texts", "places": self._places, "texts": self._texts}, b"")
        # The last text starts the next batch too, so that a value is found across the two.
        del self._places[:-1]
        del self._texts[:-1]
        self._new_chars = 0


def _load(reader_name: str) -> Reader:
    """Import a reader only when a file needs it, since some libraries take long to load."""
    module, _, function = reader_name.partition(":")
    reader: Callable[[File], Iterator[Part]] = getattr(importlib.import_module(f"sandgate_readers.{module}"), function)
    return reader


def _place_of(inner: Inner) -> str:
    if not inner.place:
        return inner.name
    return inner.place if inner.name in inner.place else f"{inner.name} ({inner.place})"


def _label(place: str) -> str:
    return place if len(place) <= MAX_LABEL_CHARS else f"{place[:MAX_LABEL_CHARS]}…"


def _cause_of(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"This kind of file needs the library {error.name}, which is not installed"
    is_scratch_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.ENOMEM)
    return TOO_LARGE if is_scratch_full or isinstance(error, MemoryError) else DAMAGED
