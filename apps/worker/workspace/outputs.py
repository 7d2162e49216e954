"""Finding the files under /workspace/outputs."""

import contextlib
from collections.abc import Generator, Iterator
from functools import cached_property
from typing import BinaryIO

from apps.core.text import well_formed
from apps.worker.workspace.baseline import stamp_of
from sandgate_sandbox.places import WORKSPACE
from sandgate_sandbox.tree import Node, Tree


class OutputFile:
    def __init__(self, tree: Tree, node: Node, open_files: contextlib.ExitStack) -> None:
        self.path = well_formed(f"{WORKSPACE}/{node.path}")
        self.size = node.status.st_size if node.is_file else 0
        self.modified_ns = node.status.st_mtime_ns
        self.stamp = stamp_of(node)
        self._tree = tree
        self._node = node
        self._open_files = open_files

    @cached_property
    def content(self) -> BinaryIO | None:
        """Open the file, which downloads it if it is on another machine.

        Return None for a link, a special file, or a file that can't be read.
        """
        with contextlib.suppress(OSError):
            return self._open_files.enter_context(self._tree.reading(self._node.path))
        return None


def outputs_in(tree: Tree, since_ns: int) -> Generator[OutputFile, None, None]:
    """Yield the outputs that have changed since a time. Each is closed when the next is asked for."""
    top = tree.node("outputs")
    if top is None:
        return
    for node in _nodes_below(tree, top):
        if max(node.status.st_mtime_ns, node.status.st_ctime_ns) >= since_ns:
            with contextlib.ExitStack() as open_files:
                yield OutputFile(tree, node, open_files)


def _nodes_below(tree: Tree, top: Node) -> Iterator[Node]:
    try:
        yield from tree.scan(top.path)
    except OSError:  # it is no folder, or a locked one
        yield top
