"""The files under /workspace/outputs."""

import contextlib
from collections.abc import Generator, Iterator
from functools import cached_property
from typing import BinaryIO

from apps.core.paths import WORKSPACE
from apps.core.text import well_formed
from sandgate_sandbox.tree import Node, Tree


class OutputFile:
    def __init__(self, tree: Tree, node: Node, handles: contextlib.ExitStack) -> None:
        self._tree, self._node, self._handles, status = tree, node, handles, node.status
        self.path = well_formed(f"{WORKSPACE}/{node.path}")
        self.size, self.modified_ns = status.st_size * node.is_file, status.st_mtime_ns
        self.version = f"{status.st_ino}:{status.st_size}:{status.st_ctime_ns}"

    @cached_property
    def content(self) -> BinaryIO | None:
        """None if it is a link, a special file or unreadable. On another machine, this is what downloads it."""
        with contextlib.suppress(OSError):
            return self._handles.enter_context(self._tree.reading(self._node.path))
        return None


def outputs_in(tree: Tree, since_ns: int) -> Generator[OutputFile, None, None]:
    top = tree.node("outputs")
    for node in _below(tree, top) if top else ():
        if max(node.status.st_mtime_ns, node.status.st_ctime_ns) >= since_ns:
            with contextlib.ExitStack() as handles:
                yield OutputFile(tree, node, handles)


def _below(tree: Tree, top: Node) -> Iterator[Node]:
    try:
        yield from tree.scan(top.path)
    except OSError:  # it is no folder, or a locked one
        yield top
