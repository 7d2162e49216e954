"""Filling a workspace with the manifest's archives, and with copies of the worker's own folders."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from apps.core.secret_shapes import PRIVATE_KEY, is_secret_name
from apps.core.text import well_formed
from apps.environments import archives
from apps.environments.config_types import Folder
from apps.sealing import blobs
from sandgate_sandbox.linked_git import (
    CONFIG_NAMES,
    MAX_READ_BYTES,
    BrokenLink,
    LinkedGit,
    is_gits_own,
    linked_git,
    pointer_of,
    without_logins,
)
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.tree import Node, Tree, cause_of

MAX_COPIED_FILES = 300_000
MAX_COPIED_BYTES = 4 * 2**30
MAX_SCREENED_FILE_BYTES = 64 * 1024  # a larger file's content is not searched for secrets
GIT_CONFIG = re.compile(r"(^|/)\.git/(.*/)?config(\.worktree)?$")
NPM_LOGIN = re.compile(rb"(_authToken|_auth|_password|npmAuthToken)\s*[=:]\s*[^$\s]")
# Git keeps these for each worktree. A linked worktree shares all else with the main one.
OF_ONE_WORKTREE = re.compile(r"logs/HEAD|(logs/)?refs/(bisect|worktree|rewritten)|info/sparse-checkout")
SHARED_BY_WORKTREES = (
    "objects",
    "refs",
    "logs",
    "hooks",
    "info",
    "lfs",
    "rr-cache",
    "config",
    "packed-refs",
    "shallow",
)
LINKING_FILES = ("commondir", "gitdir", "locked")
# These settings would tell git that the files are somewhere else, or that there are none.
PLACE_OF_CHECKOUT = re.compile(rb"(?im)^[ \t]*(worktree|bare)[ \t]*=.*\n?")


class CannotFill(Exception):
    pass


def unpack_archive(tree: Tree, into: str, data: bytes, keep_going: Callable[[], None]) -> int:
    """Unpack an archive into a folder of the tree, and return the number of its files."""
    tree.make_folder(into)
    file_count = 0
    for member in archives.members(data):
        keep_going()
        path = _join(into, member.path)
        if member.kind == "folder":
            tree.make_folder(path)
            continue
        file_count += 1
        if member.kind == "link":
            tree.link(path, member.target)
        elif member.target:  # a hard link becomes a copy of the earlier member
            tree.write(path, _read_chunks(tree, _join(into, member.target)), is_executable=member.is_executable)
        else:
            tree.write(path, member.chunks(), is_executable=member.is_executable)
    return file_count


class FolderCopier:
    """Copies a folder of the worker's machine into a workspace, and lists what it left out."""

    def __init__(self, tree: Tree, into: str, folder: Folder, keep_going: Callable[[], None]) -> None:
        self.file_count = 0
        self.left_out: list[str] = []
        self._source = LocalTree(Path(folder.source))
        self._tree = tree
        self._into = into
        self._folder = folder
        self._keep_going = keep_going
        self._size = 0
        self._broken_link = ""  # why the folder's own `.git` file is not followed
        self._linked_secrets: set[str] = set()
        self._checkouts: dict[str, LinkedGit] = {}  # by the path of the `.git` file that each one's copy replaces

    def copy(self) -> None:
        self._tree.make_folder(self._into)
        self._linked_secrets = self._find_linked_secrets()
        self._checkouts = self._find_linked_checkouts()
        links: dict[str, str] = {}
        for node in self._source.scan(skip=self._make_if_folder):
            self._keep_going()
            self._count(node)
            if node.is_link:
                links[node.path] = self._source.target_of(node.path)
            elif node.path in self._checkouts:
                self.file_count -= 1
                self._copy_git_folder(self._checkouts[node.path], node.path)
            elif node.path == ".git" and self._broken_link:
                self._leave_out(node.path, self._broken_link)
            elif node.is_file and node.name == ".git":
                self._copy_file(node, self._git_pointer(node))
            elif node.is_file:
                self._copy_file(node, _read_chunks(self._source, node.path))
            elif node.is_folder:
                self._leave_out(node.path, "it can't be read")
            else:
                self._leave_out(node.path, "not a regular file")
        for path, target in links.items():  # these come last, since one link can lead through another
            if archives.leads_outside(path, links):
                self._leave_out(path, "a link that leads out of the folder")
            else:
                self._tree.link(self._destination(path), target)

    def _find_linked_secrets(self) -> set[str]:
        """Return the files that a link such as `.env` leads to, since they hold secrets whatever their own names."""
        paths = set()
        for node in self._source.scan():
            if node.is_link and is_secret_name(node.path):
                target = os.path.realpath(f"{self._folder.source}/{node.path}")
                paths.add(os.path.relpath(target, self._folder.source))
        return paths

    def _find_linked_checkouts(self) -> dict[str, LinkedGit]:
        """Return the folder and its submodules, if its git folder is elsewhere."""
        source = Path(self._folder.source)
        try:
            link = linked_git(source)
        except BrokenLink as error:
            self._broken_link = str(error)
            return {}
        if link is None:
            return {}
        if LocalTree(link.common).node("reftable"):
            self._broken_link = "its repository keeps its refs in a reftable, so only a mount can show it"
            return {}
        return {str(each.folder.relative_to(source) / ".git"): each for each in (link, *link.submodules())}

    def _git_pointer(self, node: Node) -> Iterator[bytes]:
        """A worktree names its git folder by a full path. If that folder is copied too, the copy names the copy."""
        checkout = Path(self._folder.source, node.path).parent
        git_folder = pointer_of(checkout)
        if git_folder and git_folder.is_relative_to(self._folder.source):
            yield os.fsencode(f"gitdir: {os.path.relpath(git_folder, checkout)}\n")
        else:
            yield from _read_chunks(self._source, node.path)

    def _copy_git_folder(self, checkout: LinkedGit, dot_git: str) -> None:
        """Make `dot_git` the git folder of a repository that stands alone, with this checkout's HEAD and index."""
        if checkout.common != checkout.own:
            self._copy_from_git(checkout.common, dot_git, _is_shared_by_worktrees)
        self._copy_from_git(checkout.own, dot_git, _is_of_checkout)

    def _copy_from_git(self, git_folder: Path, dot_git: str, is_wanted: Callable[[Node], bool]) -> None:
        source = LocalTree(git_folder)

        def skip_or_make_folder(node: Node) -> bool:
            if not is_wanted(node):
                return True
            return self._make_if_folder(replace(node, path=f"{dot_git}/{node.path}"))

        for node in source.scan(skip=skip_or_make_folder):
            self._keep_going()
            self._count(node)
            placed = replace(node, path=f"{dot_git}/{node.path}")
            chunks = _read_chunks(source, node.path)
            if not node.is_file:
                self._leave_out(placed.path, "not a regular file")
            elif node.path in CONFIG_NAMES:
                self._copy_file(placed, iter([PLACE_OF_CHECKOUT.sub(b"", b"".join(chunks))]))
            else:
                self._copy_file(placed, chunks)

    def _make_if_folder(self, node: Node) -> bool:
        """Make each folder that the scan enters, because git needs some that are empty. Skip nothing."""
        if node.is_folder:
            self._tree.make_folder(self._destination(node.path))
        return False

    def _count(self, node: Node) -> None:
        self.file_count += 1
        self._size += node.status.st_size
        if self.file_count > MAX_COPIED_FILES or self._size > MAX_COPIED_BYTES:
            raise CannotFill(f"it has over {MAX_COPIED_FILES:,} files or {MAX_COPIED_BYTES >> 30} GiB")

    def _copy_file(self, node: Node, chunks: Iterator[bytes]) -> None:
        hides_secrets = self._folder.hide_secrets
        if hides_secrets and (is_secret_name(node.path) or node.path in self._linked_secrets):
            self._leave_out(node.path, "named like a file of secrets")
            return
        max_screened_bytes = MAX_READ_BYTES if GIT_CONFIG.search(node.path) else MAX_SCREENED_FILE_BYTES
        try:
            if hides_secrets and node.status.st_size <= max_screened_bytes:
                self._copy_without_secrets(node, b"".join(chunks))
            else:
                self._tree.write(self._destination(node.path), chunks, is_executable=node.is_executable)
        except (PermissionError, FileNotFoundError) as error:
            self._leave_out(node.path, cause_of(error))

    def _copy_without_secrets(self, node: Node, content: bytes) -> None:
        if PRIVATE_KEY.search(content):
            self._leave_out(node.path, "it holds a private key")
            return
        if node.name in (".npmrc", ".yarnrc.yml") and NPM_LOGIN.search(content):
            self._leave_out(node.path, "it holds a login")
            return
        if GIT_CONFIG.search(node.path) and without_logins(content) != content:
            content = without_logins(content)
            self._list_as_left_out(node.path, "only the credentials in it")
        self._tree.write(self._destination(node.path), [content], is_executable=node.is_executable)

    def _leave_out(self, path: str, why: str) -> None:
        self.file_count -= 1
        self._list_as_left_out(path, why)

    def _list_as_left_out(self, path: str, why: str) -> None:
        self.left_out.append(well_formed(f"{self._destination(path)} ({why})"))

    def _destination(self, path: str) -> str:
        return _join(self._into, path)


def _is_shared_by_worktrees(node: Node) -> bool:
    return node.path.partition("/")[0] in SHARED_BY_WORKTREES and not OF_ONE_WORKTREE.fullmatch(node.path)


def _is_of_checkout(node: Node) -> bool:
    is_at_top = "/" not in node.path
    return not is_at_top or (is_gits_own(node) and node.name not in LINKING_FILES)


def _read_chunks(tree: Tree, path: str) -> Iterator[bytes]:
    with tree.reading(path) as file:
        while chunk := file.read(blobs.CHUNK_BYTES):
            yield chunk


def _join(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))
