"""The body of a request that the proxy relays. It streams through, unless it has to be judged first."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Iterator
from typing import IO

import h11
from django.conf import settings

from apps.core import disk
from apps.egress.blocked import Blocked
from apps.egress.models import Cause
from apps.egress.peer import HttpPeer
from apps.egress.streams import READ_BYTES

IN_MEMORY_BYTES = 64 * 1024
DISCARD_SECONDS = 60


class BodyRoom:
    """The disk that the bodies of one run's requests share while they are judged."""

    def __init__(self) -> None:
        self.taken = 0

    def take(self, size: int) -> None:
        self.taken += size
        if self.taken > 2 * settings.PUSH_BYTES:
            raise Blocked(Cause.LIMIT, "Too many of the run's large requests wait at once. Send them one at a time.")
        if self.taken > IN_MEMORY_BYTES and not disk.room().fits(self.taken):
            raise Blocked(Cause.LIMIT, "The worker has too little free disk to hold it.")


class RequestBody:
    def __init__(self, client: HttpPeer, room: BodyRoom) -> None:
        self._client = client
        self._room = room
        self._taken = 0
        self._file: IO[bytes] | None = None
        self._file_size = 0
        self.prefix = b""  # The host gets this before the file.

    @property
    def size(self) -> int | None:
        """Return the size of a body that was read whole, and None for one that streams."""
        return None if self._file is None else len(self.prefix) + self._file_size

    async def read_whole(self) -> IO[bytes]:
        """Read the body into a file that has no name, or raise Blocked if it is too large."""
        if self._file is None:
            self._file = new_spool()
            if self._client.http.they_are_waiting_for_100_continue:
                await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
            while event := await self._client.next_body_data():
                self._file.write(event.data)
                self._file_size += len(event.data)
                require_within_limit(self._file_size)
                self._take(len(event.data))
        return self.start()

    def start(self) -> IO[bytes]:
        """Return what has been read, from its start."""
        assert self._file
        self._file.seek(0)
        return self._file

    def replace_with(self, file: IO[bytes]) -> None:
        """Have the host get this file instead. It must be positioned at its end."""
        self.start().close()
        self._file = file
        self._file_size = file.tell()
        self._take(self._file_size - self._taken)

    async def discard_rest(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DISCARD_SECONDS):
                while self._client.is_sending_body:
                    await self._client.next_body_data()

    async def pieces(self) -> AsyncIterator[bytes]:
        if self._file is None:
            while event := await self._client.next_body_data():
                yield bytes(event.data)
            return
        yield self.prefix
        for piece in pieces_of(self.start()):
            yield piece

    def close(self) -> None:
        self._room.taken -= self._taken
        if self._file:
            self._file.close()

    def _take(self, size: int) -> None:
        self._taken += size
        self._room.take(size)


def require_within_limit(size: int) -> None:
    if size > settings.PUSH_BYTES:
        because = f"It is over {settings.PUSH_BYTES >> 20} MiB, which is the most that Sandgate holds to judge it."
        raise Blocked(Cause.LIMIT, because, "Send it in smaller parts, or raise SANDGATE_PUSH_MB.")


def new_spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(settings.DATA.temporary))


def pieces_of(file: IO[bytes]) -> Iterator[bytes]:
    while piece := file.read(READ_BYTES):
        yield piece
