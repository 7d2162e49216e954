"""The baseline, which is a copy of the workspace as setup left it, and the differences from it.

The agent controls the workspace, so no program is run on it, not even git. A baseline is two files: `content` has the
files' bytes one after another, and `index.json` has a record for each path.
"""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from typing import BinaryIO

from apps.approvals.diffs.versions import EXECUTABLE_MODE, FILE_MODE, LINK_MODE, MAX_FILE_BYTES, Difference, Version
from apps.core.disk import WriteBudget
from apps.worker.sandboxes.protocol import Workspace
from apps.worker.workspace.ignored_files import IgnoreRules
from sandgate_sandbox.tree import Node, Tree

MAX_COPY_BYTES = 2**30
MAX_FILES = 300_000
# A file that was written this shortly before the copy could be written again with the same times.
CLOCK_STEP_NS = 2 * 10**9


class TooManyFiles(Exception):
    pass


@dataclass(frozen=True)
class _Record:
    """One file of the baseline. The index stores these fields as a list, in this order."""

    mode: str
    stamp: str
    is_stamp_reliable: bool  # if so, the same stamp later means that the file has not changed
    digest: str
    offset: int | None  # where its content starts in the copy, or None if it isn't there
    size: int


def record(workspace: Workspace, left_out: list[str], roots: list[str], keep_going: Callable[[], None]) -> None:
    """Make the baseline. A workspace with too many files gets no index, so it is never compared."""
    tree = workspace.tree
    rules = IgnoreRules(tree, left_out=left_out, roots=roots, patterns={})
    rules.read_folder(".")

    def skip_or_read_rules(node: Node) -> bool:
        is_ignored = rules.ignores(node)
        if node.is_folder and not is_ignored:
            rules.read_folder(node.path)
        return is_ignored

    records = {}
    allowance = WriteBudget()
    workspace.baseline.mkdir(mode=0o700, exist_ok=True)
    with (workspace.baseline / "content").open("wb") as copy, contextlib.suppress(TooManyFiles):
        for node in _scan(tree, skip_or_read_rules):
            keep_going()
            records[node.path] = astuple(_copy_file(tree, node, copy, allowance))
        index = {"version": 1, "left_out": left_out, "roots": roots, "ignores": rules.patterns, "files": records}
        draft = workspace.baseline / "index.draft"  # a trace may read the index at any moment
        draft.write_text(json.dumps(index))
        draft.replace(workspace.baseline / "index.json")


def differences(workspace: Workspace) -> Iterator[Difference]:
    """Yield the differences in the order of their paths.

    Raise TooManyFiles if the workspace has, or began with, more files than can be compared.
    """
    try:
        index = json.loads((workspace.baseline / "index.json").read_text())
    except FileNotFoundError:
        raise TooManyFiles from None
    records = {path: _Record(*fields) for path, fields in index["files"].items()}
    rules = IgnoreRules(workspace.tree, left_out=index["left_out"], roots=index["roots"], patterns=index["ignores"])
    rules.never_ignore(records)
    nodes = {node.path: node for node in _scan(workspace.tree, rules.ignores)}
    # A scan yields a folder only if it can't be read.
    unreadable_folders = tuple(f"{path}/" for path, node in nodes.items() if node.is_folder)
    with (workspace.baseline / "content").open("rb") as copy:
        for path in sorted(records.keys() | nodes.keys()):
            if path.startswith(unreadable_folders):
                continue
            old = records.get(path)
            node = nodes.get(path)
            if old and node and old.is_stamp_reliable and old.stamp == stamp_of(node):
                continue
            after = version_of(workspace.tree, node) if node else None
            if old and after and _is_same(old, after):
                continue
            before = _read_copy(copy, old) if old else None
            yield Difference(path, before, after)


def version_of(tree: Tree, node: Node) -> Version:
    mode = _mode_of(node)
    with contextlib.suppress(OSError):
        if node.is_link:
            return Version(mode, os.fsencode(tree.target_of(node.path)))
        if node.status.st_size <= MAX_FILE_BYTES:
            with tree.reading(node.path) as file:
                return Version(mode, file.read(node.status.st_size))
    return Version(mode, None)


def stamp_of(node: Node) -> str:
    """Return the file's inode, size and time of change, which tell without reading it that it was written."""
    return f"{node.status.st_ino}:{node.status.st_size}:{node.status.st_ctime_ns}"


def _scan(tree: Tree, skip: Callable[[Node], bool]) -> Iterator[Node]:
    for count, node in enumerate(tree.scan(skip=skip)):
        if count == MAX_FILES:
            raise TooManyFiles
        if node.is_file or node.is_link or node.is_folder:
            yield node


def _copy_file(tree: Tree, node: Node, copy: BinaryIO, allowance: WriteBudget) -> _Record:
    version = version_of(tree, node)
    size = len(version.content or b"")
    offset = None
    if version.content is not None and copy.tell() <= MAX_COPY_BYTES:
        offset = copy.tell()
        allowance.spend(size)
        copy.write(version.content)
    # For a file whose content is unknown, the stamp is all that there is to compare.
    is_stamp_reliable = version.content is None or node.status.st_ctime_ns < time.time_ns() - CLOCK_STEP_NS
    return _Record(version.mode, stamp_of(node), is_stamp_reliable, _digest(version), offset, size)


def _read_copy(copy: BinaryIO, old: _Record) -> Version:
    if old.offset is None:
        return Version(old.mode, None)
    return Version(old.mode, os.pread(copy.fileno(), old.size, old.offset))


def _is_same(old: _Record, new: Version) -> bool:
    return new.content is not None and old.mode == new.mode and old.digest == _digest(new)


def _mode_of(node: Node) -> str:
    if node.is_link:
        return LINK_MODE
    return EXECUTABLE_MODE if node.is_executable else FILE_MODE


def _digest(version: Version) -> str:
    return "" if version.content is None else hashlib.sha256(version.content).hexdigest()
