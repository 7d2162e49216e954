"""One running container. Its supervisor speaks through the engine's attachment to its standard streams."""

import contextlib
import socket
import struct
from dataclasses import replace

from apps.core.text import decode
from apps.worker.sandboxes.carried_sandbox import CarriedSandbox
from apps.worker.sandboxes.containers import engine
from apps.worker.sandboxes.containers.configuration import OWN_BUNDLE, create_container
from apps.worker.sandboxes.containers.pins import Pins
from apps.worker.sandboxes.protocol import Command, CommandListener, SandboxError, SandboxSpec
from sandgate_sandbox.mounts import protected_among
from sandgate_sandbox.places import BUNDLE

START_SECONDS = 60
PIECE = struct.Struct("!B3xI")  # which stream, and how many bytes
STANDARD_ERROR = 2


class Container(CarriedSandbox):
    close_seconds = 15

    def __init__(self, spec: SandboxSpec, image: engine.Image, image_id: str, runtime: str, pins: Pins) -> None:
        super().__init__(spec)
        facts = engine.facts()
        self.isolation = f"A {facts['Product']} container{f' on {runtime}' * bool(runtime)}, seccomp"
        self.limits_by = "cgroup" if facts.get("CpuCfsQuota") else "cgroup without cpu"
        if not facts.get("MemoryLimit"):
            self.limits_by, self._rlimits["RLIMIT_DATA"] = "rlimit", spec.size.memory_bytes
        else:
            del self._rlimits["RLIMIT_NPROC"]  # without a user namespace, it counts the user's processes everywhere
        self.protected = protected_among(pins.mounts)
        self._image, self._pins, self._errors = image, pins, b""
        self.id = create_container(spec, image, image_id, runtime, pins)
        try:
            with engine.asking() as api:
                self._attachment = api.attach_socket(self.id, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
                self._socket: socket.socket = self._attachment._sock
                self._socket.settimeout(None)
                api.start(self.id)
        except SandboxError:
            remove_container(self.id)
            raise
        self._reader = self._socket.makefile("rb")
        self._carry(self._receive, self._socket.sendall, START_SECONDS)

    def start(self, command: Command, listener: CommandListener) -> int:
        return super().start(self._with_the_images_variables(command), listener)

    def start_linked(self, command: Command, listener: CommandListener) -> tuple[int, socket.socket]:
        return super().start_linked(self._with_the_images_variables(command), listener)

    def protects_its_paths(self) -> bool:
        return self._pins.are_in_place

    def _with_the_images_variables(self, command: Command) -> Command:
        """Its own folders come before the system's on the PATH, and after the run's."""
        variables = {name: OWN_BUNDLE if value == BUNDLE else value for name, value in command.variables.items()}
        ours, found, system = variables.get("PATH", "").partition("/usr/local/bin")
        path = f"{ours}{self._image.variables.get('PATH', '/usr/bin')}:{found}{system}".rstrip(":")
        return replace(command, variables={**self._image.variables, **variables, "PATH": path})

    def _receive(self) -> bytes:
        while len(header := self._reader.read(PIECE.size)) == PIECE.size:
            stream, size = PIECE.unpack(header)
            data = self._reader.read(size)
            if stream == STANDARD_ERROR:
                self._errors = (self._errors + data)[-500:]
            elif data:
                return data
        return b""

    def _destroy(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        remove_container(self.id)
        for each in (self._reader, self._attachment, self._socket, self._pins):
            each.close()

    def _complaint(self) -> str:
        return f"the container did not start: {decode(self._errors).strip() or 'it gave no reason'}"


def remove_container(container_id: str) -> None:
    """It may be removing itself. `kill_all` is what checks that none is left."""
    with contextlib.suppress(SandboxError), engine.asking() as api:
        api.remove_container(container_id, force=True, v=True)
    with contextlib.suppress(SandboxError), engine.asking() as api:
        api.wait(container_id, timeout=10, condition="removed")
