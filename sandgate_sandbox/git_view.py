"""What a sandbox sees of the git folders that a mounted worktree or submodule is linked to.

They appear below /workspace/.sandgate-git, at their paths on the host, so that git's relative paths still hold. A
generated `.git` file, mounted over the real one, leads there. The run's folder has a **mirror** of them, with copies of
git's small files, and its config without logins.

- Where `.git` is protected, the sandbox gets the mirror, with git's real subfolders mounted in it read-only. A mount
  over the real config would not do: it falls away when the person's own git replaces that file.
- Where `.git` is writable, it gets the real folders, since git must replace files there. All that git doesn't need is
  covered.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sandgate_sandbox.bubblewrap import User
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.host_folders import require_enterable
from sandgate_sandbox.linked_git import CONFIG_NAMES, BrokenLink, LinkedGit, is_gits_own, linked_git, without_logins
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.places import WORKSPACE
from sandgate_sandbox.tree import Node

GIT_VIEWS = ".sandgate-git"
# With these of the other worktrees, git knows which branches they have checked out, and keeps the objects they need.
OF_OTHER_WORKTREES = ("HEAD", "index", "commondir", "gitdir")
LOCKED = "locked"
EMPTY_FILE = "empty-file"
EMPTY_FOLDER = "empty-folder"
_refreshing = threading.Lock()


@dataclass(frozen=True)
class Bind:
    source: Path
    is_writable: bool = False


def usable_link(source: Path, user: User | None) -> LinkedGit | None:
    """Return the link of a folder that is to be mounted. Raise BrokenLink if a sandbox of this user can't follow it."""
    link = linked_git(source)
    if link and user:
        try:
            require_enterable(link.own, user)
        except (SandboxError, OSError):
            raise BrokenLink("the run's user can't read the repository that it leads to") from None
    return link


class GitView:
    def __init__(self, link: LinkedGit, place: str, number: int, folder: Path, user: User | None) -> None:
        """`place` is the checkout's in the workspace. `folder` is the run's own, for all its views."""
        self.place = place
        self._link = link
        self._number = number
        self._folder = folder
        self._user = user
        self._own_files = LocalTree(folder, user)
        self._submodules = link.submodules()
        self._git_folders = list(dict.fromkeys([link.common, link.own, *(each.own for each in self._submodules)]))

    def binds(self, *, is_writable: bool) -> dict[str, Bind]:
        """Return what to mount, by its path in the workspace."""
        binds = {GIT_VIEWS: Bind(self._folder / GIT_VIEWS)}
        for index, checkout in enumerate([self._link, *self._submodules]):
            dot_git = PurePosixPath(self.place, checkout.folder.relative_to(self._link.folder), ".git")
            binds[str(dot_git)] = Bind(self._folder / self._pointer(index))
        for git_folder in self._git_folders:
            binds.update(self._real_with_covers(git_folder) if is_writable else self._real_subfolders(git_folder))
        return binds

    def refresh(self) -> None:
        """Bring the mirror up to date. A running sandbox sees that at once."""
        link = self._link
        with _refreshing:
            self._folder.mkdir(exist_ok=True)
            self._folder.chmod(0o755)
            self._write(f"{GIT_VIEWS}/.gitignore", b"*\n")
            self._write(EMPTY_FILE, b"")
            self._own_files.make_folder(EMPTY_FOLDER)
            for index, checkout in enumerate([link, *self._submodules]):
                self._write(self._pointer(index), os.fsencode(f"gitdir: {WORKSPACE}/{self._shown(checkout.own)}\n"))
            for git_folder in self._git_folders:
                self._mirror(git_folder, self._children(git_folder))
            for other in self._other_worktrees():
                self._mirror(other, [node for node in self._children(other) if node.name in OF_OTHER_WORKTREES])
                self._write(f"{self._shown(other)}/{LOCKED}", b"")  # or git would try to prune it as missing
            # A submodule's config names its checkout by a relative path.
            is_in_git_folder = link.folder.is_relative_to(link.common)
            if not is_in_git_folder and not self._own_files.node(self._shown(link.folder)):
                self._own_files.link(self._shown(link.folder), str(PurePosixPath(WORKSPACE, self.place)))

    def _real_subfolders(self, git_folder: Path) -> Iterator[tuple[str, Bind]]:
        for node in self._children(git_folder):
            if node.is_folder and is_gits_own(node):
                yield self._shown(git_folder / node.name), Bind(git_folder / node.name)

    def _real_with_covers(self, git_folder: Path) -> Iterator[tuple[str, Bind]]:
        yield self._shown(git_folder), Bind(git_folder, is_writable=True)
        for node in self._children(git_folder):
            shown = self._shown(git_folder / node.name)
            mirrored = self._folder / shown
            is_lock = node.name.endswith(".lock")  # it is about to go, or to replace its file
            if node.is_link or is_lock:
                continue
            if node.name in ("worktrees", "modules") and mirrored.is_dir():
                yield shown, Bind(mirrored)
            elif not is_gits_own(node):
                yield shown, Bind(self._folder / (EMPTY_FOLDER if node.is_folder else EMPTY_FILE))
            elif self._must_stay_as_mirrored(git_folder, node.name):
                yield shown, Bind(mirrored)

    def _must_stay_as_mirrored(self, git_folder: Path, name: str) -> bool:
        if name not in CONFIG_NAMES:
            return name == "gitdir"
        # `git submodule update` would write the sandbox's paths into a submodule's config, and break it on the host.
        is_nested = git_folder not in (self._link.common, self._link.own)
        config = self._read(git_folder, name)
        return is_nested or without_logins(config) != config

    def _mirror(self, git_folder: Path, nodes: list[Node]) -> None:
        shown = self._shown(git_folder)
        wanted = [node for node in nodes if is_gits_own(node)]
        self._own_files.make_folder(shown)
        for node in wanted:
            if node.is_folder:
                self._own_files.make_folder(f"{shown}/{node.name}")
            else:
                self._mirror_file(git_folder, node)
        names = {LOCKED, *(node.name for node in wanted)}
        for old in self._own_files.children(shown):
            if old.name not in names:
                with contextlib.suppress(OSError):  # a folder that holds other git folders stays
                    (os.rmdir if old.is_folder else os.unlink)(self._folder / old.path)

    def _mirror_file(self, git_folder: Path, node: Node) -> None:
        path = self._shown(git_folder / node.name)
        content = self._read(git_folder, node.name)
        if node.name in CONFIG_NAMES:
            content = without_logins(content)
        elif node.name == "gitdir" and git_folder == self._link.own:  # or git would prune this worktree as missing
            content = os.fsencode(f"{PurePosixPath(WORKSPACE, self.place, '.git')}\n")
        if self._write(path, content):  # git compares the index's time with those of the files
            self._own_files.set_status(path, 0o644, node.status.st_mtime_ns)

    def _other_worktrees(self) -> list[Path]:
        folder = self._link.common / "worktrees"
        listed = [folder / node.name for node in self._children(folder) if node.is_folder]
        return [path for path in listed if path != self._link.own]

    def _write(self, path: str, content: bytes) -> bool:
        """Return False if the file had that content. It is then left alone, since replacing it would unmount it."""
        with contextlib.suppress(OSError), self._own_files.reading(path) as file:
            if file.read() == content:
                return False
        self._own_files.write(path, [content])
        return True

    def _children(self, folder: Path) -> list[Node]:
        with contextlib.suppress(OSError):
            return LocalTree(folder, self._user).children(".")
        return []

    def _read(self, folder: Path, name: str) -> bytes:
        with contextlib.suppress(OSError), LocalTree(folder, self._user).reading(name) as file:
            return file.read()
        return b""

    def _pointer(self, index: int) -> str:
        return f"pointer-{self._number}-{index}"

    def _shown(self, path: Path) -> str:
        """Return where a path of the host is in the workspace, which is also where it is in the run's folder."""
        return f"{GIT_VIEWS}/{self._number}{path}"
