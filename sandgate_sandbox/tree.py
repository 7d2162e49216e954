"""A folder that an agent controls, on whichever machine. No link in it is ever followed."""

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
    """The bounds of one search for `.git`. Past any of them it raises, so that no answer leaves one out."""

    def __init__(self) -> None:
        self.found: list[str] = []
        self._deadline = time.monotonic() + SEARCH_SECONDS

    def enter(self, folder: str) -> None:
        if folder.count("/") >= MAX_DEPTH:
            raise UnprotectablePath(f"it is over {MAX_DEPTH} folders deep")
        if time.monotonic() > self._deadline:
            raise UnprotectablePath(f"it is too large to search in {SEARCH_SECONDS} seconds")

    def is_git(self, folder: str, name: str) -> bool:
        if name.lower() != ".git":  # on macOS and Windows, git takes either case
            return False
        self.found.append(folder)
        if len(self.found) > MAX_REPOSITORIES:
            raise UnprotectablePath(f"it has over {MAX_REPOSITORIES} repositories")
        return True


class Tree(ABC):
    """Paths are relative, and "." is the top. What fails raises OSError."""

    @property
    def unrestricted(self) -> Tree:
        """For reading all that the server can."""
        return self

    @abstractmethod
    def children(self, path: str) -> list[Node]: ...

    @abstractmethod
    def node(self, path: str) -> Node | None:
        """None if there is nothing at the path, or it is behind a link."""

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
        """In an overlay's upper layer: whether it was removed and made again, which hides all that is below it."""
        return False

    def repositories(self, path: str) -> list[str]:
        """The folders at or below `path` that hold a `.git`. Raises UnprotectablePath if it can't find them all."""
        search = RepositorySearch()
        pending = [path]
        while pending:
            search.enter(folder := pending.pop())
            try:
                nodes = self.children(folder)
            except FileNotFoundError:
                continue
            except OSError as error:
                raise UnprotectablePath(f"a folder in it can't be listed ({cause_of(error)})") from error
            pending += [node.path for node in nodes if not search.is_git(folder, node.name) and node.is_folder]
        return search.found

    def scan(self, path: str = ".", skip: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
        """All below `path` but folders, in order. A folder among the results is one that can't be read."""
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


def names_in(path: str) -> tuple[str, ...]:
    names = PurePosixPath(path).parts
    if ".." in names or path.startswith("/") or "\0" in path:
        raise OSError(errno.EINVAL, "Not a path inside the folder")
    return names


def cause_of(error: OSError) -> str:
    """In words that name no path of the host."""
    is_blocked = error.errno in (errno.ELOOP, errno.ENOTDIR)
    return "a link or a file is in the way" if is_blocked else (error.strerror or "it failed").lower()
