"""Reading and removing folders that an agent controls, without ever following one of its links."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

HANDLE = getattr(os, "O_PATH", os.O_RDONLY)  # macOS has no O_PATH
NO_LINKS = os.O_NOFOLLOW | os.O_CLOEXEC
FOLDER = os.O_RDONLY | os.O_DIRECTORY | NO_LINKS


@contextlib.contextmanager
def opened(name: str | Path, flags: int, parent: int | None = None) -> Iterator[int]:
    fd = os.open(name, flags | NO_LINKS, 0o600, dir_fd=parent)
    try:
        yield fd
    finally:
        os.close(fd)


def remove_tree(path: Path) -> None:
    """Remove a folder in which nothing runs any more. Subfolders move to the top first, so no depth is too great."""
    if not path.exists():
        return
    with opened(path, FOLDER) as top:
        while names := os.listdir(top):
            for name in names:
                if not _unlink_unless_folder(top, name):
                    _empty_into_top(top, name)
                    os.rmdir(name, dir_fd=top)
    path.rmdir()


def _empty_into_top(top: int, name: str) -> None:
    """Remove the folder's files, and move its subfolders to the top."""
    with opened(name, FOLDER, top) as folder:
        for child in os.listdir(folder):
            if not _unlink_unless_folder(folder, child):
                os.rename(child, secrets.token_hex(12), src_dir_fd=folder, dst_dir_fd=top)


def _unlink_unless_folder(parent: int, name: str) -> bool:
    """Return False if it is a folder, which is unlocked and left in place."""
    if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        os.chmod(name, 0o700, dir_fd=parent)  # the agent may have locked it
        return False
    os.unlink(name, dir_fd=parent)
    return True


class Unmeasurable(Exception):
    """A folder is too deep, or locked."""


def disk_bytes(path: Path, depth: int = 100) -> int:
    """Return the space that a folder takes, with each file counted once however many names it has."""
    seen: set[int] = set()

    def measure(parent: int | None, name: str | Path, depth: int) -> int:
        total = 0
        try:
            status = os.lstat(name, dir_fd=parent)
            if status.st_ino in seen:
                return 0
            total = status.st_blocks * 512
            if stat.S_ISDIR(status.st_mode):
                if not depth:
                    raise Unmeasurable
                with opened(name, FOLDER, parent) as folder:
                    total += sum(measure(folder, child, depth - 1) for child in os.listdir(folder))
            elif status.st_nlink > 1:
                seen.add(status.st_ino)
        except PermissionError:
            raise Unmeasurable from None
        except OSError:
            pass  # it was removed or replaced meanwhile
        return total

    return measure(None, path, depth)
