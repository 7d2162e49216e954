"""A worker's end of an executor's connection, which the web process relays.

The connection carries the packets of the run's reliable stream, which outlasts it.
"""

import asyncio
import contextlib
import threading

import anyio

from apps.backends.models import Executor
from apps.core.errors import Unavailable
from apps.core.threads import log_and_continue
from apps.egress.streams import DISCONNECT_ERRORS, first_of
from apps.lifecycle.ask_host.stream import WORKER_AWAY, Stream, run_blocking
from apps.lifecycle.executors.waiting import mark_connected, mark_disconnected
from apps.runs.models import Run
from apps.runs.writer import writing
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.remote.executors import client_for, is_current
from sandgate_sandbox.reliable_stream import KEEPALIVE_SECONDS, SILENCE_SECONDS

_latest: dict[str, "_Connection"] = {}  # by run


def attach(host: LocalHost, stream: Stream, connection: int) -> None:
    """Serve the executor's connection with this number in the background, in place of any earlier one."""
    run_id = stream.run_id
    if not Run.objects.filter(id=run_id, host_id=host.id).exists():
        raise Unavailable(WORKER_AWAY)
    run_blocking(stream.accept_connection())
    older = _latest.get(run_id)
    _latest[run_id] = _Connection(stream, connection)
    threading.Thread(target=_latest[run_id].serve, args=[older], name="executor", daemon=True).start()


class _Connection:
    def __init__(self, stream: Stream, number: int) -> None:
        self._stream = stream
        self._run_id = stream.run_id
        self._number = number
        self._client = client_for(stream.run_id)
        self._has_ended = threading.Event()
        # Recording needs the run's lock, whose holder may be waiting for a packet. So it has a thread of its own.
        self._recorder: threading.Thread | None = None

    def serve(self, older: "_Connection | None") -> None:
        if older:  # until it has ended, it would take packets that are meant for this connection
            older._has_ended.wait()
        with log_and_continue("carrying an executor's connection"):
            self._client.reliable_stream.rewind()
            asyncio.run(self._exchange_packets())
        self._client.is_connected = False
        self._has_ended.set()
        if _latest.get(self._run_id) is self:
            del _latest[self._run_id]
        if self._recorder:
            self._recorder.join()
        self._record(is_connected=False)

    @property
    def _is_wanted(self) -> bool:
        return _latest.get(self._run_id) is self and is_current(self._run_id, self._client)

    async def _exchange_packets(self) -> None:
        with contextlib.suppress(*DISCONNECT_ERRORS):
            await first_of(self._send(), self._receive(), self._until_unwanted())
        self._client.is_connected = False
        self._client.reliable_stream.rewind()  # this also frees the thread that waits for a packet
        await self._stream.aclose()

    async def _send(self) -> None:
        while True:
            packet = await asyncio.to_thread(self._client.reliable_stream.next_packet, KEEPALIVE_SECONDS)
            await self._stream.send(packet)

    async def _receive(self) -> None:
        while True:
            packet = await asyncio.wait_for(self._stream.receive(), SILENCE_SECONDS)
            if not self._client.accept_packet(packet):
                return
            if self._client.reliable_stream.has_peer and not self._recorder:
                self._client.is_connected = True
                recorder = threading.Thread(target=self._record, kwargs={"is_connected": True}, daemon=True)
                recorder.start()
                self._recorder = recorder

    async def _until_unwanted(self) -> None:
        while self._is_wanted:
            await anyio.sleep(0.2)

    def _record(self, *, is_connected: bool) -> None:
        with log_and_continue("recording an executor's state"), writing(self._run_id) as writer:
            if not Executor.objects.filter(run_id=self._run_id, connection=self._number).exists():
                return  # a later connection has replaced this one
            if is_connected:
                mark_connected(writer)
            else:
                mark_disconnected(writer)
