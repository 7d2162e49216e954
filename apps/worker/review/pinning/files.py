"""The files that an agent can write, by the absolute paths that they have in its sandbox."""

import contextlib
import fnmatch
import hashlib
import posixpath
import stat
from collections.abc import Mapping
from dataclasses import dataclass

from apps.core.paths import WORKSPACE
from apps.core.text import well_formed
from apps.policy.actions import Pin
from sandgate_sandbox.tree import Node, Tree

MAX_TEXT_BYTES = 200_000
MAX_LINK_HOPS = 40
LINK_OUT = "a link out of the workspace"


@dataclass(frozen=True)
class Found:
    path: str  # with every link resolved
    node: Node | None  # None if nothing is there, or it is outside the areas
    is_locked_away: bool = False  # it may be there, in a folder that a command can enter but not list


@dataclass(frozen=True)
class Content:
    fingerprint: str
    text: bytes | None = None  # None if it isn't text, is too large or wasn't read
    start: bytes = b""


class SandboxFiles:
    """It remembers what it has seen, since on another machine each look is a round trip."""

    def __init__(self, areas: Mapping[str, Tree], hash_room: int) -> None:
        """Past `hash_room` bytes, a file's inode, size and time stand for its content."""
        self._areas = areas
        self._hash_room = hash_room
        self._nodes: dict[str, Node | None] = {}
        self._contents: dict[str, Content] = {}

    def covers(self, path: str) -> bool:
        return self._area_of(path) is not None

    def find(self, path: str) -> Found:
        """Follows links as the sandbox would, by their text, and only as far as they stay in the areas."""
        here = "/"
        ahead = path.split("/")[::-1]
        hops = 0
        while ahead and hops <= MAX_LINK_HOPS:
            here = posixpath.normpath(posixpath.join(here, ahead.pop()))
            if any(f"{area}/".startswith(f"{here.rstrip('/')}/") for area in self._areas):
                continue  # it is an area, or lies above one
            if not self.covers(here) or (node := self._node(here)) is None:
                parent = self._nodes.get(posixpath.dirname(here))
                is_locked = bool(parent and parent.is_folder and not parent.status.st_mode & stat.S_IRUSR)
                return Found(posixpath.normpath(posixpath.join(here, *ahead[::-1])), None, is_locked)
            if node.is_link:
                tree, inside = self._split(here)
                with contextlib.suppress(OSError):
                    target = tree.target_of(inside)
                    here = "/" if target.startswith("/") else posixpath.dirname(here)
                    ahead += filter(None, target.split("/")[::-1])
                    hops += 1
        is_inside = self.covers(here) and here not in self._areas and hops <= MAX_LINK_HOPS
        return Found(here, self._node(here) if is_inside else None)

    def plain(self, path: str) -> str:
        """Takes each `..` out of the path, unless a link makes it lead elsewhere."""
        normal = posixpath.normpath(path)
        return normal if normal == path or self.find(path).path == self.find(normal).path else path

    def is_file(self, path: str) -> bool:
        return bool((node := self.find(path).node) and not node.is_folder)

    def is_folder(self, path: str) -> bool:
        found = self.find(path)
        return found.path in self._areas or bool(found.node and found.node.is_folder)

    def names_in(self, folder: str) -> list[str]:
        """Raises OSError if the folder is locked."""
        if not self.is_folder(folder):
            return []
        tree, inside = self._split(self.find(folder).path)
        return [node.name for node in tree.children(inside)]

    def matching(self, pattern: str) -> list[str]:
        """Expands each `*`, within one name. A path without one is returned whether or not it exists."""
        above, star, below = pattern.partition("*")
        if not star:
            return [pattern]
        folder, _, start = above.rpartition("/")
        end, slash, rest = below.partition("/")
        names = fnmatch.filter(self.names_in(folder), f"{start}*{end}")
        if not slash:
            return [f"{folder}/{name}" for name in names]
        paths = []
        for name in names:
            if "*" in name:
                raise OSError("A name that holds a star can't be told from a pattern.")
            paths += self.matching(f"{folder}/{name}/{rest}")
        return paths

    def repositories(self, folder: str) -> list[str]:
        tree, inside = self._split(folder)
        area = self._area_of(folder) or ""
        return [posixpath.normpath(f"{area}/{each}") for each in tree.repositories(inside)]

    def content(self, found: Found) -> Content:
        if found.path not in self._contents:
            self._contents[found.path] = self._read(found)
        return self._contents[found.path]

    def pin(self, path: str, via: str = "") -> Pin | None:
        """Returns None if there is no file at the path."""
        found = self.find(path)
        name = shown_path(path)
        is_plain = found.path == posixpath.normpath(path)
        if not self.covers(found.path):
            return None if is_plain else Pin(path=name, fingerprint=LINK_OUT, target=well_formed(found.path), via=via)
        if found.node is None or found.node.is_folder:
            return None
        fingerprint = self.content(found).fingerprint
        if via and found.node.is_executable:  # which decides whether git runs a hook
            fingerprint += ":executable"
        target = "" if is_plain else well_formed(found.path)
        return Pin(path=name, fingerprint=fingerprint, size=found.node.status.st_size, target=target, via=via)

    def _read(self, found: Found) -> Content:
        assert found.node is not None
        status = found.node.status
        if status.st_size <= self._hash_room:
            tree, inside = self._split(found.path)
            with contextlib.suppress(OSError), tree.reading(inside) as file:
                data = file.read(status.st_size + 1)
                self._hash_room -= len(data)
                is_text = len(data) <= MAX_TEXT_BYTES and b"\0" not in data
                return Content(f"sha256:{hashlib.sha256(data).hexdigest()}", data if is_text else None, data[:256])
        return Content(f"unread:{status.st_ino}:{status.st_size}:{status.st_ctime_ns}")

    def _node(self, path: str) -> Node | None:
        if path not in self._nodes:
            tree, inside = self._split(path)
            self._nodes[path] = tree.node(inside)
        return self._nodes[path]

    def _area_of(self, path: str) -> str | None:
        return next((area for area in self._areas if f"{path}/".startswith(f"{area}/")), None)

    def _split(self, path: str) -> tuple[Tree, str]:
        area = self._area_of(path)
        assert area is not None
        return self._areas[area], path.removeprefix(area).lstrip("/") or "."


def shown_path(path: str) -> str:
    """A pin's path is relative to the workspace, unless it is outside."""
    return well_formed(path.removeprefix(f"{WORKSPACE}/"))


def folders_up_from(folder: str) -> list[str]:
    """Returns the folder, and then each one above it but the root."""
    names = folder.split("/")
    return ["/".join(names[:length]) for length in range(len(names), 1, -1)]
