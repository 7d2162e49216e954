"""What it takes to mount one of the host's folders, and to leave it as it was."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from sandgate_sandbox.bubblewrap import User
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.local_tree import LocalTree, permissions_of
from sandgate_sandbox.places import PROTECTED_NAMES


def direct_owner(sources: Sequence[Path]) -> tuple[int, int] | None:
    """Return the uid and gid that a run with these folders in direct mode takes, when the server runs as root."""
    owners = {}
    for source in sources:
        with LocalTree(source).folder(".") as fd:
            status = os.fstat(fd)
        if status.st_uid == 0:
            raise SandboxError(
                f"{source} belongs to root, and a direct mount runs as the folder's owner. "
                "Give it to another user, or use clone mode"
            )
        owners[status.st_uid] = status.st_gid or status.st_uid  # never root's group
    if len(owners) > 1:
        raise SandboxError("the folders in direct mode have different owners, and a run has one user")
    return next(iter(owners.items()), None)


def check_mountable(source: Path, user: User | None) -> None:
    if user:
        require_enterable(source, user)
    for node in LocalTree(source).scan():
        # Even a read-only mount lets a process connect to a socket, and so reach whatever listens on the host.
        if stat.S_ISSOCK(node.status.st_mode) or stat.S_ISFIFO(node.status.st_mode):
            raise SandboxError(
                f"{source / node.path} is a socket or a pipe, which leads out of the sandbox. Use clone mode"
            )


def require_enterable(source: Path, user: User) -> None:
    for path in (*source.parents, source):
        needed = os.R_OK | os.X_OK if path == source else os.X_OK
        if permissions_of(user, path.stat()) & needed != needed:
            raise SandboxError(f"the run's user can't enter {path}. Open it to other users, or use clone mode")


class StubFolders:
    """Empty folders at the protected names that a direct mount lacks, since only what exists can be protected."""

    def __init__(self, record: Path) -> None:
        """The file `record` lists the stubs, so that they can be removed even after a crash."""
        self._record = record

    def make(self, sources: Sequence[Path], user: User | None, names: Sequence[str] = PROTECTED_NAMES) -> None:
        for source in sources:
            tree = LocalTree(source, user)
            present = {node.name for node in tree.children(".")}
            for name in names:
                if name in present:
                    continue
                with self._record.open("a") as record:  # first, so that a crash leaves none unrecorded
                    print(json.dumps([str(source), name]), file=record)
                tree.make_folder(name)

    def remove(self) -> None:
        """Remove the stubs. One that an escalated command has filled, as `git init` does, stays."""
        with contextlib.suppress(FileNotFoundError):
            for line in self._record.read_text().splitlines():
                source, name = json.loads(line)
                with contextlib.suppress(OSError), LocalTree(Path(source)).folder(".") as folder:
                    os.rmdir(name, dir_fd=folder)
            self._record.unlink()
