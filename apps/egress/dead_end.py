"""What a rehearsal gets in place of the proxy. It refuses everything, and notes what was wanted."""

import asyncio
import contextlib
import socket
from concurrent.futures import Future

import anyio
import h11

from apps.egress.blocked import Blocked
from apps.egress.gateway import egress_thread
from apps.egress.models import Cause
from apps.egress.peer import Peer
from apps.egress.targets import destination_of
from apps.egress.wire import HANG_UPS, Wire, first_of

MAX_NAMED = 50


class DeadEnd:
    def __init__(self, listener: socket.socket, ended: Future[None]) -> None:
        self.wanted: dict[str, None] = {}  # each destination once, in order
        egress_thread.submit(self._serve(listener, ended))

    @property
    def summary(self) -> str:
        wanted = list(self.wanted)
        named = ", ".join(wanted[:MAX_NAMED])
        return named if len(wanted) <= MAX_NAMED else f"{named} and {len(wanted) - MAX_NAMED:,} more"

    async def _serve(self, listener: socket.socket, ended: Future[None]) -> None:
        with contextlib.closing(listener):
            listener.setblocking(False)
            await first_of(self._refuse_all(listener), asyncio.shield(asyncio.wrap_future(ended)))

    async def _refuse_all(self, listener: socket.socket) -> None:
        while True:
            await anyio.wait_readable(listener)
            with (
                contextlib.suppress(*HANG_UPS, h11.ProtocolError, Blocked),
                contextlib.closing(Wire(listener.accept()[0])) as wire,
            ):
                client = Peer(wire, h11.SERVER)
                async with asyncio.timeout(1):
                    if isinstance(request := await client.next(), h11.Request):
                        self.wanted[str(destination_of(request))] = None
                    await client.refuse(Blocked(Cause.POLICY, "A rehearsal has no network."))
