"""A host's end of an executor's connection, which the web process relays."""

import asyncio
import contextlib
import threading

import anyio

from apps.backends.models import Executor
from apps.core.errors import Unavailable
from apps.core.threads import log_and_continue
from apps.egress.wire import HANG_UPS, first_of
from apps.lifecycle.ask_host.stream import WORKER_AWAY, Stream, wait_for
from apps.lifecycle.executors.waiting import mark_connected, mark_disconnected
from apps.runs.models import Run
from apps.runs.writer import writing
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.remote.executors import is_current, link_for
from sandgate_sandbox.line import KEEPALIVE_SECONDS, SILENCE_SECONDS

_latest: dict[str, "_Attachment"] = {}


def attach(host: LocalHost, stream: Stream, connection: int) -> None:
    run_id = stream.run_id
    if not Run.objects.filter(id=run_id, host_id=host.id).exists():
        raise Unavailable(WORKER_AWAY)
    wait_for(stream.accept_connection())
    older = _latest.get(run_id)
    _latest[run_id] = _Attachment(stream, connection)
    threading.Thread(target=_latest[run_id].serve, args=[older], name="executor", daemon=True).start()


class _Attachment:
    def __init__(self, stream: Stream, connection: int) -> None:
        self._stream = stream
        self._run_id = stream.run_id
        self._connection = connection
        self._link, self._has_ended = link_for(stream.run_id), threading.Event()
        self._recording = threading.Thread(target=self._record, kwargs={"is_connected": True}, daemon=True)

    def serve(self, older: "_Attachment | None") -> None:
        if older:  # or it would take packets that are meant for this connection
            older._has_ended.wait()
        with log_and_continue("carrying an executor's connection"):
            self._link.line.rewind()
            asyncio.run(self._carry())
        self._link.is_present = False
        self._has_ended.set()
        if _latest.get(self._run_id) is self:
            del _latest[self._run_id]
        if self._recording.ident:
            self._recording.join()
        self._record(is_connected=False)

    @property
    def _is_wanted(self) -> bool:
        return _latest.get(self._run_id) is self and is_current(self._run_id, self._link)

    async def _carry(self) -> None:
        executor = self._stream
        with contextlib.suppress(*HANG_UPS):
            await first_of(self._send(executor), self._receive(executor), self._until_unwanted())
        self._link.is_present = False
        self._link.line.rewind()  # which also frees the thread that waits for a packet
        await executor.aclose()

    async def _send(self, executor: Stream) -> None:
        while True:
            await executor.send(await asyncio.to_thread(self._link.line.outgoing, KEEPALIVE_SECONDS))

    async def _receive(self, executor: Stream) -> None:
        while self._link.incoming(await asyncio.wait_for(executor.receive(), SILENCE_SECONDS)):
            if self._link.line.has_peer and not self._recording.ident:
                self._link.is_present = True
                self._recording.start()  # it needs the run's lock, whose holder may be waiting for a packet

    async def _until_unwanted(self) -> None:
        while self._is_wanted:
            await anyio.sleep(0.2)

    def _record(self, *, is_connected: bool) -> None:
        with log_and_continue("recording an executor's state"), writing(self._run_id) as writer:
            if Executor.objects.filter(run_id=self._run_id, connection=self._connection).exists():
                (mark_connected if is_connected else mark_disconnected)(writer)
