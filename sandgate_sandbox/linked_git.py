"""A folder whose `.git` is a file that names git's folder elsewhere: a linked worktree, or a submodule's checkout.

Anyone who can write to a folder can make its `.git` name any repository. So the link counts only if the repository
names the folder in turn, which takes the right to write to that repository.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.tree import Node

MAX_READ_BYTES = 4 * 2**20
MAX_NESTING = 20
CONFIG_NAMES = ("config", "config.worktree")
WORKTREE_SETTING = re.compile(rb'(?im)^[ \t]*worktree[ \t]*=[ \t]*"?(.*?)"?[ \t\r]*$')
# A login in an address, or a setting that holds one, with the lines that continue it
LOGINS = re.compile(
    rb"(?im)(?<=://)[^\s/@]+@(?<!git@)"
    rb"|^[ \t]*(extraheader|[\w-]*(pass|password|token|secret))[ \t]*=(\\\n|.)*$"
    rb"|^[ \t]*helper[ \t]*=(\\\n|.)*password=(\\\n|.)*$"
)
# Git's own entries in its folder. A person may keep anything else there, such as a file of credentials.
GIT_FOLDER_NAMES = re.compile(r"objects|refs|reftable|logs|hooks|info|lfs|rr-cache|rebase-(merge|apply)|sequencer")
GIT_FILE_NAMES = re.compile(
    r"([A-Z_]+_)?HEAD|(MERGE|BISECT|AUTO|SQUASH)_[A-Z_]+|[A-Z]+_EDITMSG|config(\.worktree)?|packed-refs|shallow|index"
    r"|sharedindex\.\w+|commondir|gitdir|locked|description"
)


class BrokenLink(Exception):
    """A `.git` file leads to no repository that names its folder. The text never tells what is there instead."""


@dataclass(frozen=True)
class LinkedGit:
    folder: Path
    own: Path  # git's folder for this checkout, with its HEAD and its index
    common: Path  # the one with the objects and branches. For a submodule, that is `own`.

    def submodules(self) -> list[LinkedGit]:
        """Return the submodules that are checked out in the folder, at any depth, parents first."""
        found = []
        for git_folder in _git_folders_below(self.own / "modules"):
            checkout = _configured_checkout(git_folder)
            if checkout and self.folder in checkout.parents and pointer_of(checkout) == git_folder:
                found.append(LinkedGit(checkout, git_folder, git_folder))
        return sorted(found, key=lambda each: each.folder)


def linked_git(folder: Path) -> LinkedGit | None:
    """Return None unless the folder's `.git` is a file that leads outside it. Raise BrokenLink if it doesn't count."""
    own = pointer_of(folder)
    if own is None or own.is_relative_to(folder):
        return None
    if _path_in(own, "gitdir") == folder / ".git":
        common = own.parent.parent
        is_worktree = own.parent.name == "worktrees" and _path_in(own, "commondir") == common
        if is_worktree and _is_git_folder(common):
            return LinkedGit(folder, own, common)
    elif _configured_checkout(own) == folder and _is_git_folder(own):
        return LinkedGit(folder, own, own)
    raise BrokenLink("it leads to no repository that has this folder as a worktree or a submodule")


def pointer_of(folder: Path) -> Path | None:
    """Return the real path that the folder's `.git` file names."""
    text = _read(folder, ".git")
    if not text.startswith(b"gitdir: "):
        return None
    path = _joined(folder, text.removeprefix(b"gitdir: "))
    return Path(os.path.realpath(path)) if path else None


def is_gits_own(node: Node) -> bool:
    """Return whether an entry at the top of a git folder is one that git made, and needs."""
    if node.is_folder:
        return bool(GIT_FOLDER_NAMES.fullmatch(node.name))
    return node.is_file and bool(GIT_FILE_NAMES.fullmatch(node.name))


def without_logins(config: bytes) -> bytes:
    return LOGINS.sub(b"", config)


def _git_folders_below(modules: Path, depth: int = 0) -> Iterator[Path]:
    """A submodule's name can have slashes, so its git folder can lie deep in `modules`."""
    if depth > MAX_NESTING:
        return
    with contextlib.suppress(OSError):
        for node in LocalTree(modules).children("."):
            path = modules / node.name
            if node.is_folder and _is_git_folder(path):
                yield path
                yield from _git_folders_below(path / "modules", depth + 1)
            elif node.is_folder:
                yield from _git_folders_below(path, depth + 1)


def _configured_checkout(git_folder: Path) -> Path | None:
    for name in reversed(CONFIG_NAMES):
        if setting := WORKTREE_SETTING.search(_read(git_folder, name)):
            return _normal_path(git_folder, setting[1])
    return None


def _is_git_folder(path: Path) -> bool:
    tree = LocalTree(path)
    return all(tree.node(name) for name in ("HEAD", "objects", "refs"))


def _path_in(folder: Path, name: str) -> Path | None:
    return _normal_path(folder, _read(folder, name))


def _normal_path(start: Path, written: bytes) -> Path | None:
    """No link is resolved, or anyone could put one where a worktree used to be, and lead it to their own folder."""
    path = _joined(start, written)
    return Path(os.path.normpath(path)) if path else None


def _joined(start: Path, written: bytes) -> Path | None:
    path = os.fsdecode(written.rstrip(b"\r\n"))
    return start / path if path and "\0" not in path else None


def _read(folder: Path, name: str) -> bytes:
    """Return nothing unless it is a regular file that no link leads to."""
    with contextlib.suppress(OSError), LocalTree(folder).reading(name) as file:
        return file.read(MAX_READ_BYTES)
    return b""
