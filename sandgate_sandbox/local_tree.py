"""A folder that an agent controls, read and written without ever following one of its links."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from sandgate_sandbox.bubblewrap import User
from sandgate_sandbox.errors import UnprotectablePath
from sandgate_sandbox.tree import Node, RepositorySearch, Tree, child_path, is_git, names_in
from sandgate_sandbox.untrusted_files import FOLDER, HANDLE, NO_LINKS, opened


class LocalTree(Tree):
    """A tree on this machine. A top-level name in `mounted` stands for another folder, as a mount does.

    With a `user`, whatever the tree makes belongs to that user, and it reads only what that user could.

    A path in `overlaid` stands for another file or folder too, at any depth. It can't be written, and a folder among
    them is in no listing of the tree's top.
    """

    def __init__(
        self,
        root: Path,
        user: User | None = None,
        mounted: Mapping[str, Path] | None = None,
        overlaid: Mapping[str, Path] | None = None,
    ) -> None:
        self._root = root
        self._user = user
        self._mounted = mounted or {}
        self._overlaid = overlaid or {}

    @property
    def unrestricted(self) -> Tree:
        return LocalTree(self._root, None, self._mounted, self._overlaid)

    def open_handle(self, path: str) -> int | None:
        """Return a handle on the path itself, or on the first link on the way. Return None if it doesn't exist."""
        fd, names = self._open_root(path)
        for name in names:
            if stat.S_ISLNK(os.fstat(fd).st_mode):
                break
            parent = fd
            try:
                fd = os.open(name, HANDLE | NO_LINKS, dir_fd=parent)
            except (FileNotFoundError, NotADirectoryError):
                return None
            finally:
                os.close(parent)
        return fd

    @contextlib.contextmanager
    def folder(self, path: str, *, create: bool = False) -> Iterator[int]:
        """Yield a file descriptor of the folder."""
        if create:
            self._require_writable(path)
        fd, names = self._open_root(path)
        try:
            for name in (".", *names):
                parent = fd
                fd = self._enter(parent, name, create)
                os.close(parent)
            yield fd
        finally:
            os.close(fd)

    def children(self, path: str) -> list[Node]:
        nodes = []
        with self.folder(path) as folder:
            for name in sorted(os.listdir(folder)):
                child = child_path(path, name)
                with contextlib.suppress(FileNotFoundError):
                    source = self._overlaid.get(child)
                    node = Node(child, os.lstat(source) if source else os.lstat(name, dir_fd=folder))
                    if not (source and node.is_folder and path == "."):
                        nodes.append(node)
        return nodes

    def node(self, path: str) -> Node | None:
        try:
            with self._parent(path) as (folder, name):
                return Node(path, os.lstat(name, dir_fd=folder))
        except OSError:
            return None

    def repositories(self, path: str) -> list[str]:
        """This search runs before each command in a real folder, so unlike `Tree`'s it reads no file's status."""
        search = RepositorySearch()
        tops = [path, *self._mounted] if path == "." else [path]
        for top in tops:
            with LocalTree(self._root, None, self._mounted).folder(top) as fd:
                _search_below(fd, top, search)
        return search.found

    def is_opaque(self, folder: str) -> bool:
        with contextlib.suppress(OSError), self.folder(folder) as fd:
            return os.getxattr(fd, "user.overlay.opaque") == b"y"
        return False

    @contextlib.contextmanager
    def reading(self, path: str) -> Iterator[BinaryIO]:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        with self._parent(path) as (folder, name), opened(name, os.O_RDONLY | os.O_NONBLOCK, folder) as fd:
            if not stat.S_ISREG(os.fstat(fd).st_mode):
                raise OSError(errno.EINVAL, "Not a regular file")
            self._require_readable(fd)
            with open(fd, "rb", closefd=False) as file:
                yield file

    def target_of(self, link: str) -> str:
        with self._parent(link) as (folder, name):
            return os.readlink(name, dir_fd=folder)

    def make_folder(self, path: str) -> None:
        with self.folder(path, create=True):
            return

    def write(self, path: str, chunks: Iterable[bytes], *, is_executable: bool = False) -> None:
        with (
            self._replacing(path) as (folder, draft),
            opened(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder) as fd,
        ):
            self._set_mode_and_owner(fd, 0o755 if is_executable else 0o644)
            with open(fd, "wb", closefd=False) as file:
                file.writelines(chunks)

    def set_status(self, path: str, mode: int, modified_ns: int | None = None) -> None:
        self._require_writable(path)
        with self._parent(path) as (folder, name), opened(name, os.O_RDONLY | os.O_NONBLOCK, folder) as fd:
            if modified_ns is not None:
                os.utime(fd, ns=(modified_ns, modified_ns))
            os.fchmod(fd, mode & 0o777)

    def link(self, path: str, target: str) -> None:
        with self._replacing(path) as (folder, draft):
            os.symlink(target, draft, dir_fd=folder)
            if self._user:
                os.chown(draft, self._user.uid, self._user.gid, dir_fd=folder, follow_symlinks=False)

    def _open_root(self, path: str) -> tuple[int, tuple[str, ...]]:
        """Return a handle on the real folder that holds the path, and the names that lead from there to it."""
        root = self._root
        names = names_in(path)
        if overlaid := self._overlaid_above(path):
            root = self._overlaid[overlaid]
            names = names[len(names_in(overlaid)) :]
            if not root.is_dir():
                names = (root.name, *names)
                root = root.parent
        elif names and names[0] in self._mounted:
            root = self._mounted[names[0]]
            names = names[1:]
        # No link is followed on the way to the root either, since that can lead through a folder of another run's.
        fd = os.open("/", HANDLE | NO_LINKS)
        for name in root.parts[1:]:
            parent = fd
            try:
                fd = os.open(name, HANDLE | os.O_DIRECTORY | NO_LINKS, dir_fd=parent)
            finally:
                os.close(parent)
        return fd, names

    def _overlaid_above(self, path: str) -> str | None:
        """Return the deepest overlaid path that is this one, or above it."""
        above = [each for each in self._overlaid if PurePosixPath(path).is_relative_to(each)]
        return max(above, key=len, default=None)

    def _require_writable(self, path: str) -> None:
        if self._overlaid_above(path):
            raise OSError(errno.EROFS, "Read-only file system")

    def _enter(self, parent: int, name: str, create: bool) -> int:
        if create:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=parent)
                with opened(name, FOLDER, parent) as made:
                    self._set_mode_and_owner(made, 0o755)
        with opened(name, FOLDER, parent) as fd:
            self._require_readable(fd)
            return os.dup(fd)

    @contextlib.contextmanager
    def _parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        names_in(path)  # this raises if any name is "..", even the last
        if create:
            self._require_writable(path)
        if source := self._overlaid.get(str(PurePosixPath(path))):
            with LocalTree(source.parent).folder(".") as folder:
                yield folder, source.name
            return
        parent, _, name = path.rpartition("/")
        with self.folder(parent or ".", create=create) as folder:
            yield folder, name

    @contextlib.contextmanager
    def _replacing(self, path: str) -> Iterator[tuple[int, str]]:
        """Yield a folder and a draft's name in it. The draft then replaces the path, which may be a link."""
        draft = f".sandgate-{secrets.token_hex(8)}"
        with self._parent(path, create=True) as (folder, name):
            try:
                yield folder, draft
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)
                raise

    def _set_mode_and_owner(self, fd: int, mode: int) -> None:
        os.fchmod(fd, mode)
        if self._user:
            os.fchown(fd, self._user.uid, self._user.gid)

    def _require_readable(self, fd: int) -> None:
        status = os.fstat(fd)
        if self._user and status.st_uid != self._user.uid:
            needed = os.R_OK | os.X_OK if stat.S_ISDIR(status.st_mode) else os.R_OK
            if permissions_of(self._user, status) & needed != needed:
                raise PermissionError(errno.EACCES, "Permission denied")


def permissions_of(user: User, status: os.stat_result) -> int:
    """Return those three bits of a file's mode that apply to the user. They match os.R_OK, W_OK and X_OK."""
    if status.st_uid == user.uid:
        return (status.st_mode & stat.S_IRWXU) >> 6
    if status.st_gid == user.gid:
        return (status.st_mode & stat.S_IRWXG) >> 3
    return status.st_mode & stat.S_IRWXO


def _search_below(fd: int, folder: str, search: RepositorySearch) -> None:
    search.check_bounds(folder)
    names = []
    with os.scandir(fd) as entries:
        for entry in entries:
            if is_git(entry.name):
                search.add(folder)
            elif entry.is_dir(follow_symlinks=False):
                names.append(entry.name)
    for name in names:
        path = child_path(folder, name)
        try:
            with opened(name, FOLDER, fd) as child:
                _search_below(child, path, search)
        except PermissionError:
            # An agent can unlock a folder of its user's, and go through one that it may enter but not list.
            if not os.access(".", os.X_OK, dir_fd=fd) or _can_agent_enter(fd, name):
                raise UnprotectablePath("a folder in it is locked") from None
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):  # it was removed or replaced meanwhile
                raise


def _can_agent_enter(parent: int, name: str) -> bool:
    return os.lstat(name, dir_fd=parent).st_uid == os.geteuid() or os.access(name, os.X_OK, dir_fd=parent)
