"""A run's way out: it accepts the connections that its sandboxes make to the proxy's port."""

import asyncio
import contextlib
import socket
from collections.abc import Collection
from concurrent.futures import Future

import anyio
import h11

from apps.core.hosts import Destination
from apps.core.loops import LoopThread
from apps.egress.blocked import Blocked
from apps.egress.clearance import Clearance
from apps.egress.dialer import Dialer, Route
from apps.egress.ledger import Ledger
from apps.egress.models import Cause
from apps.egress.passage import Errand, Passage
from apps.egress.peer import Peer
from apps.egress.wire import HANG_UPS, Wire, first_of

MAX_OPEN = 256  # for a run. Further ones wait in the sandbox's own queue.
LAST_WORDS_SECONDS = 0.5
# Apart from the host thread, so that no download delays a heartbeat.
egress_thread = LoopThread("egress")


class Gateway:
    def __init__(self, run_id: str, project_id: str, dialer: Dialer | None = None) -> None:
        self._clearance = Clearance(Ledger(run_id, project_id), project_id)
        self._dialer = dialer or Dialer()
        self._room = asyncio.Semaphore(MAX_OPEN)
        self.open_passages: set[asyncio.Task[None]] = set()

    def serve(self, listener: socket.socket, ended: Future[None], registries: Collection[Destination] | None) -> None:
        """Until the sandbox has ended. `registries` is given for setup, and only then."""
        egress_thread.submit(self._serve(listener, ended, registries))

    async def connect(self, errand: Errand, destination: Destination) -> Route:
        """For Sandgate's own requests on the run's behalf. They pass the proxy like the sandbox's. Raises Blocked."""
        ours, proxys = map(Wire, socket.socketpair())
        task = asyncio.create_task(Passage(proxys, self._clearance, self._dialer, None, errand).run())
        self.open_passages.add(task)
        task.add_done_callback(self.open_passages.discard)
        proxy, target = Peer(ours, h11.CLIENT), str(destination).encode()
        try:
            await proxy.send(
                h11.Request(method="CONNECT", target=target, headers=[(b"Host", target)]), h11.EndOfMessage()
            )
            answer = await proxy.next()
            if not isinstance(answer, h11.Response) or answer.status_code != 200:
                raise Blocked(Cause.POLICY, getattr(answer, "reason", b"").decode().removeprefix("Sandgate: "))
        except BaseException as error:
            ours.close()
            if isinstance(error, (*HANG_UPS, h11.ProtocolError)):
                raise Blocked(Cause.WITHDRAWN, "The connection was closed before it was made.") from None
            raise
        return Route(ours, ours)

    def take_news(self, *, with_held: bool = True) -> list[str]:
        """What the model hasn't been told about its connections."""
        waiting = [f"Held until a reviewer decides, and then it goes on: {each}" for each in self._clearance.held]
        return [*self._clearance.ledger.take_news(), *waiting * with_held]

    async def _serve(
        self, listener: socket.socket, ended: Future[None], registries: Collection[Destination] | None
    ) -> None:
        passages: set[asyncio.Task[None]] = set()

        async def accept() -> None:
            while True:
                await anyio.wait_readable(listener)
                await self._room.acquire()
                try:
                    wire = Wire(listener.accept()[0])
                except OSError:  # no file handle is free, or the client has left
                    self._room.release()
                    await asyncio.sleep(0.1)
                    continue
                passages.add(
                    task := asyncio.create_task(Passage(wire, self._clearance, self._dialer, registries).run())
                )
                self.open_passages.add(task)
                task.add_done_callback(self.open_passages.discard)
                task.add_done_callback(passages.discard)
                task.add_done_callback(lambda _: self._room.release())

        with contextlib.closing(listener):
            listener.setblocking(False)
            await first_of(accept(), asyncio.shield(asyncio.wrap_future(ended)))
        if passages:  # most end by themselves, and one may still be learning why it failed
            for task in (await asyncio.wait(passages, timeout=LAST_WORDS_SECONDS))[1]:
                task.cancel()
