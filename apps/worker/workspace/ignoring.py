"""Which of a workspace's files are not worth comparing. As in git, one that is tracked always is."""

import contextlib
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from apps.core.paths import is_within
from apps.core.text import well_formed
from sandgate_sandbox.tree import Node, Tree

GENERATED = ("__pycache__", "node_modules", ".venv", ".pytest_cache", ".mypy_cache", ".ruff_cache")
MAX_IGNORE_BYTES, MAX_INDEX_BYTES = 64 * 1024, 64 * 2**20
FLAGS_OFFSET, HAS_MORE_FLAGS = 60, 0x4000  # in an entry of git's index


class Ignored:
    """Only the .gitignore files of the start count, or the agent could hide a change by editing one."""

    def __init__(self, tree: Tree, *, left_out: list[str], roots: list[str], patterns: dict[str, str]) -> None:
        """No pattern from above a root applies below it."""
        self.left_out, self.roots, self.patterns = left_out, roots, patterns
        self._tree = tree
        self._kept: set[str] = set()
        self._specs: dict[str, GitIgnoreSpec | None] = {}
        self.keep(roots)

    def keep(self, paths: Iterable[str]) -> None:
        for path in paths:
            while path and path not in self._kept:
                self._kept.add(path)
                path = path.rpartition("/")[0]

    def learn(self, folder: str) -> None:
        with contextlib.suppress(OSError), self._tree.reading(f"{folder}/.gitignore") as file:
            self.patterns[folder] = well_formed(os.fsdecode(file.read(MAX_IGNORE_BYTES))).removeprefix("\ufeff")
        if folder in (".", *self.roots):
            with (
                contextlib.suppress(OSError, ValueError, struct.error),
                self._tree.reading(f"{folder}/.git/index") as file,
            ):
                self.keep(f"{folder}/{path}".removeprefix("./") for path in _tracked(file.read(MAX_INDEX_BYTES)))

    def covers(self, node: Node) -> bool:
        if node.name.lower() == ".git" or node.path in self._kept:
            return node.name.lower() == ".git"
        root = max((each for each in self.roots if is_within(node.path, each)), key=len, default=".")
        path = PurePosixPath(well_formed(node.path))
        if any(is_within(node.path, each) for each in self.left_out) or self._is_generated(node, root):
            return True
        for folder in (str(parent) for parent in path.parents if is_within(str(parent), root)):
            name = str(path.relative_to(folder)) + "/" * node.is_folder
            if (spec := self._spec(folder)) and (verdict := spec.check_file(name).include) is not None:
                return verdict
        return False

    def _is_generated(self, node: Node, root: str) -> bool:
        if any(name in GENERATED for name in PurePosixPath(node.path).relative_to(root).parts):
            return True
        return node.is_folder and (node.name.endswith(".egg-info") or bool(self._tree.node(f"{node.path}/pyvenv.cfg")))

    def _spec(self, folder: str) -> GitIgnoreSpec | None:
        if folder in self.patterns and folder not in self._specs:
            self._specs[folder] = None
            with contextlib.suppress(Exception):  # too large for RE2, so nothing is ignored
                # With Python's own engine, a line of wildcards could hold up the whole worker for hours.
                lines = list(filter(_is_valid, self.patterns[folder].splitlines()))
                self._specs[folder] = GitIgnoreSpec.from_lines(lines, backend="re2")
        return self._specs.get(folder)


def _is_valid(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line], backend="simple")
    except Exception:  # git skips a line that it can't read, whatever is wrong with it
        return False
    return True


def _tracked(index: bytes) -> Iterator[str]:
    """The paths in git's index, in versions 2 to 4 of its format, with SHA-1 ids."""
    _, version, count = struct.unpack_from("!4sII", index)
    position, path = 12, b""
    for _ in range(count):
        [flags] = struct.unpack_from("!H", index, position + FLAGS_OFFSET)
        start, shared = position + FLAGS_OFFSET + (4 if flags & HAS_MORE_FLAGS else 2), b""
        if version == 4:  # first a number: how much to drop from the end of the previous path
            first, second = struct.unpack_from("BB", index, start)
            dropped, length = ((first - 127) * 128 + second, 2) if first > 127 else (first, 1)
            start, shared = start + length, path[: len(path) - dropped]
        end = index.index(b"\0", start)
        if len(path := shared + index[start:end]) > 4096:
            raise ValueError("no path is that long")
        position = end + 1 if version == 4 else position + (end - position + 8) // 8 * 8
        yield os.fsdecode(path)
