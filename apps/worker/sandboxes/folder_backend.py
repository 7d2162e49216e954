"""What all backends share: each run has a folder on its worker, and by default its files are there."""

import contextlib
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from django.conf import settings

from apps.core.ids import new_id
from apps.environments.config_types import Folder
from apps.worker.sandboxes.protocol import Sandbox, SandboxSpec, Workspace
from apps.worker.sandboxes.run_folder import RunFolder
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.tree import Tree
from sandgate_sandbox.untrusted_files import Unmeasurable, remove_tree


class FolderBackend(ABC):
    """The base of every backend. `protocol.Backend` says what its methods do."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name = name
        self.options = options

    @abstractmethod
    def check_available(self) -> str:
        """Describe the sandboxes that this worker would make with the backend. Raise SandboxError if it can't."""

    @abstractmethod
    def start(self, spec: SandboxSpec) -> Sandbox: ...

    @abstractmethod
    def kill_all(self, run_id: str) -> int: ...

    def is_away(self, run_id: str) -> bool:
        return False

    def create_workspace(self, run_id: str, mounted: Sequence[Folder]) -> None:
        with as_sandbox_error():
            python = self._python()
            folder = RunFolder(run_id, mounted)
            folder.create(self.name, self.options)
            folder.make(python)

    def placement_of(self, run_id: str) -> int | None:
        return RunFolder(run_id).placement

    def mark_placed(self, run_id: str, placement: int) -> None:
        with as_sandbox_error():
            RunFolder(run_id).mark_placed(placement)

    def areas(self, run_id: str) -> dict[str, Tree]:
        with as_sandbox_error():
            return RunFolder(run_id).areas

    def disk_bytes(self, run_id: str) -> int | None:
        with contextlib.suppress(Unmeasurable):
            return RunFolder(run_id).disk_bytes()
        return None

    def workspace(self, run_id: str, mounted: Sequence[Folder]) -> Workspace:
        folder = RunFolder(run_id, mounted)
        with as_sandbox_error():
            return Workspace(folder.tree, folder.baseline)

    def outputs_since(self, run_id: str) -> int:
        return 0

    def system_mirrors(self) -> list[str]:
        return []

    def save_system_packages(self, run_id: str) -> None:
        raise SandboxError(f"the backend {self.name} can't install system packages")

    def rehearsal_layers(self, run_id: str, mounted: Sequence[Folder]) -> dict[str, Tree]:
        return RunFolder(run_id, mounted).upper_layers

    def discard_rehearsal(self, run_id: str) -> None:
        with as_sandbox_error():
            remove_tree(RunFolder(run_id).rehearsal)

    def release_leftovers(self, run_id: str) -> None:
        """Free whatever a crashed worker still held for the run's sandboxes. A worker calls this when it starts."""
        RunFolder(run_id).stubs.remove()

    def set_aside(self, run_id: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            RunFolder(run_id).path.rename(settings.DATA.runs / new_id("aside"))

    def remove_workspace(self, run_id: str) -> None:
        with as_sandbox_error():
            RunFolder(run_id).remove()

    def _python(self) -> str:
        """Return Python's path inside this backend's sandboxes."""
        return shutil.which("python3", path="/usr/local/bin:/usr/bin") or "/usr/bin/python3"


@contextlib.contextmanager
def as_sandbox_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SandboxError(str(error)) from error
