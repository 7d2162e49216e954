"""How a station keeps commands in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path

from sandgate_sandbox.plan import Plan
from sandgate_sandbox.porter import Porter
from sandgate_sandbox.tree import Tree

# Called once the sandbox is up, with its protected paths and a check that they still are. It connects the host.
Announce = Callable[[list[str], Callable[[], bool]], Porter]


class Confinement(ABC):
    name: str  # of the backend that it makes this station

    def __init__(self, folder: Path, project: Path | None) -> None:
        """`folder` is the run's own. A `project` is someone's folder that serves as the workspace."""
        self.folder, self.project = folder, project
        self.workspace = project or folder / "workspace"

    @abstractmethod
    def prepare(self) -> None:
        """Makes the folders, unless they are there."""

    @abstractmethod
    def tree(self, area: str) -> Tree: ...

    @abstractmethod
    def run(self, plan: Plan, files: Mapping[str, bytes], silence_limit: float, announce: Announce) -> None:
        """Returns once the sandbox has ended."""

    @abstractmethod
    def kill_all(self) -> int:
        """Also what an earlier station left. Returns how many processes remain."""

    @abstractmethod
    def remove(self, folder: Path) -> None: ...

    def path_of(self, area: str) -> Path:
        own = {"home": "home", "env": "env", "rehearsal": "rehearsal/0/upper"}
        return self.folder / own[area] if area in own else self.workspace

    def erase(self) -> bool:
        """All but the project. Returns whether it is gone."""
        if self.kill_all():
            return False
        self.remove(self.folder)
        return not self.folder.exists()
