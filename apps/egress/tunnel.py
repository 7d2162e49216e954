"""A connection whose content the proxy passes on unread."""

import asyncio
import contextlib

from apps.egress.dialer import Route
from apps.egress.hello import check_hello
from apps.egress.wire import HANG_UPS, Wire, first_of, pump

HALF_CLOSED_SECONDS = 30
# A TLS client that says no more than this after its hello has made no request.
HANDSHAKE_BYTES = 130


class Tunnel:
    def __init__(self, client: Wire, route: Route, host: str) -> None:
        self._client, self._route, self._host = client, route, host
        self._hello_end: int | None = None

    @property
    def handshake_was_aborted(self) -> bool:
        return self._hello_end is not None and self._client.received - self._hello_end <= HANDSHAKE_BYTES

    async def carry(self) -> None:
        with contextlib.suppress(*HANG_UPS):
            await first_of(self._outward(), pump(self._route.stream, self._client))
        await self._client.send_eof()

    async def _outward(self) -> None:
        if await check_hello(self._client, self._host):
            self._hello_end = self._client.received
        await pump(self._client, self._route.stream)
        if self._hello_end is None:  # without TLS, a client can close its half and still await the answer
            await self._route.wire.send_eof()
            received = None
            while received != (received := self._route.wire.received):
                await asyncio.sleep(HALF_CLOSED_SECONDS)
