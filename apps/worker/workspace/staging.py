"""Collecting content in a temporary file before it goes to Postgres.

Reading a run's files can be slow, and Postgres ends a transaction that idles. The size is also known before the first
row is written, which matters because a transaction that is rolled back frees no space.
"""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from django.conf import settings

from apps.core import disk
from apps.core.errors import DiskFull
from apps.core.outages import is_out_of_space
from apps.sealing.blobs import CHUNK_BYTES

IN_MEMORY_BYTES = 4 * 2**20


@dataclass(frozen=True)
class StagedContent:
    """Where one piece of content lies in a staging file."""

    offset: int
    size: int


class StagingFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.size = 0

    def add(self, chunks: Iterable[bytes]) -> StagedContent:
        """Append the chunks. Raise DiskFull, and keep none of them, if Postgres could not store the whole file."""
        start = self._file.seek(self.size)
        allowance = disk.WriteBudget()
        try:
            for chunk in chunks:
                if self._file.tell() + len(chunk) > IN_MEMORY_BYTES:
                    allowance.spend(len(chunk))
                self._file.write(chunk)
                disk.require_room(disk.bytes_needed_in_database(self._file.tell()))
        except BaseException:
            self._file.truncate(start)
            raise
        self.size = self._file.tell()
        return StagedContent(start, self.size - start)

    def read(self, staged: StagedContent) -> Iterator[bytes]:
        end = staged.offset + staged.size
        for offset in range(staged.offset, end, CHUNK_BYTES):
            self._file.seek(offset)
            yield self._file.read(min(CHUNK_BYTES, end - offset))


@contextlib.contextmanager
def staging_file() -> Iterator[StagingFile]:
    """Yield a file that has no name, so that it ends with the block. Raise DiskFull if any disk fills meanwhile."""
    try:
        with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(settings.DATA.temporary)) as file:
            yield StagingFile(file)
    except Exception as error:
        if is_out_of_space(error):
            raise DiskFull from error
        raise
