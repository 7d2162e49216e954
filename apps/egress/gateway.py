"""A run's way out: it accepts the connections that its sandboxes make to the proxy's port."""

import asyncio
import contextlib
import socket
from collections.abc import Collection
from concurrent.futures import Future

import anyio

from apps.core.hosts import Destination
from apps.core.loops import LoopThread
from apps.egress.clearance import Clearance
from apps.egress.dialer import Dialer
from apps.egress.ledger import Ledger
from apps.egress.passage import Passage
from apps.egress.wire import Wire, first_of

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

    def take_news(self) -> list[str]:
        """What the model hasn't been told about its connections."""
        waiting = [f"Held until a reviewer decides, and then it goes on: {each}" for each in self._clearance.held]
        return [*self._clearance.ledger.take_news(), *waiting]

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
