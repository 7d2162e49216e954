"""A **tree** is a folder that an agent controls, on whichever machine. No link in it is ever followed."""

from __future__ import annotations

import errno
import os
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple

from sandgate_sandbox.errors import UnprotectablePath

MAX_DEPTH = 100
MAX_REPOSITORIES = 100
SEARCH_SECONDS = 10


class Status(NamedTuple):
    """The fields of a file's status that a remote agent reports."""

    st_mode: int
    st_ino: int
    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int


@dataclass(frozen=True)
class Node:
    path: str
    status: os.stat_result | Status

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.status.st_mode)

    @property
    def is_executable(self) -> bool:
        return bool(self.status.st_mode & stat.S_IXUSR)


class RepositorySearch:
    """One search for `.git`. Past any of its bounds it raises, so that no answer leaves a repository out."""

    def __init__(self) -> None:
        self.found: list[str] = []
        self._deadline = time.monotonic() + SEARCH_SECONDS

    def check_bounds(self, folder: str) -> None:
        if folder.count("/") >= MAX_DEPTH:
            raise UnprotectablePath(f"it is over {MAX_DEPTH} folders deep")
        if time.monotonic() > self._deadline:
            raise UnprotectablePath(f"it is too large to search in {SEARCH_SECONDS} seconds")

    def add(self, folder: str) -> None:
        self.found.append(folder)
        if len(self.found) > MAX_REPOSITORIES:
            raise UnprotectablePath(f"it has over {MAX_REPOSITORIES} repositories")


class Tree(ABC):
    """Paths are relative, and "." is the top. An operation that fails raises OSError."""

    @property
    def unrestricted(self) -> Tree:
        """The same tree, in which all that the server can read is readable, even if the run's user can't."""
        return self

    @abstractmethod
    def children(self, path: str) -> list[Node]: ...

    @abstractmethod
    def node(self, path: str) -> Node | None:
        """Return None if there is nothing at the path, or it is behind a link."""

    @abstractmethod
    def reading(self, path: str) -> AbstractContextManager[BinaryIO]: ...

    @abstractmethod
    def target_of(self, link: str) -> str: ...

    @abstractmethod
    def make_folder(self, path: str) -> None: ...

    @abstractmethod
    def write(self, path: str, chunks: Iterable[bytes], *, is_executable: bool = False) -> None: ...

    @abstractmethod
    def set_status(self, path: str, mode: int, modified_ns: int | None = None) -> None: ...

    @abstractmethod
    def link(self, path: str, target: str) -> None: ...

    def is_opaque(self, folder: str) -> bool:
        """Return whether a folder in an overlay's upper layer was removed and made again, which hides lower layers."""
        return False

    def repositories(self, path: str) -> list[str]:
        """Return the folders at or below `path` that hold a `.git`. Raise UnprotectablePath if any may be missing."""
        search = RepositorySearch()
        pending = [path]
        while pending:
            folder = pending.pop()
            search.check_bounds(folder)
            try:
                nodes = self.children(folder)
            except FileNotFoundError:
                continue
            except OSError as error:
                raise UnprotectablePath(f"a folder in it can't be listed ({cause_of(error)})") from error
            for node in nodes:
                if is_git(node.name):
                    search.add(folder)
                elif node.is_folder:
                    pending.append(node.path)
        return search.found

    def scan(self, path: str = ".", skip: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
        """Yield everything below `path` but folders, in order. A folder is yielded only if it can't be read."""
        for node in self.children(path):
            if skip(node):
                continue
            if not node.is_folder or node.path.count("/") >= MAX_DEPTH:
                yield node
                continue
            try:
                yield from self.scan(node.path, skip)
            except OSError:
                yield node


def is_git(name: str) -> bool:
    return name.lower() == ".git"  # on macOS and Windows, git takes either case


def child_path(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder}/{name}"


def names_in(path: str) -> tuple[str, ...]:
    """Split the path. Raise OSError if it could lead out of the tree."""
    names = PurePosixPath(path).parts
    if ".." in names or path.startswith("/") or "\0" in path:
        raise OSError(errno.EINVAL, "Not a path inside the folder")
    return names


def cause_of(error: OSError) -> str:
    """Describe the error in words that name no path of the host."""
    if error.errno in (errno.ELOOP, errno.ENOTDIR):
        return "a link or a file is in the way"
    return (error.strerror or "it failed").lower()
