"""One running container. Its supervisor speaks through the engine's attachment to its standard streams."""

import contextlib
import socket
import struct
from dataclasses import replace

from apps.core.text import decode
from apps.worker.sandboxes.containers import engine
from apps.worker.sandboxes.containers.configuration import OWN_BUNDLE, create_container
from apps.worker.sandboxes.containers.mount_sources import MountSources
from apps.worker.sandboxes.protocol import Command, CommandListener, SandboxSpec
from apps.worker.sandboxes.stream_sandbox import StreamSandbox
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.mounts import protected_among
from sandgate_sandbox.places import CA_BUNDLE

START_SECONDS = 60
PIECE_HEADER = struct.Struct(
    "!B3xI"
)  # the engine puts this before each piece of output: which stream, and how many bytes
STANDARD_ERROR = 2


class Container(StreamSandbox):
    close_seconds = 15

    def __init__(
        self, spec: SandboxSpec, image: engine.Image, image_id: str, runtime: str, sources: MountSources
    ) -> None:
        super().__init__(spec)
        facts = engine.facts()
        on_runtime = f" on {runtime}" if runtime else ""
        self.isolation = f"A {facts['Product']} container{on_runtime}, seccomp"
        if facts.get("MemoryLimit"):
            self.limits_by = "cgroup" if facts.get("CpuCfsQuota") else "cgroup without cpu"
            del self._rlimits["RLIMIT_NPROC"]  # without a user namespace, it counts the user's processes everywhere
        else:
            self.limits_by = "rlimit"
            self._rlimits["RLIMIT_DATA"] = spec.size.memory_bytes
        self.protected = protected_among(sources.mounts)
        self._image = image
        self._sources = sources
        self._errors = b""  # the end of the supervisor's standard error
        self.id = create_container(spec, image, image_id, runtime, sources)
        try:
            with engine.api() as api:
                self._attachment = api.attach_socket(self.id, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
                self._socket: socket.socket = self._attachment._sock
                self._socket.settimeout(None)
                api.start(self.id)
        except SandboxError:
            remove_container(self.id)
            raise
        self._reader = self._socket.makefile("rb")
        self._connect(self._receive, self._socket.sendall, START_SECONDS)

    def start(self, command: Command, listener: CommandListener) -> int:
        return super().start(self._with_image_variables(command), listener)

    def start_with_socket(self, command: Command, listener: CommandListener) -> tuple[int, socket.socket]:
        return super().start_with_socket(self._with_image_variables(command), listener)

    def protects_its_paths(self) -> bool:
        return self._sources.are_in_place

    def _with_image_variables(self, command: Command) -> Command:
        """Add the image's variables. On the PATH, its folders come after the run's and before the system's."""
        variables = {name: OWN_BUNDLE if value == CA_BUNDLE else value for name, value in command.variables.items()}
        run_folders, first_system_folder, rest = variables.get("PATH", "").partition("/usr/local/bin")
        image_folders = self._image.variables.get("PATH", "/usr/bin")
        path = f"{run_folders}{image_folders}:{first_system_folder}{rest}".rstrip(":")
        return replace(command, variables={**self._image.variables, **variables, "PATH": path})

    def _receive(self) -> bytes:
        """Return the next piece of standard output, or no bytes at its end."""
        while True:
            header = self._reader.read(PIECE_HEADER.size)
            if len(header) < PIECE_HEADER.size:
                return b""
            stream, size = PIECE_HEADER.unpack(header)
            data = self._reader.read(size)
            if stream == STANDARD_ERROR:
                self._errors = (self._errors + data)[-500:]
            elif data:
                return data

    def _destroy(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        remove_container(self.id)
        for each in (self._reader, self._attachment, self._socket, self._sources):
            each.close()

    def _start_failure(self) -> str:
        return f"the container did not start: {decode(self._errors).strip() or 'it gave no reason'}"


def remove_container(container_id: str) -> None:
    """Errors are ignored, since the container may be removing itself. `kill_all` checks that none is left."""
    with contextlib.suppress(SandboxError), engine.api() as api:
        api.remove_container(container_id, force=True, v=True)
    with contextlib.suppress(SandboxError), engine.api() as api:
        api.wait(container_id, timeout=10, condition="removed")
