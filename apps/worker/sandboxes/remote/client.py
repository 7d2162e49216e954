"""A worker's end of the reliable stream to a remote agent. Whatever the remote agent says is untrusted.

Each request opens a stream of the mux, and the reply comes back on that stream.
"""

import contextlib
import errno
import json
import os
import selectors
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any, TypeVar

from django.conf import settings
from pydantic import TypeAdapter

from apps.core.text import shorten, well_formed
from sandgate_sandbox import frames
from sandgate_sandbox.errors import ExecutorAway, SandboxError, UnprotectablePath
from sandgate_sandbox.mux import Mux, refuse_stream
from sandgate_sandbox.reliable_stream import PeerRestarted, ReliableStream

ANSWER_SECONDS = 25
RECONNECT_SECONDS = 3  # for which a request waits for a remote agent that has dropped out
AWAY = "its executor is not connected"
ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)
ERROR_NUMBERS = {name: number for number, name in errno.errorcode.items()}
T = TypeVar("T")


class RemoteAgentClient:
    def __init__(self) -> None:
        self.is_connected = False
        self._lock = threading.Lock()
        self._start_afresh()

    @property
    def reliable_stream(self) -> ReliableStream:
        """The stream to the remote agent. One that has closed is replaced."""
        with self._lock:
            if self._reliable_stream.is_closed:
                self._start_afresh()
            return self._reliable_stream

    def accept_packet(self, packet: bytes) -> bool:
        """Return False if the connection must be made again."""
        reliable_stream = self.reliable_stream
        try:
            return reliable_stream.accept_packet(packet)
        except PeerRestarted:
            reliable_stream.close()
            return self.reliable_stream.accept_packet(packet)

    def reset(self) -> None:
        """Drop all that wasn't delivered. When the remote agent next hears from us, it ends its sandboxes."""
        self._reliable_stream.close()

    def require_connected(self) -> None:
        deadline = time.monotonic() + RECONNECT_SECONDS
        while not self.is_connected:
            if time.monotonic() > deadline:
                raise ExecutorAway(AWAY)
            time.sleep(0.05)

    def open(self, request: dict[str, Any]) -> socket.socket:
        self.require_connected()
        with self._lock:
            if self._reliable_stream.is_closed:
                self._start_afresh()
            stream = self._mux.open(request)
        stream.settimeout(ANSWER_SECONDS)
        return stream

    def ask(self, shape: TypeAdapter[T], **request: Any) -> T:
        with self.open(request) as stream:
            return self.read_reply(stream, shape)

    def read_reply(self, stream: socket.socket, shape: TypeAdapter[T]) -> T:
        _, body = self.next_frame(stream)
        return _parse(body, shape)

    def next_frame(self, stream: socket.socket) -> tuple[dict[str, Any], bytes]:
        """Read a frame. Raise what the remote agent reports: OSError for a file, and otherwise SandboxError."""
        deadline = time.monotonic() + ANSWER_SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(stream, selectors.EVENT_READ)
            while not selector.select(0.2) and time.monotonic() < deadline:
                self.require_connected()
        with self.errors_as_lost_connection():
            stream.settimeout(max(deadline - time.monotonic(), 1))
            header, body = frames.read(stream)
        if "errno" in header:
            number = ERROR_NUMBERS.get(str(header["errno"]), errno.EIO)
            raise OSError(number, os.strerror(number))
        if "error" in header:
            kind = UnprotectablePath if header.get("is_unprotectable") else SandboxError
            raise kind(shorten(well_formed(str(header["error"])), 600))
        return header, body

    @contextlib.contextmanager
    def errors_as_lost_connection(self) -> Iterator[None]:
        try:
            yield
        except (OSError, frames.FrameError):
            if self.is_connected:
                raise SandboxError("its machine stopped answering") from None
            raise ExecutorAway(AWAY) from None

    def _start_afresh(self) -> None:
        self._reliable_stream = ReliableStream(settings.REMOTE_SECONDS)
        self._mux = Mux(self._reliable_stream.receive, self._reliable_stream.send, refuse_stream, is_worker=True)
        self._mux.start()


def _parse(body: bytes, shape: TypeAdapter[T]) -> T:
    try:
        return shape.validate_python(json.loads(body))  # pydantic's own parser refuses names that aren't UTF-8
    except (ValueError, RecursionError):
        raise SandboxError("its machine gave a malformed answer") from None
