"""The worker's end of a supervisor's channel. Whatever arrives on it is untrusted."""

import asyncio
import itertools
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, cast

from apps.core.loops import LoopThread
from apps.worker.sandboxes.protocol import Command, CommandListener
from sandgate_sandbox import frames

logger = logging.getLogger(__name__)
# This thread serves every supervisor's channel. It also starts every bubblewrap, so they all die with it.
sandbox_thread = LoopThread("host")


class SupervisorConnection(asyncio.Protocol):
    """`start`, `ask` and `send` can be called from any thread. All else runs on the sandbox thread."""

    def __init__(
        self,
        *,
        heartbeat_seconds: float,
        seconds_left: Callable[[], float],
        single_command: bool,
        on_lost: Callable[[], None],
    ) -> None:
        """Each heartbeat lets the supervisor live for `seconds_left`. With `single_command`, the first exit ends it."""
        self.ready_or_lost = threading.Event()
        self.lost = threading.Event()
        self.is_alive = False
        self._heartbeat_seconds = heartbeat_seconds
        self._seconds_left = seconds_left
        self._single_command = single_command
        self._on_lost = on_lost
        self._decoder = frames.Decoder()
        self._handles = itertools.count(1)
        self._listeners: dict[int, CommandListener] = {}
        self._questions: dict[int, Future[object]] = {}

    def start(
        self, command: Command, rlimits: dict[str, int], listener: CommandListener, *, is_linked: bool = False
    ) -> int:
        handle = next(self._handles)
        request = {
            "op": "start",
            "id": handle,
            "argv": command.argv,
            "cwd": command.cwd,
            "env": command.variables,
            "tty": command.tty,
            "linked": is_linked,
            "timeout": command.timeout_seconds,
            "full_rate_bytes": command.full_rate_bytes,
            "rlimits": rlimits,
        }
        sandbox_thread.loop.call_soon_threadsafe(self._start, request, command.stdin, listener)
        return handle

    def ask(self, to: str, **details: int) -> Future[object]:
        """Ask the supervisor to do something. The answer is None if the sandbox ends first."""
        answer = Future[object]()
        sandbox_thread.loop.call_soon_threadsafe(self._ask, {"op": "ask", "to": to, **details}, answer)
        return answer

    def send(self, header: dict[str, Any], body: bytes = b"") -> None:
        sandbox_thread.loop.call_soon_threadsafe(self._send, header, body)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._send_heartbeat()

    def data_received(self, data: bytes) -> None:
        try:
            for header, body in self._decoder.feed(data):
                self._receive(header, body)
        except (frames.FrameError, KeyError, TypeError, ValueError):
            logger.warning("A supervisor sent a malformed frame, so its sandbox is being ended")
            self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_alive = False
        self._next_heartbeat.cancel()
        self._on_lost()
        while self._listeners:
            _, listener = self._listeners.popitem()
            listener.on_closed()
        while self._questions:
            _, answer = self._questions.popitem()
            answer.set_result(None)
        self.ready_or_lost.set()
        self.lost.set()

    def _receive(self, header: dict[str, Any], body: bytes) -> None:
        if header["op"] == "ready":
            self.is_alive = True
            self.ready_or_lost.set()
        elif header["op"] == "answer":
            value = header["value"]  # read first, so that a malformed answer leaves the question for `connection_lost`
            self._questions.pop(header["id"]).set_result(value)
        elif header["op"] == "output":
            self._listeners[header["id"]].on_output(body, _bounded(header["skipped"], 2**40))
        elif header["op"] == "exit":
            if self._single_command:
                self._transport.abort()
            self._listeners[header["id"]].on_exit(_bounded(header["code"], 255), bool(header["timed_out"]))
        else:
            self._listeners.pop(header["id"]).on_closed()

    def _start(self, request: dict[str, Any], stdin: bytes, listener: CommandListener) -> None:
        if self._transport.is_closing():
            listener.on_closed()
        else:
            self._listeners[request["id"]] = listener
            self._send(request, stdin)

    def _ask(self, request: dict[str, Any], answer: Future[object]) -> None:
        if self._transport.is_closing():
            answer.set_result(None)
        else:
            handle = next(self._handles)
            self._questions[handle] = answer
            self._send({**request, "id": handle})

    def _send(self, header: dict[str, Any], body: bytes = b"") -> None:
        if not self._transport.is_closing():
            self._transport.write(frames.encode(header, body))

    def _send_heartbeat(self) -> None:
        self._send({"op": "heartbeat", "seconds": self._seconds_left()})
        self._next_heartbeat = sandbox_thread.loop.call_later(self._heartbeat_seconds, self._send_heartbeat)


def _bounded(value: object, most: int) -> int:
    if not isinstance(value, int) or not 0 <= value <= most:
        raise ValueError("not a number in range")
    return value
