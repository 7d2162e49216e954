"""The entrance of a run's proxy. It accepts the connections of the run's sandboxes, and starts a task for each."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future

import anyio
import h11

from apps.core.host_names import Destination
from apps.core.loops import LoopThread
from apps.egress.admission import AdmissionControl
from apps.egress.blocked import Blocked
from apps.egress.dialer import Dialer, Route
from apps.egress.models import Cause
from apps.egress.peer import HttpPeer
from apps.egress.proxy_connection import ConnectionPurpose, ProxyConnection
from apps.egress.records import ConnectionRecords
from apps.egress.streams import DISCONNECT_ERRORS, SocketStream, first_of

MAX_OPEN_CONNECTIONS = 256  # for a run. Further ones wait in the sandbox's own queue.
ACCEPT_RETRY_SECONDS = 0.1
CLOSING_SECONDS = 0.5  # for the connections of a sandbox that has ended
# The proxy has a thread of its own, so that no download delays the worker's heartbeat.
egress_thread = LoopThread("egress")


class Gateway:
    def __init__(self, run_id: str, project_id: str, dialer: Dialer | None = None) -> None:
        self._control = AdmissionControl(ConnectionRecords(run_id, project_id), project_id)
        self._dialer = dialer or Dialer()
        self._free_slots = asyncio.Semaphore(MAX_OPEN_CONNECTIONS)
        self.open_connections: set[asyncio.Task[None]] = set()

    def serve(self, listener: socket.socket, ended: Future[None], registries: Collection[Destination] | None) -> None:
        """Serve a sandbox in the background until it has ended. `registries` is given for setup, and only then."""
        egress_thread.submit(self._serve(listener, ended, registries))

    async def connect(self, purpose: ConnectionPurpose, destination: Destination) -> Route:
        """Open a connection for Sandgate's own request on the run's behalf, or raise Blocked.

        The connection passes through the proxy, so it is judged and recorded like a sandbox's.
        """
        our_end, proxy_end = map(SocketStream, socket.socketpair())
        self._start(ProxyConnection(proxy_end, self._control, self._dialer, registries=None, purpose=purpose))
        proxy = HttpPeer(our_end, h11.CLIENT)
        try:
            answer = await proxy.request_tunnel(destination)
            if not isinstance(answer, h11.Response) or answer.status_code != 200:
                reason = getattr(answer, "reason", b"").decode()
                raise Blocked(Cause.POLICY, reason.removeprefix("Sandgate: "))
        except (*DISCONNECT_ERRORS, h11.ProtocolError):
            our_end.close()
            raise Blocked(Cause.WITHDRAWN, "The connection was closed before it was made.") from None
        except BaseException:
            our_end.close()
            raise
        return Route(our_end, our_end)

    def take_unreported(self, *, with_held: bool = True) -> list[str]:
        """Return what the model hasn't been told about its connections: those that were blocked, and those held."""
        held = self._control.held_summaries
        lines = self._control.records.reports.take_unreported()
        if with_held:
            lines += [f"Held until a reviewer decides, and then it goes on: {summary}" for summary in held]
        return lines

    def _start(self, connection: ProxyConnection) -> asyncio.Task[None]:
        task = asyncio.create_task(connection.run())
        self.open_connections.add(task)
        task.add_done_callback(self.open_connections.discard)
        return task

    async def _serve(
        self, listener: socket.socket, ended: Future[None], registries: Collection[Destination] | None
    ) -> None:
        sandbox_tasks: set[asyncio.Task[None]] = set()

        async def accept_all(listener: socket.socket) -> None:
            while True:
                client_socket = await self._accept(listener)
                task = self._start(ProxyConnection(client_socket, self._control, self._dialer, registries))
                sandbox_tasks.add(task)
                task.add_done_callback(sandbox_tasks.discard)
                task.add_done_callback(lambda _: self._free_slots.release())

        await serve_until(ended, listener, accept_all)
        if sandbox_tasks:  # Most end by themselves, and one may still be finding out why it failed.
            _, unfinished = await asyncio.wait(sandbox_tasks, timeout=CLOSING_SECONDS)
            for task in unfinished:
                task.cancel()

    async def _accept(self, listener: socket.socket) -> SocketStream:
        """Wait for a client and a free slot. The caller releases the slot when the connection ends."""
        while True:
            await anyio.wait_readable(listener)
            await self._free_slots.acquire()
            try:
                accepted, _ = listener.accept()
                return SocketStream(accepted)
            except OSError:  # No file handle is free, or the client has left.
                self._free_slots.release()
                await asyncio.sleep(ACCEPT_RETRY_SECONDS)


async def serve_until(
    ended: Future[None], listener: socket.socket, accept_all: Callable[[socket.socket], Awaitable[None]]
) -> None:
    """Run `accept_all` on a sandbox's listener until the sandbox has ended, and then close the listener."""
    with contextlib.closing(listener):
        listener.setblocking(False)
        await first_of(accept_all(listener), asyncio.shield(asyncio.wrap_future(ended)))
