"""A sandbox whose supervisor is at the far end of one stream of bytes."""

import collections
import contextlib
import queue
import socket
import threading
import time
from abc import abstractmethod
from typing import Any

from apps.worker.sandboxes.protocol import SandboxError
from apps.worker.sandboxes.supervised import host_thread
from apps.worker.sandboxes.supervised_sandbox import KILL_SECONDS, SupervisedSandbox
from sandgate_sandbox import porter
from sandgate_sandbox.mux import Mux, Receive, Send


class Doorway(socket.socket):
    """It stands for the sandbox's listener: readable while a connection waits, which `accept` then gives."""

    def __init__(self) -> None:
        near, self._bell = socket.socketpair()
        super().__init__(fileno=near.detach())
        self._bell.setblocking(False)
        self._waiting: collections.deque[socket.socket] = collections.deque()
        self._lock = threading.Lock()

    def admit(self, connection: socket.socket) -> None:
        with self._lock:
            try:
                self._bell.send(b".")
                self._waiting.append(connection)
            except OSError:  # closed, or too many are waiting
                connection.close()

    def accept(self) -> tuple[socket.socket, Any]:
        self.recv(1)
        with self._lock:
            return self._waiting.popleft(), ""

    def close(self) -> None:
        with self._lock:
            for each in (self._bell, *self._waiting):
                each.close()
        super().close()


class CarriedSandbox(SupervisedSandbox):
    answer_seconds = 15
    close_seconds: float = KILL_SECONDS

    def _carry(self, receive: Receive, send: Send, start_seconds: float) -> None:
        """Returns once the supervisor is ready."""
        self._doorway = Doorway()
        self.listener: socket.socket = self._doorway
        self._handed: queue.Queue[socket.socket] = queue.Queue(4)
        self._has_channel = False
        self._ending, self._gone = threading.Lock(), threading.Event()
        self._mux = Mux(receive, send, self._take_stream, is_host=True)
        self._mux.start()
        deadline = time.monotonic() + start_seconds
        while not (self._link.settled.wait(0.05) or self._mux.is_closed or time.monotonic() > deadline):
            continue
        if not self._link.is_alive:
            self.close()
            self._doorway.close()
            raise SandboxError(self._complaint())

    def close(self) -> None:
        self._end()
        self._gone.wait(self.close_seconds)
        if self._has_channel:
            self._link.lost.wait(KILL_SECONDS)

    @abstractmethod
    def _destroy(self) -> None:
        """Kills it, and waits for that."""

    @abstractmethod
    def _complaint(self) -> str:
        """Why it didn't start."""

    def _take_stream(self, request: dict[str, Any], stream: socket.socket) -> None:
        if request["for"] == porter.PROXY:
            self._doorway.admit(stream)
        elif request["for"] == porter.CHANNEL and not self._has_channel:
            self._has_channel = True
            host_thread.submit(self._attach(stream))
        elif request["for"] == porter.HANDED and not self._handed.full():
            self._handed.put(stream)
        else:
            stream.close()

    def _take_socket(self) -> socket.socket:
        with contextlib.suppress(queue.Empty):
            return self._handed.get(timeout=self.answer_seconds)
        self.close()  # or one that came late would be taken for the next
        raise SandboxError("the sandbox ended, or handed over no socket")

    def _end(self) -> None:
        if self._ending.acquire(blocking=False):
            self._mux.close()
            self.ended.set_result(None)
            threading.Thread(target=self._reap, name="reaper", daemon=True).start()

    def _reap(self) -> None:
        try:
            self._destroy()
        finally:
            self._gone.set()
