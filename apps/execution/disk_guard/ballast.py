"""Space that the worker holds back, for when something fills the disk faster than any poll can notice."""

import contextlib
import os
import tempfile

from django.conf import settings

from apps.core.disk import MIB, Room

GROWTH_BYTES = 16 * MIB  # at a time, so that the guard is soon back at its poll


class Ballast:
    """A file as large as the reserve. It has no name, so its space is also freed when the worker ends."""

    def __init__(self) -> None:
        self._fd: int | None = None
        self._size = 0

    def grow(self, room: Room) -> bool:
        """Take more of the space that the disk can spare. Return True if the ballast is whole and some is left."""
        spare = room.free - room.reserve * 3 // 2
        wanted = min(room.reserve - self._size, spare, GROWTH_BYTES)
        if wanted > 0:
            with contextlib.suppress(OSError):  # the next poll tries again
                os.posix_fallocate(self._opened(), self._size, wanted)
                self._size += wanted
        return spare >= room.reserve - self._size + max(wanted, 0)

    def release_some(self, room: Room) -> None:
        """Free half, and keep the rest in case the disk is filled again."""
        if self._size:
            self._size = max(0, self._size - max(self._size // 2, room.reserve // 4))
            os.ftruncate(self._opened(), self._size)

    def _opened(self) -> int:
        if self._fd is None:
            self._fd, path = tempfile.mkstemp(prefix="ballast-", dir=settings.DATA.temporary)
            os.unlink(path)
        return self._fd
