"""A copy of the workspace as setup left it, and what has changed since. No program runs on it, not even git."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from apps.sandboxes.protocol import Workspace
from apps.sandboxes.tree import Node, Tree

MAX_FILE_BYTES = 20 * 2**20
MAX_COPY_BYTES = 2**30
MAX_FILES = 300_000
MAX_IGNORE_BYTES = 64 * 1024
GENERATED = ("__pycache__", "node_modules", ".venv", ".pytest_cache", ".mypy_cache", ".ruff_cache")
# A file that was written this shortly before the copy could be written again with the same times.
CLOCK_STEP_NS = 2 * 10**9
FILE, EXECUTABLE, LINK = "100644", "100755", "120000"


class TooManyFiles(Exception):
    pass


@dataclass(frozen=True)
class Version:
    mode: str  # as git writes it
    content: bytes | None  # None if it is too large to compare, or can't be read


@dataclass(frozen=True)
class Difference:
    path: str
    before: Version | None
    after: Version | None


@dataclass(frozen=True)
class _Record:
    mode: str
    stamp: str
    is_settled: bool
    digest: str
    offset: int | None  # of its content in the copy
    size: int


class _Ignored:
    """Only the .gitignore files of the start count, or the agent could hide a change by editing one."""

    def __init__(self, folders: Sequence[str], patterns: dict[str, str]) -> None:
        self.folders, self.patterns = list(folders), patterns
        self._specs: dict[str, GitIgnoreSpec | None] = {}

    def learn(self, tree: Tree, folder: str) -> None:
        with contextlib.suppress(OSError), tree.reading(f"{folder}/.gitignore") as file:
            self.patterns[folder] = os.fsdecode(file.read(MAX_IGNORE_BYTES)).removeprefix("\ufeff")

    def covers(self, node: Node) -> bool:
        if node.path in self.folders or node.name.lower() == ".git" or (node.is_folder and node.name in GENERATED):
            return True
        path = PurePosixPath(node.path)
        for folder in (str(parent) for parent in path.parents if str(parent) in self.patterns):
            spec, name = self._spec(folder), str(path.relative_to(folder)) + "/" * node.is_folder
            if spec and (verdict := spec.check_file(name).include) is not None:
                return verdict
        return False

    def _spec(self, folder: str) -> GitIgnoreSpec | None:
        if folder not in self._specs:
            # Many wildcards in one line can take a regular expression exponential time.
            lines = [line for line in self.patterns[folder].splitlines() if line.count("*") <= 6 and _is_valid(line)]
            self._specs[folder] = GitIgnoreSpec.from_lines(lines)
        return self._specs[folder]


def record(workspace: Workspace, left_out: Sequence[str], keep_going: Callable[[], None]) -> None:
    tree, ignored, records = workspace.tree, _Ignored(left_out, {}), {}
    ignored.learn(tree, ".")

    def skip(node: Node) -> bool:
        if not (is_ignored := ignored.covers(node)) and node.is_folder:
            ignored.learn(tree, node.path)
        return is_ignored

    workspace.baseline.mkdir(mode=0o700, exist_ok=True)
    with (workspace.baseline / "content").open("wb") as copy, contextlib.suppress(TooManyFiles):
        for node in _nodes(tree, skip):
            keep_going()
            version = _version(tree, node)
            content = version.content or b""
            offset = None if version.content is None or copy.tell() > MAX_COPY_BYTES else copy.tell()
            copy.write(b"" if offset is None else content)
            is_settled = version.content is None or node.status.st_ctime_ns < time.time_ns() - CLOCK_STEP_NS
            kept = _Record(version.mode, _stamp(node), is_settled, _digest(version), offset, len(content))
            records[node.path] = astuple(kept)
        index = {"version": 1, "left_out": ignored.folders, "ignores": ignored.patterns, "files": records}
        (workspace.baseline / "index.json").write_text(json.dumps(index))


def differences(workspace: Workspace) -> Iterator[Difference]:
    """By path. Raises TooManyFiles if the workspace has, or began with, more than can be compared."""
    try:
        index = json.loads((workspace.baseline / "index.json").read_text())
    except FileNotFoundError:
        raise TooManyFiles from None
    records = {path: _Record(*fields) for path, fields in index["files"].items()}
    nodes = {node.path: node for node in _nodes(workspace.tree, _Ignored(index["left_out"], index["ignores"]).covers)}
    unreadable = tuple(f"{path}/" for path, node in nodes.items() if node.is_folder)
    with (workspace.baseline / "content").open("rb") as copy:
        for path in sorted(records.keys() | nodes.keys()):
            old, node = records.get(path), nodes.get(path)
            if path.startswith(unreadable) or (old and node and old.is_settled and old.stamp == _stamp(node)):
                continue
            after = _version(workspace.tree, node) if node else None
            if old and after and after.content is not None and (old.mode, old.digest) == (after.mode, _digest(after)):
                continue
            content = os.pread(copy.fileno(), old.size, old.offset) if old and old.offset is not None else None
            yield Difference(path, Version(old.mode, content) if old else None, after)


def _nodes(tree: Tree, skip: Callable[[Node], bool]) -> Iterator[Node]:
    for count, node in enumerate(tree.scan(skip=skip)):
        if count == MAX_FILES:
            raise TooManyFiles
        if node.is_file or node.is_link or node.is_folder:
            yield node


def _version(tree: Tree, node: Node) -> Version:
    mode = LINK if node.is_link else EXECUTABLE if node.is_executable else FILE
    with contextlib.suppress(OSError):
        if node.is_link:
            return Version(mode, os.fsencode(tree.target_of(node.path)))
        if node.status.st_size <= MAX_FILE_BYTES:
            with tree.reading(node.path) as file:
                return Version(mode, file.read(node.status.st_size))
    return Version(mode, None)


def _stamp(node: Node) -> str:
    return f"{node.status.st_ino}:{node.status.st_size}:{node.status.st_ctime_ns}"


def _digest(version: Version) -> str:
    return "" if version.content is None else hashlib.sha256(version.content).hexdigest()


def _is_valid(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except Exception:  # git skips a line that it can't read, whatever is wrong with it
        return False
    return True
