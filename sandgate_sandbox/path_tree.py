"""A tree for Windows, which can't open a name inside an open folder. It checks a path and then uses it."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from sandgate_sandbox.tree import Node, Tree, names_in


class PathTree(Tree):
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def children(self, path: str) -> list[Node]:
        names = sorted(os.listdir(self._real_path(path)))
        nodes = [self.node(str(PurePosixPath(path, name))) for name in names]
        return [node for node in nodes if node]

    def node(self, path: str) -> Node | None:
        with contextlib.suppress(OSError):
            return Node(path, self._in_real_folder(path).lstat())
        return None

    def reading(self, path: str) -> BinaryIO:
        file = self._real_path(path)
        if file.exists() and not file.is_file():
            raise OSError(errno.EINVAL, "Not a regular file")
        return file.open("rb")

    def target_of(self, link: str) -> str:
        return os.readlink(self._in_real_folder(link))

    def make_folder(self, path: str) -> None:
        self._real_path(path).mkdir(parents=True, exist_ok=True)

    def write(self, path: str, chunks: Iterable[bytes], *, is_executable: bool = False) -> None:
        target = self._in_real_folder(path)
        if target == self._root:  # its draft would be outside the tree
            raise OSError(errno.EISDIR, "Is a directory")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".sandgate-{secrets.token_hex(8)}")
        try:
            with draft.open("xb") as file:
                file.writelines(chunks)
            draft.chmod(0o755 if is_executable else 0o644)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def set_status(self, path: str, mode: int, modified_ns: int | None = None) -> None:
        if modified_ns is not None:
            os.utime(self._real_path(path), ns=(modified_ns, modified_ns))
        self._real_path(path).chmod(mode & 0o777)

    def link(self, path: str, target: str) -> None:
        self._in_real_folder(path).parent.mkdir(parents=True, exist_ok=True)
        self._in_real_folder(path).symlink_to(target)

    def _real_path(self, path: str) -> Path:
        """Return the path on this machine. No name in it may be a link."""
        place = self._in_real_folder(path)
        _require_real(place)
        return place

    def _in_real_folder(self, path: str) -> Path:
        """Return the path on this machine. Only its last name may be a link."""
        if "\\" in path or ":" in path:
            raise OSError(errno.EINVAL, "Not a path inside the folder")
        place = self._root.joinpath(*names_in(path))
        _require_real(place.parent)
        return place


def _require_real(place: Path) -> None:
    # Path.resolve won't do, because before Python 3.13 it raises RuntimeError on a loop.
    if Path(os.path.realpath(place)) != place:
        raise OSError(errno.ELOOP, "It leads through a link")
