"""The files that an agent can write, by the absolute paths that they have in its sandbox.

They lie in areas, such as the workspace and the home folder. Nothing outside the areas is ever read.
"""

import contextlib
import fnmatch
import hashlib
import posixpath
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass

from apps.core.paths import is_within
from apps.core.text import well_formed
from apps.policy.actions import Pin
from sandgate_sandbox.places import WORKSPACE
from sandgate_sandbox.tree import Node, Tree

MAX_TEXT_BYTES = 200_000
MAX_LINK_HOPS = 40
START_BYTES = 256
SCRATCH_FOLDERS = ("/tmp", "/dev/shm")  # the agent can write to these, but they are no areas
LINK_OUT = "a link out of the workspace"


@dataclass(frozen=True)
class ResolvedPath:
    path: str  # with every link resolved
    node: Node | None  # None if nothing is there, or it is outside the areas
    is_in_unlistable_folder: bool = False  # if so, a file may be there: a command can enter the folder


@dataclass(frozen=True)
class Content:
    fingerprint: str
    text: bytes | None = None  # None if it isn't text, is too large or wasn't read
    start: bytes = b""  # the first bytes, which tell how the file is run


class SandboxFiles:
    """Remembers what it has seen, since on another machine each look is a round trip."""

    def __init__(self, areas: Mapping[str, Tree], max_hashed_bytes: int) -> None:
        """Past `max_hashed_bytes` in all, a file's inode, size and time stand for its content."""
        self._areas = areas
        self._hashable_bytes_left = max_hashed_bytes
        self._nodes: dict[str, Node | None] = {}
        self._contents: dict[str, Content] = {}

    def resolve(self, path: str) -> ResolvedPath:
        """Follow links as the sandbox would, by their text, and only as far as they stay in the areas."""
        current = "/"
        names_left = path.split("/")[::-1]  # a stack, with the next name on top
        hops = 0
        while names_left and hops <= MAX_LINK_HOPS:
            current = posixpath.normpath(posixpath.join(current, names_left.pop()))
            if self._is_area_or_above_one(current):
                continue
            node = self._node(current) if self._is_in_area(current) else None
            if node is None:
                whole_path = posixpath.normpath(posixpath.join(current, *reversed(names_left)))
                return ResolvedPath(whole_path, None, self._is_unlistable(posixpath.dirname(current)))
            if node.is_link:
                tree, path_in_tree = self._split(current)
                with contextlib.suppress(OSError):
                    target = tree.target_of(path_in_tree)
                    current = "/" if target.startswith("/") else posixpath.dirname(current)
                    names_left += [name for name in reversed(target.split("/")) if name]
                    hops += 1
        if hops > MAX_LINK_HOPS or current in self._areas or not self._is_in_area(current):
            return ResolvedPath(current, None)
        return ResolvedPath(current, self._node(current))

    def normalize(self, path: str) -> str:
        """Take each `..` out of the path, unless a link makes it lead elsewhere."""
        normal = posixpath.normpath(path)
        if normal == path or self.resolve(path).path == self.resolve(normal).path:
            return normal
        return path

    def exists(self, path: str) -> bool:
        return self.resolve(path).node is not None

    def is_file(self, path: str) -> bool:
        node = self.resolve(path).node
        return node is not None and not node.is_folder

    def is_folder(self, path: str) -> bool:
        resolved = self.resolve(path)
        return resolved.path in self._areas or (resolved.node is not None and resolved.node.is_folder)

    def names_in(self, folder: str) -> list[str]:
        """List a folder, and raise OSError if it is locked."""
        if not self.is_folder(folder):
            return []
        tree, path_in_tree = self._split(self.resolve(folder).path)
        return [node.name for node in tree.children(path_in_tree)]

    def glob(self, pattern: str) -> list[str]:
        """Expand each `*`, within one name. A path without one is returned whether or not it exists."""
        before_star, star, after_star = pattern.partition("*")
        if not star:
            return [pattern]
        folder, _, name_start = before_star.rpartition("/")
        name_end, slash, rest = after_star.partition("/")
        names = fnmatch.filter(self.names_in(folder), f"{name_start}*{name_end}")
        if not slash:
            return [f"{folder}/{name}" for name in names]
        paths = []
        for name in names:
            if "*" in name:
                raise OSError("A name that holds a star can't be told from a pattern.")
            paths += self.glob(f"{folder}/{name}/{rest}")
        return paths

    def repositories_in(self, folder: str) -> list[str]:
        tree, path_in_tree = self._split(folder)
        area = self._area_of(folder)
        return [posixpath.normpath(f"{area}/{path}") for path in tree.repositories(path_in_tree)]

    def content_of(self, path: str) -> Content:
        """Return the content of a file that exists."""
        return self._content(self.resolve(path))

    def make_pin(self, path: str, via: str = "") -> Pin | None:
        """Return None if there is no file at the path."""
        resolved = self.resolve(path)
        is_behind_link = resolved.path != posixpath.normpath(path)
        target = well_formed(resolved.path) if is_behind_link else ""
        if is_behind_link and not self._is_in_area(resolved.path):
            return Pin(path=shown_path(path), fingerprint=LINK_OUT, target=target, via=via)
        node = resolved.node
        if node is None or node.is_folder:
            return None
        fingerprint = self._content(resolved).fingerprint
        if via and node.is_executable:  # this bit decides whether git runs a hook
            fingerprint += ":executable"
        return Pin(path=shown_path(path), fingerprint=fingerprint, size=node.status.st_size, target=target, via=via)

    def _content(self, file: ResolvedPath) -> Content:
        if file.path not in self._contents:
            self._contents[file.path] = self._read(file)
        return self._contents[file.path]

    def _read(self, file: ResolvedPath) -> Content:
        assert file.node is not None
        status = file.node.status
        if status.st_size <= self._hashable_bytes_left:
            tree, path_in_tree = self._split(file.path)
            with contextlib.suppress(OSError), tree.reading(path_in_tree) as stream:
                data = stream.read(status.st_size + 1)
                self._hashable_bytes_left -= len(data)
                fingerprint = f"sha256:{hashlib.sha256(data).hexdigest()}"
                is_text = len(data) <= MAX_TEXT_BYTES and b"\0" not in data
                return Content(fingerprint, data if is_text else None, data[:START_BYTES])
        return Content(f"unread:{status.st_ino}:{status.st_size}:{status.st_ctime_ns}")

    def _node(self, path: str) -> Node | None:
        if path not in self._nodes:
            tree, path_in_tree = self._split(path)
            self._nodes[path] = tree.node(path_in_tree)
        return self._nodes[path]

    def _is_unlistable(self, folder: str) -> bool:
        node = self._nodes.get(folder)
        return node is not None and node.is_folder and not node.status.st_mode & stat.S_IRUSR

    def _is_in_area(self, path: str) -> bool:
        return self._area_of(path) is not None

    def _is_area_or_above_one(self, path: str) -> bool:
        prefix = f"{path.rstrip('/')}/"
        return any(f"{area}/".startswith(prefix) for area in self._areas)

    def _area_of(self, path: str) -> str | None:
        return next((area for area in self._areas if f"{path}/".startswith(f"{area}/")), None)

    def _split(self, path: str) -> tuple[Tree, str]:
        """Return the tree of the path's area, and the path within that tree."""
        area = self._area_of(path)
        assert area is not None
        return self._areas[area], path.removeprefix(area).lstrip("/") or "."


def shown_path(path: str) -> str:
    """Return the path as a pin has it: relative to the workspace, unless it is outside."""
    return well_formed(path.removeprefix(f"{WORKSPACE}/"))


def join_path(folder: str, name: str) -> str:
    """Join and normalize, but keep any `..`, because after a link it leads elsewhere."""
    path = re.sub("/+", "/", posixpath.join(folder, name))
    return path if ".." in path.split("/") else posixpath.normpath(path)


def folders_up_from(folder: str) -> list[str]:
    """Return the folder, and then each one above it but the root."""
    names = folder.split("/")
    return ["/".join(names[:length]) for length in range(len(names), 1, -1)]


def is_scratch(path: str) -> bool:
    return any(is_within(path, folder) for folder in SCRATCH_FOLDERS)
