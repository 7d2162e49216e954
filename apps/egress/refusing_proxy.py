"""What a rehearsal gets in place of the proxy. It refuses every connection, and notes where each was going."""

import asyncio
import contextlib
import socket
from concurrent.futures import Future

import anyio
import h11

from apps.egress.blocked import Blocked
from apps.egress.gateway import egress_thread, serve_until
from apps.egress.models import Cause
from apps.egress.peer import HttpPeer
from apps.egress.streams import DISCONNECT_ERRORS, SocketStream
from apps.egress.targets import destination_of

MAX_NAMED_DESTINATIONS = 50
REQUEST_SECONDS = 1


class RefusingProxy:
    def __init__(self, listener: socket.socket, ended: Future[None]) -> None:
        self.destinations: dict[str, None] = {}  # It has each destination once, in order.
        egress_thread.submit(serve_until(ended, listener, self._refuse_all))

    @property
    def summary(self) -> str:
        destinations = list(self.destinations)
        named = ", ".join(destinations[:MAX_NAMED_DESTINATIONS])
        if len(destinations) <= MAX_NAMED_DESTINATIONS:
            return named
        return f"{named} and {len(destinations) - MAX_NAMED_DESTINATIONS:,} more"

    async def _refuse_all(self, listener: socket.socket) -> None:
        while True:
            await anyio.wait_readable(listener)
            with contextlib.suppress(*DISCONNECT_ERRORS, h11.ProtocolError, Blocked):
                await self._refuse_one(listener)

    async def _refuse_one(self, listener: socket.socket) -> None:
        accepted, _ = listener.accept()
        with contextlib.closing(SocketStream(accepted)) as client_socket:
            client = HttpPeer(client_socket, h11.SERVER)
            async with asyncio.timeout(REQUEST_SECONDS):
                request = await client.next()
                if isinstance(request, h11.Request):
                    self.destinations[str(destination_of(request))] = None
                blocked = Blocked(Cause.POLICY, "A rehearsal has no network.")
                await client.send_last_answer(blocked.as_answer("make this connection"))
