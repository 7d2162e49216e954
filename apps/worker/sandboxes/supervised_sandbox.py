"""A sandbox that has a supervisor, however the host reaches it."""

import socket
import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future
from typing import TypeVar

from django.conf import settings
from pydantic import TypeAdapter, ValidationError

from apps.worker.host.host_lease import host_lease
from apps.worker.sandboxes.protocol import Command, CommandListener, LiveProcess, SandboxSpec
from apps.worker.sandboxes.supervised import SupervisorLink, host_thread

MAX_FILE_BYTES, REHEARSAL_FILE_BYTES = 8 * 2**30, 256 * 2**20
KILL_SECONDS = 5
COUNT, LISTING = TypeAdapter(int), TypeAdapter(list[LiveProcess])
T = TypeVar("T")


class SupervisedSandbox(ABC):
    answer_seconds: float = 5

    def __init__(self, spec: SandboxSpec, silence_limit: float | None = None) -> None:
        """Without a `silence_limit` of its own, it lives only as long as the host's lease."""
        self._spec = spec
        self.ended: Future[None] = Future()
        self._handing = threading.Lock()
        self._rlimits = {
            "RLIMIT_CORE": 0,
            "RLIMIT_FSIZE": REHEARSAL_FILE_BYTES if spec.is_rehearsal else MAX_FILE_BYTES,
            "RLIMIT_NPROC": settings.SANDBOX_PROCESSES,
        }
        self._link = SupervisorLink(
            heartbeat_seconds=(silence_limit or settings.LEASE_SECONDS) / 8,
            seconds_left=lambda: silence_limit or host_lease.seconds_left,
            single_command=spec.is_sibling or spec.is_rehearsal,
            on_lost=self._end,
        )

    @property
    def is_alive(self) -> bool:
        return self._link.is_alive

    def start(self, command: Command, listener: CommandListener) -> int:
        return self._link.start(command, self._rlimits, listener)

    def start_linked(self, command: Command, listener: CommandListener) -> tuple[int, socket.socket]:
        with self._handing:
            return self._link.start(command, self._rlimits, listener, is_linked=True), self._take_socket()

    def connect(self, port: int) -> socket.socket:
        with self._handing:
            if not self._ask("connect", COUNT, 0, port=port):
                raise ConnectionRefusedError
            return self._take_socket()

    def write(self, handle: int, data: bytes) -> None:
        self._link.send({"op": "input", "id": handle}, data)

    def signal(self, handle: int, number: int) -> None:
        self._link.send({"op": "signal", "id": handle, "signal": number})

    def freeze(self) -> int:
        return self._ask("freeze", COUNT, 0)

    def thaw(self) -> None:
        self._link.send({"op": "thaw"})

    def pause(self) -> int:
        return self._ask("pause", COUNT, 0)

    def unpause(self) -> None:
        self._link.send({"op": "unpause"})

    def processes(self) -> list[LiveProcess]:
        return self._ask("list", LISTING, [])

    def kill(self, process: LiveProcess) -> bool:
        return bool(self._ask("kill", COUNT, 0, pid=process.pid, started=process.started))

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _take_socket(self) -> socket.socket:
        """The next one that the supervisor has handed out."""

    @abstractmethod
    def _end(self) -> None:
        """On the host thread, once the link is lost."""

    async def _attach(self, channel: socket.socket) -> None:
        await host_thread.loop.create_unix_connection(lambda: self._link, sock=channel)

    def _ask(self, to: str, shape: TypeAdapter[T], if_ended: T, **details: int) -> T:
        """A supervisor that gives no proper answer is ended."""
        try:
            return shape.validate_python(self._link.ask(to, **details).result(self.answer_seconds))
        except (TimeoutError, ValidationError):
            self.close()
            return if_ended
