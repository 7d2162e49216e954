"""Ballast is room that the worker takes up on the disk, so that it has some to give back.

Something can fill the disk faster than any poll notices. Releasing ballast then lets Postgres write again.
"""

import contextlib
import os
import shutil
import tempfile
from abc import ABC, abstractmethod

from django.conf import settings

from apps.core.disk import MIB, Room

GROWTH_BYTES = 16 * MIB  # ballast grows in steps, so that the guard is soon back at its poll
# Using up this many reserves of inodes takes long enough for the ballast to grow meanwhile.
PLENTY_OF_INODES = 16


class Ballast(ABC):
    """Grows to the size of the reserve. Each method takes the room in what this ballast holds: bytes or inodes."""

    def __init__(self) -> None:
        self._size = 0

    def grow(self, room: Room) -> bool:
        """Take more of the room that the disk can spare. Return True if it can spare all that is still missing."""
        spare = room.free - room.reserve * 3 // 2
        missing = room.reserve - self._size
        step = min(missing, spare, GROWTH_BYTES)
        if step > 0:
            with contextlib.suppress(OSError):  # the next poll tries again
                self._resize(self._size + step, room)
                self._size += step
        return spare >= missing

    def release_if_short(self, room: Room) -> None:
        """Free half, and keep the rest in case the disk is filled again."""
        if self._size and room.is_nearly_full:
            released = max(self._size // 2, room.reserve // 4)
            self._size = max(0, self._size - released)
            self._resize(self._size, room)

    @abstractmethod
    def _resize(self, size: int, room: Room) -> None: ...


class ByteBallast(Ballast):
    """One large file. It has no name, so its space is also freed when the worker ends."""

    def __init__(self) -> None:
        super().__init__()
        self._fd: int | None = None

    def _resize(self, size: int, room: Room) -> None:
        if self._fd is None:
            self._fd, path = tempfile.mkstemp(prefix="ballast-", dir=settings.DATA.temporary)
            os.unlink(path)
        if size > self._size:
            os.posix_fallocate(self._fd, self._size, size - self._size)
        else:
            os.ftruncate(self._fd, size)


class InodeBallast(Ballast):
    """Empty files. They are only made on a disk that is short of inodes, so most data folders have none."""

    def __init__(self) -> None:
        super().__init__()
        self._file_count = 0
        self._folder = settings.DATA.temporary / "ballast"
        self._has_cleared_folder = False

    def grow(self, room: Room) -> bool:
        if not self._has_cleared_folder:
            shutil.rmtree(self._folder, ignore_errors=True)  # the files there are an earlier worker's
            self._has_cleared_folder = True
        if not room.inode_bytes or room.free > PLENTY_OF_INODES * room.reserve:
            return True
        return super().grow(room)

    def _resize(self, size: int, room: Room) -> None:
        wanted = size // room.inode_bytes
        while self._file_count > wanted:
            self._file_count -= 1
            (self._folder / str(self._file_count)).unlink(missing_ok=True)
        if self._file_count < wanted:
            self._folder.mkdir(exist_ok=True)
        while self._file_count < wanted:
            (self._folder / str(self._file_count)).touch()
            self._file_count += 1
