"""`runs/<id>/` on a host: the only place on a worker where a run's content lies unsealed."""

import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from django.conf import settings

from apps.core.disk import Allowance
from apps.core.paths import relative_path
from apps.environments.shapes import Folder
from sandgate_sandbox.layout import Graft, Layout
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.tree import Tree
from sandgate_sandbox.untrusted_files import disk_bytes, remove_tree

ENTRY_BYTES = 4096  # what even an empty file or folder is taken to need


@functools.cache
def worker_tag() -> str:
    """Two workers on one machine can each have had the same run."""
    return settings.DATA.secret("host-id")[:8]


def this_host_id() -> str:
    return "host_" + settings.DATA.secret("host-id")[:16]


class CheckedTree(LocalTree):
    """A tree whose writes raise DiskFull before they reach the disk's reserve."""

    @functools.cached_property
    def _allowance(self) -> Allowance:
        return Allowance()

    def make_folder(self, path: str) -> None:
        self._allowance.spend(ENTRY_BYTES)
        super().make_folder(path)

    def link(self, path: str, target: str) -> None:
        self._allowance.spend(ENTRY_BYTES)
        super().link(path, target)

    def write(self, path: str, chunks: Iterable[bytes], *, is_executable: bool = False) -> None:
        self._allowance.spend(ENTRY_BYTES)
        super().write(path, self._allowance.checked(chunks), is_executable=is_executable)


class RunFolder(Layout):
    def __init__(self, run_id: str, mounted: Sequence[Folder] = ()) -> None:
        grafts = {relative_path(each.path): Graft(Path(each.source), each.mode == "direct") for each in mounted}
        super().__init__(settings.DATA.runs.resolve() / run_id, grafts)
        self.baseline = self.path / "baseline"
        self.system = self.path / "system"  # what its system packages added to an image
        self.shipped = self.path / "shipped"  # Sandgate's own files, for a container to mount

    @property
    def tree(self) -> LocalTree:
        return CheckedTree(self.workspace, self.user, {name: each.source for name, each in self.grafts.items()})

    @property
    def areas(self) -> dict[str, Tree]:
        theirs = {"workspace": self.workspace, "home": self.home, "env": self.installed}
        ours = {"baseline": self.baseline, "system": self.system}
        return {
            **{name: CheckedTree(path, self.user) for name, path in theirs.items()},
            **{name: CheckedTree(path) for name, path in ours.items() if path.exists()},
        }

    @property
    def placement(self) -> int | None:
        try:
            return int((self.path / "placement").read_text())
        except (FileNotFoundError, ValueError):
            return 0 if self.workspace.exists() else None

    @property
    def backend(self) -> tuple[str, dict[str, Any]] | None:
        """Its name and options, which are needed to clean up even after the run is erased."""
        try:
            name, options = json.loads((self.path / "backend").read_text())
        except (FileNotFoundError, ValueError):
            return None
        return name, options

    def mark_placed(self, placement: int) -> None:
        (self.path / "placement").write_text(str(placement))

    def disk_bytes(self) -> int:
        return sum(disk_bytes(folder) for folder in (self.workspace, self.home, self.installed, self.system))

    def create(self, backend: str, options: dict[str, Any]) -> None:
        self.remove()
        self.path.mkdir(mode=0o700)
        (self.path / "backend").write_text(json.dumps([backend, options]))
        self.baseline.mkdir(mode=0o700)

    def remove(self) -> None:
        self.placeholders.remove()
        (self.path / "placement").unlink(missing_ok=True)
        remove_tree(self.path)
