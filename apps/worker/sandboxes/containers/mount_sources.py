"""The sources of a container's mounts.

An engine mounts paths and not open files, so the agent could swap a link in while the container starts. The worker
therefore checks afterwards that the engine mounted the intended files.
"""

import contextlib
import os
from collections.abc import Iterable

from apps.worker.sandboxes.protocol import SandboxSpec
from apps.worker.sandboxes.run_folder import RunFolder, worker_tag
from sandgate_sandbox.bubblewrap import Mount
from sandgate_sandbox.errors import UnprotectablePath
from sandgate_sandbox.mounts import mounts_for, workspace_mounts
from sandgate_sandbox.places import WORKSPACE


class MountSources:
    """Each source is held open, so that no other file can get the same inode number."""

    def __init__(self, spec: SandboxSpec) -> None:
        self._folder = RunFolder(spec.run_id, spec.folders)
        self._access = spec.access
        with contextlib.ExitStack() as handles:
            self.mounts = [] if spec.is_system else mounts_for(self._folder, self._access, worker_tag(), handles)
            self._handles = handles.pop_all()
        self._in_workspace = [mount for mount in self.mounts if mount.target.startswith(f"{WORKSPACE}/")]
        self._identities = _identities(self._in_workspace)
        self._change_times = self._read_change_times()
        self.paths = {mount.target: os.readlink(f"/proc/self/fd/{mount.source_fd}") for mount in self.mounts}

    @property
    def were_untouched(self) -> bool:
        """Putting a link in a source's place, even for a moment, takes a rename, which changes the source's ctime."""
        with contextlib.suppress(OSError):
            are_same_files = all(self._is_at_its_path(mount) for mount in self._in_workspace)
            return are_same_files and self._read_change_times() == self._change_times
        return False

    @property
    def are_in_place(self) -> bool:
        """Whether these sources still cover every mount that the workspace needs now."""
        with contextlib.suppress(OSError, UnprotectablePath), contextlib.ExitStack() as handles:
            needed = workspace_mounts(self._folder, self._access, handles)
            return _identities(needed) <= self._identities
        return False

    def close(self) -> None:
        self._handles.close()

    def _is_at_its_path(self, mount: Mount) -> bool:
        return os.path.samestat(os.lstat(self.paths[mount.target]), os.fstat(mount.source_fd))

    def _read_change_times(self) -> list[int]:
        return [os.fstat(mount.source_fd).st_ctime_ns for mount in self._in_workspace]


def _identities(mounts: Iterable[Mount]) -> set[tuple[str, bool, int, int]]:
    identities = set()
    for mount in mounts:
        status = os.fstat(mount.source_fd)
        identities.add((mount.target, mount.writable, status.st_dev, status.st_ino))
    return identities
