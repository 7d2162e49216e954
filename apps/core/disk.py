"""The room on the data folder's disk, and the reserve that is kept for Postgres and for stopping runs."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from django.conf import settings

from apps.core.errors import DiskFull

MIB = 2**20
MIN_RESERVE = 64 * MIB  # four files of Postgres's write-ahead log
MAX_RESERVE = 512 * MIB
MIN_INODE_BYTES = 16 * 1024


@dataclass(frozen=True)
class Room:
    """One measurement of the disk. Inodes can run out too, so they are converted to bytes."""

    free: int
    reserve: int
    inode_bytes: int = 0  # what one file counts for, if this is the room in inodes

    @property
    def is_low(self) -> bool:
        return self.free < self.reserve

    @property
    def is_nearly_full(self) -> bool:
        return self.free < self.reserve // 3

    @property
    def is_full(self) -> bool:
        return self.free < self.reserve // 4

    @property
    def spare(self) -> int:
        """The bytes that may be written for runs. They stop short of the reserve, so that no run gets paused."""
        return self.free - self.reserve * 5 // 4

    @property
    def small_write(self) -> int:
        """The bytes that one job may always write, so that runs which need little go on while the disk is low."""
        return 0 if self.is_full else self.free // 64

    @property
    def most_wal_bytes(self) -> int:
        """The size to which the embedded Postgres keeps its write-ahead log."""
        return self.reserve // 2

    def fits(self, size: int) -> bool:
        return size <= max(self.spare, self.small_write)


def room() -> Room:
    return scarcer(*rooms())


def rooms() -> tuple[Room, Room]:
    """Return the room in bytes, and the room in inodes."""
    status = os.statvfs(settings.DATA.runs)
    total = status.f_blocks * status.f_frsize
    reserve = min(max(total // 20, MIN_RESERVE), MAX_RESERVE)
    in_bytes = Room(status.f_bavail * status.f_frsize, reserve)
    if not status.f_files:  # some file systems make inodes as they need them
        return in_bytes, in_bytes
    inode_bytes = max(total // status.f_files, MIN_INODE_BYTES)
    return in_bytes, Room(status.f_favail * inode_bytes, reserve, inode_bytes)


def scarcer(in_bytes: Room, in_inodes: Room) -> Room:
    """Return the room that counts. Inodes count only once they near the reserve, since a large file needs just one."""
    if in_inodes.free < min(in_bytes.free, 2 * in_inodes.reserve):
        return in_inodes
    return in_bytes


def database_is_local() -> bool:
    """Return whether Postgres is on this machine, where it is taken to share the data folder's disk."""
    host = str(settings.DATABASES["default"]["HOST"])
    return host.startswith("/") or host in ("", "localhost", "127.0.0.1", "::1")


def bytes_needed_in_database(size: int) -> int:
    """Return how much of this disk Postgres needs to store `size` bytes, which it also writes to its log."""
    if not database_is_local():
        return 0
    return size + min(size, room().most_wal_bytes)


def database_has_spare_room() -> bool:
    return not database_is_local() or room().spare > 0


def require_room(size: int) -> None:
    if not room().fits(size):
        raise DiskFull


class WriteBudget:
    """The room for one job, such as unpacking an archive. It is checked before each of the job's writes."""

    def __init__(self) -> None:
        self._written = 0

    def spend(self, size: int) -> None:
        now = room()
        size = max(size, now.inode_bytes)
        self._written += size
        if size > now.spare and self._written > now.small_write:
            raise DiskFull

    def checked(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.spend(len(chunk))
            yield chunk
