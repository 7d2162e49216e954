"""What a worker needs from a backend, whichever kind of sandbox it makes."""

import socket
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel, FiniteFloat

from apps.budgets.limits import ContainerSize
from apps.core.host_names import Destination
from apps.environments.config_types import Folder
from apps.environments.toolchain_layouts import ToolchainLayout
from apps.policy.document import SandboxMode
from sandgate_sandbox import command_lines
from sandgate_sandbox.folder_access import FolderAccess
from sandgate_sandbox.tree import Tree

HARNESS = "/opt/harness"  # where a harness's folder is mounted


@dataclass(frozen=True)
class SandboxSpec:
    run_id: str
    mode: SandboxMode
    protected: Sequence[str] = ()  # relative to the workspace
    folders: Sequence[Folder] = ()  # to mount
    toolchains: Sequence[ToolchainLayout] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)  # read-only, outside the workspace
    size: ContainerSize = ContainerSize.MEDIUM
    is_setup: bool = False
    clones_from: Destination | None = None  # a submodule's host, which only the setup step that clones it may reach
    # The sandbox installs system packages, as its own root, and sees none of the run's files.
    is_system: bool = False
    # The sandbox runs one command and ends with it, and shares no home folder with the run's other sandboxes.
    is_sibling: bool = False
    # The sandbox sees the workspace and the home folder through overlays, and changes neither.
    is_rehearsal: bool = False
    # The sandbox runs the agent's own program, whose folder this is, and sees none of the run's files.
    harness: Path | None = None

    @property
    def access(self) -> FolderAccess:
        protected = list(self.protected) if self.mode is SandboxMode.WORKSPACE_WRITE else []
        may_write = self.mode is not SandboxMode.READ_ONLY
        return FolderAccess(may_write, protected, self.is_setup, self.is_sibling, self.is_rehearsal)


def shell(script: str) -> list[str]:
    return [command_lines.SHELL, script]


def patch_command(*, follow_links: bool, is_single_change: bool = False) -> list[str]:
    """Return the command line that applies a patch, or makes a single change to a file."""
    argv = [command_lines.MODULE, "change_file" if is_single_change else "apply_patch"]
    if not follow_links:
        argv.append("--no-links")
    return argv


@dataclass(frozen=True)
class Command:
    argv: list[str]
    cwd: str
    variables: dict[str, str]
    timeout_seconds: int
    full_rate_bytes: int  # past this much, its output is only sampled
    tty: bool = False
    stdin: bytes = b""


class CommandListener(Protocol):
    """These methods are called on the one thread that serves all sandboxes, so they must return at once."""

    def on_output(self, data: bytes, skipped: int) -> None: ...

    def on_exit(self, code: int, timed_out: bool) -> None: ...

    def on_closed(self) -> None:
        """Nothing more will come. Without an exit before it, the sandbox ended first."""


class LiveProcess(BaseModel):
    pid: int  # inside its sandbox
    parent: int
    started: int  # in clock ticks. With the pid, it names one process for good
    handle: int | None  # of the command that it belongs to
    is_frozen: bool
    cpu_seconds: FiniteFloat
    memory_bytes: int
    command: str


class Sandbox(Protocol):
    isolation: str  # what it really is, in a few words
    limits_by: str  # "cgroup", "cgroup without cpu", "rlimit", or "machine" if Sandgate sets none
    protected: list[str]  # the protected paths that existed at its start
    listener: socket.socket  # where its connections to the proxy arrive. Whoever serves it closes it
    ended: Future[None]

    @property
    def is_alive(self) -> bool: ...

    def start(self, command: Command, listener: CommandListener) -> int:
        """Start the command, and return its handle."""

    def start_with_socket(self, command: Command, listener: CommandListener) -> tuple[int, socket.socket]:
        """Return the command's handle, and a socket for its input and output. The listener gets its standard error."""

    def connect(self, port: int) -> socket.socket:
        """Connect to a port on the sandbox's own loopback. Raise OSError if nothing listens there."""

    def write(self, handle: int, data: bytes) -> None: ...

    def signal(self, handle: int, number: int) -> None: ...

    def freeze(self) -> int:
        """Hold still the processes that there are now, and return their number. If that fails, the sandbox ends."""

    def thaw(self) -> None: ...

    def pause(self) -> int:
        """Do as `freeze` does, but independently of it, and stop the commands' time limits too."""

    def unpause(self) -> None: ...

    def processes(self) -> list[LiveProcess]: ...

    def kill(self, process: LiveProcess) -> bool:
        """Kill the process and its descendants. Return False if it had ended."""

    def protects_its_paths(self) -> bool:
        """Return False once a protected path has appeared, or was replaced from outside this sandbox."""

    def has_lost_a_cover(self) -> bool:
        """Return True once the host has replaced a file whose secret was covered, which takes the cover off."""

    def close(self) -> None:
        """Kill everything in the sandbox, and wait until it is gone."""


@dataclass(frozen=True)
class Workspace:
    tree: Tree
    baseline: Path  # a folder on the worker that no sandbox sees


class Backend(Protocol):
    """One kind of sandbox, with a project's options for it."""

    name: str

    def is_away(self, run_id: str) -> bool:
        """Return whether the run's machine is out of reach for now, so that nothing should start."""

    def create_workspace(self, run_id: str, mounted: Sequence[Folder]) -> None: ...

    def placement_of(self, run_id: str) -> int | None:
        """Return the workspace's placement number, 0 if it was marked with none, or None if there is no workspace."""

    def mark_placed(self, run_id: str, placement: int) -> None: ...

    def areas(self, run_id: str) -> dict[str, Tree]:
        """Return the folders that hold the run's own files, by name. No mounted folder is among them."""

    def disk_bytes(self, run_id: str) -> int | None:
        """Return the space that the run's files take, or None if a folder is too deep or locked."""

    def workspace(self, run_id: str, mounted: Sequence[Folder]) -> Workspace: ...

    def start(self, spec: SandboxSpec) -> Sandbox: ...

    def outputs_since(self, run_id: str) -> int:
        """Return a time in nanoseconds, by the clock of the run's machine. An older file was there before the run."""

    def system_mirrors(self) -> list[str]:
        """Return the addresses that system packages come from."""

    def save_system_packages(self, run_id: str) -> None:
        """Save what the live system sandbox has installed, for later sandboxes. This is safe to repeat."""

    def rehearsal_layers(self, run_id: str, mounted: Sequence[Folder]) -> dict[str, Tree]:
        """Return the upper layer of each overlay, by its place in the workspace."""

    def discard_rehearsal(self, run_id: str) -> None: ...

    def kill_all(self, run_id: str) -> int:
        """Kill the run's processes, even an earlier worker's. Return how many are left, or 1 if that is unknown."""

    def set_aside(self, run_id: str) -> None:
        """Free the workspace's name at once, and leave deleting it for later."""

    def remove_workspace(self, run_id: str) -> None: ...
