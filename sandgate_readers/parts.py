"""What a reader is given, and what it yields.

A reader is a function `read(file: File) -> Iterator[Part]` for one format. It accounts for all of the file: whatever
it can't turn into text, it yields as `Inner` or `Unread`. If it raises, the file is listed as damaged.

A `place` says where in the file a part is, as a person would, such as "page 3" or "cell B2 of the sheet Customers". It
is "" for the file as a whole.
"""

import contextlib
import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class File:
    name: str  # without its folders. It can be empty or misleading
    stream: IO[bytes]  # it can seek

    def chunks(self) -> Iterator[bytes]:
        self.stream.seek(0)
        return chunks_of(self.stream)

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[Path]:
        """Yield the path of a copy, for a library that takes no stream."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "file")
            self.stream.seek(0)
            with path.open("wb") as copy:
                shutil.copyfileobj(self.stream, copy)
            yield path


class Text(NamedTuple):
    """Some of the file's text. A value is also found across two texts that follow each other.

    `end` joins it to the next one: a tab after a cell, and a line break after a row, a paragraph or a page.
    """

    place: str
    text: str
    end: str = "\n"


class Raw(NamedTuple):
    """Bytes of the file to search as they are, such as markup or a database's free pages."""

    place: str
    chunks: Iterable[bytes]


class Inner(NamedTuple):
    """A file in the file, such as an attachment, which is read as whatever it is. Its name is searched too."""

    place: str
    name: str
    chunks: Iterable[bytes]


class Unread(NamedTuple):
    """Something that could not be read. `why` is a fixed sentence without a full stop, and quotes nothing."""

    place: str
    why: str


Part = Text | Raw | Inner | Unread
Reader = Callable[[File], Iterator[Part]]


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    while chunk := stream.read(CHUNK_BYTES):
        yield chunk


def peek(chunks: Iterable[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """Return at least `size` bytes of the stream's start, if it has that many, and the whole stream."""
    rest = iter(chunks)
    start = b""
    for chunk in rest:
        start += chunk
        if len(start) >= size:
            break
    return start, itertools.chain([start], rest)


def tail_of(file: File, end: int) -> Iterator[Inner]:
    """Yield what follows the place where the file's format says that it ends, unless that is only padding."""
    file.stream.seek(end)
    if any(chunk.strip(b"\0\xff") for chunk in chunks_of(file.stream)):
        file.stream.seek(end)
        yield Inner("the data after its end", "", chunks_of(file.stream))
