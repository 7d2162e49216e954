"""A run's folder, `runs/<id>/`: the only place on a worker where a run's content lies unsealed."""

import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from django.conf import settings

from apps.core.disk import WriteBudget
from apps.core.paths import relative_path
from apps.environments.config_types import Folder
from sandgate_sandbox.layout import HostFolder, Layout
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.tree import Tree
from sandgate_sandbox.untrusted_files import disk_bytes, remove_tree

ENTRY_BYTES = 4096  # what even an empty file or folder is taken to need


@functools.cache
def worker_tag() -> str:
    """Return what marks a sandbox as this worker's, since two workers on one machine can each have had the same run."""
    return settings.DATA.secret("host-id")[:8]


def this_host_id() -> str:
    return "host_" + settings.DATA.secret("host-id")[:16]


class DiskCheckedTree(LocalTree):
    """A tree whose writes raise DiskFull before they reach the disk's reserve."""

    @functools.cached_property
    def _allowance(self) -> WriteBudget:
        return WriteBudget()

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
        host_folders = {}
        for folder in mounted:
            host_folders[relative_path(folder.path)] = HostFolder(
                Path(folder.source), is_writable=folder.mode == "direct"
            )
        super().__init__(settings.DATA.runs.resolve() / run_id, host_folders)
        self.baseline = self.path / "baseline"
        self.system = self.path / "system"  # what its system packages added to an image
        self.provided = self.path / "shipped"  # Sandgate's own files, for a container to mount

    @property
    def tree(self) -> LocalTree:
        return DiskCheckedTree(self.workspace, self.user, self.host_sources, self.git_sources)

    @property
    def areas(self) -> dict[str, Tree]:
        user = self.user
        areas: dict[str, Tree] = {
            "workspace": DiskCheckedTree(self.workspace, user),
            "home": DiskCheckedTree(self.home, user),
            "env": DiskCheckedTree(self.installed, user),
        }
        # These two are the server's own, and no sandbox sees them.
        if self.baseline.exists():
            areas["baseline"] = DiskCheckedTree(self.baseline)
        if self.system.exists():
            areas["system"] = DiskCheckedTree(self.system)
        return areas

    @property
    def placement(self) -> int | None:
        try:
            return int((self.path / "placement").read_text())
        except (FileNotFoundError, ValueError):
            return 0 if self.workspace.exists() else None

    @property
    def backend(self) -> tuple[str, dict[str, Any]] | None:
        """The backend's name and options, which are needed to clean up even after the run is erased."""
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
        self.stubs.remove()
        (self.path / "placement").unlink(missing_ok=True)
        remove_tree(self.path)
