"""A sandbox on a station's machine."""

import contextlib
import secrets
import socket
import time
from dataclasses import asdict
from typing import TypeVar

from django.conf import settings
from pydantic import TypeAdapter, ValidationError

from apps.worker.sandboxes.carried_sandbox import CarriedSandbox
from apps.worker.sandboxes.protocol import Away, LiveProcess, SandboxError, SandboxSpec, UnprotectablePath
from apps.worker.sandboxes.remote.link import ANSWER_SECONDS, AWAY, StationLink
from apps.worker.sandboxes.supervised_sandbox import KILL_SECONDS, LISTING
from sandgate_sandbox.mux import PIECE_BYTES

PATHS, FLAG = TypeAdapter(list[str]), TypeAdapter(bool)
T = TypeVar("T")


class StationSandbox(CarriedSandbox):
    limits_by = "machine"
    answer_seconds = ANSWER_SECONDS

    def __init__(self, spec: SandboxSpec, station: StationLink, isolation: str) -> None:
        super().__init__(spec, settings.REMOTE_SECONDS)
        self.isolation, self._station, self._key = isolation, station, secrets.token_hex(8)
        files = {path: content.decode() for path, content in spec.files.items()}
        self._stream = station.open({"op": "sandbox", "key": self._key, "plan": asdict(spec.plan), "files": files})
        try:
            self.protected = [path for path in station.reply(self._stream, PATHS) if path in spec.protected]
        except BaseException:
            self._stream.close()
            raise
        self._stream.settimeout(None)
        self._carry(lambda: self._stream.recv(PIECE_BYTES), self._stream.sendall, ANSWER_SECONDS)

    def processes(self) -> list[LiveProcess]:
        """Unlike a freeze, a list that comes late does no harm, so a link that drops meanwhile ends nothing."""
        with contextlib.suppress(TimeoutError, ValidationError):
            if self._station.is_present:
                return LISTING.validate_python(self._link.ask("list").result(KILL_SECONDS))
        return []

    def protects_its_paths(self) -> bool:
        """Raises Away if its machine doesn't say, which is no reason to end it."""
        try:
            return not self._spec.plan.protected or self._station.ask(FLAG, op="protects", key=self._key)
        except UnprotectablePath:
            return False
        except SandboxError:
            raise Away(AWAY) from None

    def _ask(self, to: str, shape: TypeAdapter[T], if_ended: T, **details: int) -> T:
        self._station.require_present()
        return super()._ask(to, shape, if_ended, **details)

    def _destroy(self) -> None:
        """The station closes the stream once the sandbox has ended."""
        with self._stream, contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_WR)
            self._stream.settimeout(KILL_SECONDS if self._station.is_present else 0)
            deadline = time.monotonic() + KILL_SECONDS
            while self._stream.recv(PIECE_BYTES) and time.monotonic() < deadline:
                continue

    def _complaint(self) -> str:
        return "the sandbox on its machine did not start"
