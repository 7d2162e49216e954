"""A copy of the workspace as setup left it, and what has changed since. No program runs on it, not even git."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass

from apps.core.disk import Allowance
from apps.worker.sandboxes.protocol import Workspace
from apps.worker.workspace.ignoring import Ignored
from sandgate_sandbox.tree import Node, Tree

MAX_FILE_BYTES = 20 * 2**20
MAX_COPY_BYTES = 2**30
MAX_FILES = 300_000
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
    is_masked: bool = False


@dataclass(frozen=True)
class _Record:
    mode: str
    stamp: str
    is_settled: bool
    digest: str
    offset: int | None  # of its content in the copy
    size: int


def record(workspace: Workspace, left_out: list[str], roots: list[str], keep_going: Callable[[], None]) -> None:
    tree, records = workspace.tree, {}
    ignored = Ignored(tree, left_out=left_out, roots=roots, patterns={})
    ignored.learn(".")

    def skip(node: Node) -> bool:
        if not (is_ignored := ignored.covers(node)) and node.is_folder:
            ignored.learn(node.path)
        return is_ignored

    allowance = Allowance()
    workspace.baseline.mkdir(mode=0o700, exist_ok=True)
    with (workspace.baseline / "content").open("wb") as copy, contextlib.suppress(TooManyFiles):
        for node in _nodes(tree, skip):
            keep_going()
            version = version_of(tree, node)
            content = version.content or b""
            offset = None if version.content is None or copy.tell() > MAX_COPY_BYTES else copy.tell()
            if offset is not None:
                allowance.spend(len(content))
                copy.write(content)
            is_settled = version.content is None or node.status.st_ctime_ns < time.time_ns() - CLOCK_STEP_NS
            kept = _Record(version.mode, _stamp(node), is_settled, _digest(version), offset, len(content))
            records[node.path] = astuple(kept)
        index = {"version": 1, "left_out": left_out, "roots": roots, "ignores": ignored.patterns, "files": records}
        (workspace.baseline / "index.json").write_text(json.dumps(index))


def differences(workspace: Workspace) -> Iterator[Difference]:
    """By path. Raises TooManyFiles if the workspace has, or began with, more than can be compared."""
    try:
        index = json.loads((workspace.baseline / "index.json").read_text())
    except FileNotFoundError:
        raise TooManyFiles from None
    records = {path: _Record(*fields) for path, fields in index["files"].items()}
    ignored = Ignored(workspace.tree, left_out=index["left_out"], roots=index["roots"], patterns=index["ignores"])
    ignored.keep(records)
    nodes = {node.path: node for node in _nodes(workspace.tree, ignored.covers)}
    unreadable = tuple(f"{path}/" for path, node in nodes.items() if node.is_folder)
    with (workspace.baseline / "content").open("rb") as copy:
        for path in sorted(records.keys() | nodes.keys()):
            old, node = records.get(path), nodes.get(path)
            if path.startswith(unreadable) or (old and node and old.is_settled and old.stamp == _stamp(node)):
                continue
            after = version_of(workspace.tree, node) if node else None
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


def version_of(tree: Tree, node: Node) -> Version:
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
