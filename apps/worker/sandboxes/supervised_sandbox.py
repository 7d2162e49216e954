"""A sandbox that has a supervisor, however the worker reaches it."""

import socket
import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future
from typing import TypeVar

from django.conf import settings
from pydantic import TypeAdapter, ValidationError

from apps.worker.host.host_lease import host_lease
from apps.worker.sandboxes.protocol import Command, CommandListener, LiveProcess, SandboxSpec
from apps.worker.sandboxes.supervisor_connection import SupervisorConnection, sandbox_thread

MAX_FILE_BYTES = 8 * 2**30
REHEARSAL_FILE_BYTES = 256 * 2**20
KILL_SECONDS = 5
COUNT = TypeAdapter(int)
LISTING = TypeAdapter(list[LiveProcess])
T = TypeVar("T")


class SupervisedSandbox(ABC):
    """The base of every sandbox. `protocol.Sandbox` says what its public methods do."""

    answer_seconds: float = 5

    def __init__(self, spec: SandboxSpec, silence_limit: float | None = None) -> None:
        """Without a `silence_limit` of its own, the sandbox lives only as long as the worker's lease."""
        self._spec = spec
        self.ended: Future[None] = Future()
        self._handout_lock = threading.Lock()  # sockets arrive unnamed, so only one is asked for at a time
        self._rlimits = {
            "RLIMIT_CORE": 0,
            "RLIMIT_FSIZE": REHEARSAL_FILE_BYTES if spec.is_rehearsal else MAX_FILE_BYTES,
            "RLIMIT_NPROC": settings.SANDBOX_PROCESSES,
        }
        self._supervisor = SupervisorConnection(
            heartbeat_seconds=(silence_limit or settings.LEASE_SECONDS) / 8,
            seconds_left=lambda: silence_limit or host_lease.seconds_left,
            single_command=spec.is_sibling or spec.is_rehearsal,
            on_lost=self._end,
        )

    @property
    def is_alive(self) -> bool:
        return self._supervisor.is_alive

    def start(self, command: Command, listener: CommandListener) -> int:
        return self._supervisor.start(command, self._rlimits, listener)

    def start_with_socket(self, command: Command, listener: CommandListener) -> tuple[int, socket.socket]:
        with self._handout_lock:
            handle = self._supervisor.start(command, self._rlimits, listener, is_linked=True)
            return handle, self._take_socket()

    def connect(self, port: int) -> socket.socket:
        with self._handout_lock:
            if not self._ask("connect", COUNT, 0, port=port):
                raise ConnectionRefusedError
            return self._take_socket()

    def write(self, handle: int, data: bytes) -> None:
        self._supervisor.send({"op": "input", "id": handle}, data)

    def signal(self, handle: int, number: int) -> None:
        self._supervisor.send({"op": "signal", "id": handle, "signal": number})

    def freeze(self) -> int:
        return self._ask("freeze", COUNT, 0)

    def thaw(self) -> None:
        self._supervisor.send({"op": "thaw"})

    def pause(self) -> int:
        return self._ask("pause", COUNT, 0)

    def unpause(self) -> None:
        self._supervisor.send({"op": "unpause"})

    def has_lost_a_cover(self) -> bool:
        return False  # Only a bubblewrap on this machine has any.

    def processes(self) -> list[LiveProcess]:
        return self._ask("list", LISTING, [])

    def kill(self, process: LiveProcess) -> bool:
        return bool(self._ask("kill", COUNT, 0, pid=process.pid, started=process.started))

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _take_socket(self) -> socket.socket:
        """Return the next socket that the supervisor has handed out."""

    @abstractmethod
    def _end(self) -> None:
        """End the sandbox without waiting. The sandbox thread calls this once the channel is lost."""

    async def _attach(self, channel: socket.socket) -> None:
        await sandbox_thread.loop.create_unix_connection(lambda: self._supervisor, sock=channel)

    def _ask(self, to: str, shape: TypeAdapter[T], if_ended: T, **details: int) -> T:
        """Return the supervisor's answer. If it gives no proper one, end the sandbox and return `if_ended`."""
        try:
            answer = self._supervisor.ask(to, **details).result(self.answer_seconds)
            return shape.validate_python(answer)
        except (TimeoutError, ValidationError):
            self.close()
            return if_ended
