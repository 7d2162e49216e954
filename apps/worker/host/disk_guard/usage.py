"""Measuring how much of the data folder's disk a run takes, and how much of that it has written lately."""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from apps.worker.sandboxes.run_folder import RunFolder
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from sandgate_sandbox.untrusted_files import FOLDER, opened

MAX_DEPTH = 100


@dataclass
class Usage:
    files: int = 0  # folders and links too
    size: int = 0
    weight: int = 0  # like the size, but while inodes are scarce an empty file counts too
    recent_weight: int = 0  # the weight of the files that were written lately
    is_partial: bool = False  # a folder was locked or too deep


class UsageMeter:
    """A file counts as written lately if it changed after `since_ns`. Each weighs at least `inode_bytes`."""

    def __init__(self, since_ns: int, inode_bytes: int) -> None:
        self._since_ns = since_ns
        self._inode_bytes = inode_bytes
        self._device = settings.DATA.runs.stat().st_dev

    def measure_run(self, sandboxes: RunSandboxes, pids: Iterable[int] = ()) -> Usage:
        """Measure the run's own folders, those that it mounts directly, and deleted files that `pids` hold open."""
        folder = RunFolder(sandboxes.run_id)
        roots = (folder.workspace, folder.home, folder.installed, *map(Path, sandboxes.direct_sources))
        return self._measure(roots, pids)

    def measure_rehearsal(self, sandboxes: RunSandboxes) -> Usage:
        return self._measure([RunFolder(sandboxes.run_id).rehearsal], ())

    def _measure(self, roots: Iterable[Path], pids: Iterable[int]) -> Usage:
        usage = Usage()
        in_folders = [self._walk(None, root, MAX_DEPTH, usage) for root in roots]
        held_open = [_deleted_open_files(pid) for pid in pids]
        seen_inodes: set[int] = set()
        for status in itertools.chain(*in_folders, *held_open):
            if status.st_dev == self._device and status.st_ino not in seen_inodes:
                seen_inodes.add(status.st_ino)
                self._count(status, usage)
        return usage

    def _count(self, status: os.stat_result, usage: Usage) -> None:
        size = status.st_blocks * 512
        weight = max(size, self._inode_bytes)
        usage.files += 1
        usage.size += size
        usage.weight += weight
        if status.st_ctime_ns >= self._since_ns:
            usage.recent_weight += weight

    def _walk(self, parent_fd: int | None, name: str | Path, depth_left: int, usage: Usage) -> Iterator[os.stat_result]:
        """Yield the status of all that is at or below `name`. The agent controls it, so no link is followed."""
        try:
            status = os.lstat(name, dir_fd=parent_fd)
            yield status
            if not stat.S_ISDIR(status.st_mode) or status.st_dev != self._device:
                return
            if depth_left == 0:
                usage.is_partial = True
                return
            with opened(name, FOLDER, parent_fd) as folder_fd:
                for child in os.listdir(folder_fd):
                    yield from self._walk(folder_fd, child, depth_left - 1, usage)
        except PermissionError:
            usage.is_partial = True
        except OSError:
            pass  # it was removed or replaced meanwhile


def _deleted_open_files(pid: int) -> Iterator[os.stat_result]:
    with contextlib.suppress(OSError):  # the process has ended
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                status = link.stat()
                if status.st_nlink == 0:
                    yield status
