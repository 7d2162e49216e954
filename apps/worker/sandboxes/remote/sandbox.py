"""A sandbox on a remote agent's machine."""

import contextlib
import secrets
import socket
import time
from dataclasses import asdict
from typing import TypeVar

from django.conf import settings
from pydantic import TypeAdapter, ValidationError

from apps.worker.sandboxes.protocol import LiveProcess, SandboxSpec
from apps.worker.sandboxes.remote.client import ANSWER_SECONDS, AWAY, RemoteAgentClient
from apps.worker.sandboxes.stream_sandbox import StreamSandbox
from apps.worker.sandboxes.supervised_sandbox import KILL_SECONDS, LISTING
from sandgate_sandbox.errors import ExecutorAway, SandboxError, UnprotectablePath
from sandgate_sandbox.mux import PIECE_BYTES

PATHS = TypeAdapter(list[str])
FLAG = TypeAdapter(bool)
T = TypeVar("T")


class RemoteSandbox(StreamSandbox):
    limits_by = "machine"
    answer_seconds = ANSWER_SECONDS

    def __init__(self, spec: SandboxSpec, client: RemoteAgentClient, isolation: str) -> None:
        super().__init__(spec, settings.REMOTE_SECONDS)
        self.isolation = isolation
        self._client = client
        self._key = secrets.token_hex(8)  # it names this sandbox to the remote agent
        files = {path: content.decode() for path, content in spec.files.items()}
        self._stream = client.open({"op": "sandbox", "key": self._key, "plan": asdict(spec.access), "files": files})
        try:
            reported = client.read_reply(self._stream, PATHS)
            self.protected = [path for path in reported if path in spec.protected]
        except BaseException:
            self._stream.close()
            raise
        self._stream.settimeout(None)
        self._connect(lambda: self._stream.recv(PIECE_BYTES), self._stream.sendall, ANSWER_SECONDS)

    def processes(self) -> list[LiveProcess]:
        """Unlike a freeze, a list that comes late does no harm, so a connection that drops meanwhile ends nothing."""
        with contextlib.suppress(TimeoutError, ValidationError):
            if self._client.is_connected:
                return LISTING.validate_python(self._supervisor.ask("list").result(KILL_SECONDS))
        return []

    def protects_its_paths(self) -> bool:
        """Raise ExecutorAway if the remote agent doesn't answer, which is no reason to end the sandbox."""
        if not self._spec.access.protected:
            return True
        try:
            return self._client.ask(FLAG, op="protects", key=self._key)
        except UnprotectablePath:
            return False
        except SandboxError:
            raise ExecutorAway(AWAY) from None

    def _ask(self, to: str, shape: TypeAdapter[T], if_ended: T, **details: int) -> T:
        self._client.require_connected()
        return super()._ask(to, shape, if_ended, **details)

    def _destroy(self) -> None:
        """The remote agent closes the stream once the sandbox has ended."""
        with self._stream, contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_WR)
            self._stream.settimeout(KILL_SECONDS if self._client.is_connected else 0)
            deadline = time.monotonic() + KILL_SECONDS
            while self._stream.recv(PIECE_BYTES) and time.monotonic() < deadline:
                continue

    def _start_failure(self) -> str:
        return "the sandbox on its machine did not start"
