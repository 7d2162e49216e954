"""A host's end of the line to a station. Whatever the station says is untrusted."""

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
from apps.worker.sandboxes.protocol import Away, SandboxError, UnprotectablePath
from sandgate_sandbox import frames
from sandgate_sandbox.line import Line, Restarted
from sandgate_sandbox.mux import Mux

ANSWER_SECONDS = 25
RETURN_SECONDS = 3  # for which a request waits for a station that has dropped out
AWAY = "its executor is not connected"
ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)
T = TypeVar("T")


class StationLink:
    def __init__(self) -> None:
        self.is_present = False
        self._lock = threading.Lock()
        self._begin()

    @property
    def line(self) -> Line:
        with self._lock:
            if self._line.is_closed:
                self._begin()
            return self._line

    def incoming(self, packet: bytes) -> bool:
        try:
            return (line := self.line).incoming(packet)
        except Restarted:
            line.close()
            return self.line.incoming(packet)

    def reset(self) -> None:
        """Drops all that wasn't delivered. When the station next hears us, it ends its sandboxes."""
        self._line.close()

    def require_present(self) -> None:
        deadline = time.monotonic() + RETURN_SECONDS
        while not self.is_present:
            if time.monotonic() > deadline:
                raise Away(AWAY)
            time.sleep(0.05)

    def open(self, request: dict[str, Any]) -> socket.socket:
        self.require_present()
        with self._lock:
            if self._line.is_closed:
                self._begin()
            stream = self._mux.open(request)
        stream.settimeout(ANSWER_SECONDS)
        return stream

    def ask(self, shape: TypeAdapter[T], **request: Any) -> T:
        with self.open(request) as stream:
            return self.reply(stream, shape)

    def reply(self, stream: socket.socket, shape: TypeAdapter[T]) -> T:
        return parsed(self.next_frame(stream)[1], shape)

    def next_frame(self, stream: socket.socket) -> tuple[dict[str, Any], bytes]:
        """Raises what the station reports: OSError for a file, and otherwise SandboxError."""
        deadline = time.monotonic() + ANSWER_SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(stream, selectors.EVENT_READ)
            while not selector.select(0.2) and time.monotonic() < deadline:
                self.require_present()
        with self.as_lost():
            stream.settimeout(max(deadline - time.monotonic(), 1))
            header, body = frames.read(stream)
        if "errno" in header:
            number = {name: number for number, name in errno.errorcode.items()}.get(str(header["errno"]), errno.EIO)
            raise OSError(number, os.strerror(number))
        if "error" in header:
            kind = UnprotectablePath if header.get("is_unprotectable") else SandboxError
            raise kind(shorten(well_formed(str(header["error"])), 600))
        return header, body

    @contextlib.contextmanager
    def as_lost(self) -> Iterator[None]:
        try:
            yield
        except (OSError, frames.FrameError):
            raise SandboxError("its machine stopped answering") if self.is_present else Away(AWAY) from None

    def _begin(self) -> None:
        self._line = Line(settings.REMOTE_SECONDS)
        self._mux = Mux(self._line.receive, self._line.send, lambda _, unasked: unasked.close(), is_host=True)
        self._mux.start()


def parsed(body: bytes, shape: TypeAdapter[T]) -> T:
    try:
        return shape.validate_python(json.loads(body))  # pydantic's own parser refuses names that aren't UTF-8
    except (ValueError, RecursionError):
        raise SandboxError("its machine gave a malformed answer") from None
