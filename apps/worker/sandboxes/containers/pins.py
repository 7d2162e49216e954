"""An engine mounts paths and not open files, so the host checks afterwards that it mounted the intended ones."""

import contextlib
import os
from collections.abc import Iterable

from apps.worker.sandboxes.protocol import SandboxSpec, UnprotectablePath
from apps.worker.sandboxes.run_folder import RunFolder, worker_tag
from sandgate_sandbox.bubblewrap import Mount
from sandgate_sandbox.mounts import mounts_for, workspace_mounts
from sandgate_sandbox.places import WORKSPACE


class Pins:
    """It holds each source open, so no other file can get the same inode number."""

    def __init__(self, spec: SandboxSpec) -> None:
        self._folder, self._plan = RunFolder(spec.run_id, spec.folders), spec.plan
        with contextlib.ExitStack() as handles:
            self.mounts = [] if spec.is_system else mounts_for(self._folder, self._plan, worker_tag(), handles)
            self._handles = handles.pop_all()
        self._inside = [each for each in self.mounts if each.target.startswith(f"{WORKSPACE}/")]
        self._identities, self._stamps = _identities(self._inside), self._read_stamps()
        self.sources = {each.target: os.readlink(f"/proc/self/fd/{each.source_fd}") for each in self.mounts}

    @property
    def were_untouched(self) -> bool:
        """Putting a link in a source's place, even for a moment, takes a rename, which changes its time."""
        with contextlib.suppress(OSError):
            now = [os.lstat(self.sources[each.target]) for each in self._inside]
            is_same = all(os.path.samestat(a, os.fstat(b.source_fd)) for a, b in zip(now, self._inside, strict=True))
            return is_same and self._read_stamps() == self._stamps
        return False

    @property
    def are_in_place(self) -> bool:
        with contextlib.suppress(OSError, UnprotectablePath), contextlib.ExitStack() as handles:
            return _identities(workspace_mounts(self._folder, self._plan, handles)) <= self._identities
        return False

    def close(self) -> None:
        self._handles.close()

    def _read_stamps(self) -> list[int]:
        return [os.fstat(each.source_fd).st_ctime_ns for each in self._inside]


def _identities(mounts: Iterable[Mount]) -> set[tuple[str, bool, int, int]]:
    statuses = ((each, os.fstat(each.source_fd)) for each in mounts)
    return {(each.target, each.writable, status.st_dev, status.st_ino) for each, status in statuses}
