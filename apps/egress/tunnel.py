"""A connection whose content the proxy passes on unread."""

import asyncio
import contextlib

from apps.egress.dialer import Route
from apps.egress.streams import DISCONNECT_ERRORS, SocketStream, copy_stream, first_of
from apps.egress.tls_hello import check_hello

HALF_CLOSED_SECONDS = 30
# A TLS client that sends no more than this after its hello has made no request.
HANDSHAKE_BYTES = 130


class Tunnel:
    def __init__(self, client: SocketStream, route: Route, host: str) -> None:
        self._client = client
        self._route = route
        self._host = host
        self._hello_end: int | None = None  # This counts the client's bytes, and stays None without TLS.

    @property
    def handshake_was_aborted(self) -> bool:
        return self._hello_end is not None and self._client.received - self._hello_end <= HANDSHAKE_BYTES

    async def carry(self) -> None:
        with contextlib.suppress(*DISCONNECT_ERRORS):
            await first_of(self._copy_to_host(), copy_stream(self._route.stream, self._client))
        await self._client.send_eof()

    async def _copy_to_host(self) -> None:
        is_tls = await check_hello(self._client, self._host)
        if is_tls:
            self._hello_end = self._client.received
        await copy_stream(self._client, self._route.stream)
        if not is_tls:  # Without TLS, a client can close its half and still await the answer.
            await self._route.socket.send_eof()
            await self._wait_until_host_is_quiet()

    async def _wait_until_host_is_quiet(self) -> None:
        while True:
            received_before = self._route.socket.received
            await asyncio.sleep(HALF_CLOSED_SECONDS)
            if self._route.socket.received == received_before:
                return
