"""Sockets as streams, and running their two directions together."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable
from typing import TypeVar

import anyio
from anyio.abc import ByteStream

T = TypeVar("T")
READ_BYTES = 256 * 1024
DRAIN_SECONDS = 2
DISCONNECT_ERRORS = (OSError, anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError)


class SocketStream(ByteStream):
    """A connected socket as a stream that counts its bytes.

    It reads only when asked, so a sandbox can't fill our memory. A cancelled read loses nothing.
    """

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        if connected.family != socket.AF_UNIX:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.sent = 0
        self.received = 0
        self._socket = connected
        self._unread = b""
        self._send_lock = asyncio.Lock()  # TLS also writes while it reads.

    async def receive(self, max_bytes: int = READ_BYTES) -> bytes:
        if not self._unread:
            return await self._read()
        data = self._unread
        self._unread = b""
        return data

    async def peek(self) -> bytes:
        data = await self.receive()
        self.unread(data)
        return data

    def unread(self, data: bytes) -> None:
        """Put `data` back, so that the next read returns it."""
        self._unread = data + self._unread

    async def send(self, item: bytes) -> None:
        async with self._send_lock:
            await asyncio.get_running_loop().sock_sendall(self._socket, item)
        self.sent += len(item)

    async def send_eof(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    async def drain_before_close(self) -> None:
        """Discard what still arrives. A close with unread data is a reset, and the peer could lose our answer."""
        await self.send_eof()
        with contextlib.suppress(*DISCONNECT_ERRORS):
            async with asyncio.timeout(DRAIN_SECONDS):
                while True:
                    await self._read()

    def close(self) -> None:
        self._socket.close()

    async def aclose(self) -> None:
        self.close()

    async def _read(self) -> bytes:
        await asyncio.sleep(0)  # A fast peer mustn't keep the loop to itself.
        while True:
            try:
                data = self._socket.recv(READ_BYTES)
            except BlockingIOError:
                await anyio.wait_readable(self._socket)
                continue
            if not data:
                raise anyio.EndOfStream
            self.received += len(data)
            return data


async def copy_stream(source: ByteStream, sink: ByteStream) -> None:
    async for data in source:
        await sink.send(data)


async def first_of(*work: Awaitable[T]) -> T:
    """Return or raise the outcome of whichever ends first, and cancel the others. In a tie, the first given wins."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        first = next(task for task in tasks if task in done)
        return first.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
