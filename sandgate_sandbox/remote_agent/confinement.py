"""How a remote agent confines one run's commands, and where it keeps the run's files."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path

from sandgate_sandbox.folder_access import FolderAccess
from sandgate_sandbox.socket_forwarder import SocketForwarder
from sandgate_sandbox.tree import Tree

# It is called once the sandbox is up, with its protected paths and a check that they still are protected.
# It tells the worker, and returns the forwarder for the sandbox's sockets.
OnReady = Callable[[list[str], Callable[[], bool]], SocketForwarder]

# Where each area but the workspace is, in the run's folder
AREA_FOLDERS = {"home": "home", "env": "env", "rehearsal": "rehearsal/0/upper"}


class Confinement(ABC):
    name: str  # of the backend that a remote agent with this confinement is

    def __init__(self, folder: Path, project: Path | None) -> None:
        """`folder` is the run's own. A `project` is someone's folder that serves as the workspace."""
        self.folder = folder
        self.project = project
        self.workspace = project or folder / "workspace"

    @abstractmethod
    def prepare(self) -> None:
        """Make the run's folders, unless they are there."""

    @abstractmethod
    def tree(self, area: str) -> Tree: ...

    @abstractmethod
    def run(self, access: FolderAccess, files: Mapping[str, bytes], silence_limit: float, on_ready: OnReady) -> None:
        """Start a sandbox, and return once it has ended."""

    @abstractmethod
    def kill_all(self) -> int:
        """Kill the run's processes, even those that an earlier remote agent left. Return how many remain."""

    @abstractmethod
    def remove(self, folder: Path) -> None: ...

    def path_of(self, area: str) -> Path:
        return self.folder / AREA_FOLDERS[area] if area in AREA_FOLDERS else self.workspace

    def erase(self) -> bool:
        """Remove the run's own folder, but never the project. Return whether the folder is gone."""
        if self.kill_all():
            return False
        self.remove(self.folder)
        return not self.folder.exists()
