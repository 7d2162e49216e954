"""A sandbox whose supervisor is at the far end of one stream of bytes: a container, a machine or a remote one.

The supervisor's `SocketForwarder` sends its sockets through a mux, and this is where they come out.
"""

import collections
import contextlib
import queue
import socket
import threading
import time
from abc import abstractmethod
from typing import Any

from apps.worker.sandboxes.supervised_sandbox import KILL_SECONDS, SupervisedSandbox
from apps.worker.sandboxes.supervisor_connection import sandbox_thread
from sandgate_sandbox import socket_forwarder
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.mux import Mux, Receive, Send


class ForwardedListener(socket.socket):
    """A stand-in for the sandbox's listener. It is readable while a forwarded connection waits for `accept`."""

    def __init__(self) -> None:
        readable_end, self._notifier = socket.socketpair()  # one byte is sent for each connection that waits
        super().__init__(fileno=readable_end.detach())
        self._notifier.setblocking(False)
        self._waiting: collections.deque[socket.socket] = collections.deque()
        self._lock = threading.Lock()

    def add(self, connection: socket.socket) -> None:
        with self._lock:
            try:
                self._notifier.send(b".")
                self._waiting.append(connection)
            except OSError:  # this listener is closed, or too many connections wait
                connection.close()

    def accept(self) -> tuple[socket.socket, Any]:
        self.recv(1)
        with self._lock:
            return self._waiting.popleft(), ""

    def close(self) -> None:
        with self._lock:
            for each in (self._notifier, *self._waiting):
                each.close()
        super().close()


class StreamSandbox(SupervisedSandbox):
    answer_seconds = 15
    close_seconds: float = KILL_SECONDS

    def _connect(self, receive: Receive, send: Send, start_seconds: float) -> None:
        """Connect to the supervisor through the stream, and return once it is ready."""
        self._forwarded_listener = ForwardedListener()
        self.listener: socket.socket = self._forwarded_listener
        self._handed: queue.Queue[socket.socket] = queue.Queue(4)
        self._has_channel = False
        self._end_once = threading.Lock()  # it is never released
        self._gone = threading.Event()
        self._mux = Mux(receive, send, self._accept_stream, is_worker=True)
        self._mux.start()
        deadline = time.monotonic() + start_seconds
        while not self._supervisor.ready_or_lost.wait(0.05):
            if self._mux.is_closed or time.monotonic() > deadline:
                break
        if not self._supervisor.is_alive:
            self.close()
            self._forwarded_listener.close()
            raise SandboxError(self._start_failure())

    def close(self) -> None:
        self._end()
        self._gone.wait(self.close_seconds)
        if self._has_channel:
            self._supervisor.lost.wait(KILL_SECONDS)

    @abstractmethod
    def _destroy(self) -> None:
        """Kill the sandbox, and wait until it is gone."""

    @abstractmethod
    def _start_failure(self) -> str:
        """Say why the sandbox didn't start."""

    def _accept_stream(self, request: dict[str, Any], stream: socket.socket) -> None:
        purpose = request["for"]
        if purpose == socket_forwarder.PROXY:
            self._forwarded_listener.add(stream)
        elif purpose == socket_forwarder.CHANNEL and not self._has_channel:
            self._has_channel = True
            sandbox_thread.submit(self._attach(stream))
        elif purpose == socket_forwarder.HANDED and not self._handed.full():
            self._handed.put(stream)
        else:
            stream.close()

    def _take_socket(self) -> socket.socket:
        with contextlib.suppress(queue.Empty):
            return self._handed.get(timeout=self.answer_seconds)
        self.close()  # otherwise a socket that came late would be taken for the next
        raise SandboxError("the sandbox ended, or handed over no socket")

    def _end(self) -> None:
        if self._end_once.acquire(blocking=False):
            self._mux.close()
            self.ended.set_result(None)
            threading.Thread(target=self._reap, name="reaper", daemon=True).start()

    def _reap(self) -> None:
        try:
            self._destroy()
        finally:
            self._gone.set()
