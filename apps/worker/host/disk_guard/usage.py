"""Measuring how much of the data folder's disk a run takes, and how much of that it has written lately."""

import contextlib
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
    changed: int = 0  # the weight of the files that were written lately
    is_partial: bool = False  # a folder was locked or too deep


class Meter:
    """Counts the files that changed after `since_ns`. Each weighs at least `inode_bytes`."""

    def __init__(self, since_ns: int, inode_bytes: int) -> None:
        self._since_ns = since_ns
        self._inode_bytes = inode_bytes
        self._device = settings.DATA.runs.stat().st_dev

    def of_run(self, sandboxes: RunSandboxes, pids: Iterable[int] = ()) -> Usage:
        """This includes the folders that the run mounts directly, and deleted files that `pids` hold open."""
        folder = RunFolder(sandboxes.run_id)
        roots = (folder.workspace, folder.home, folder.installed, *map(Path, sandboxes.direct_sources))
        return self._measure(roots, pids)

    def of_rehearsal(self, sandboxes: RunSandboxes) -> Usage:
        return self._measure([RunFolder(sandboxes.run_id).rehearsal], ())

    def _measure(self, roots: Iterable[Path], pids: Iterable[int]) -> Usage:
        usage = Usage()
        seen: set[int] = set()
        sources = [self._walk(None, root, MAX_DEPTH, usage) for root in roots]
        sources += map(_deleted_files, pids)
        for status in (status for source in sources for status in source):
            if status.st_dev == self._device and status.st_ino not in seen:
                seen.add(status.st_ino)
                size = status.st_blocks * 512
                weight = max(size, self._inode_bytes)
                usage.files += 1
                usage.size += size
                usage.weight += weight
                if status.st_ctime_ns >= self._since_ns:
                    usage.changed += weight
        return usage

    def _walk(self, parent: int | None, name: str | Path, depth: int, usage: Usage) -> Iterator[os.stat_result]:
        """The agent controls these folders, so no link is followed."""
        try:
            yield (status := os.lstat(name, dir_fd=parent))
            if not stat.S_ISDIR(status.st_mode) or status.st_dev != self._device:
                return
            if not depth:
                usage.is_partial = True
                return
            with opened(name, FOLDER, parent) as folder:
                for child in os.listdir(folder):
                    yield from self._walk(folder, child, depth - 1, usage)
        except PermissionError:
            usage.is_partial = True
        except OSError:
            pass  # it was removed or replaced meanwhile


def _deleted_files(pid: int) -> Iterator[os.stat_result]:
    with contextlib.suppress(OSError):  # the process has ended
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if not (status := link.stat()).st_nlink:
                    yield status
