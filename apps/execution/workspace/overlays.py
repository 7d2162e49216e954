"""Reading what a command did from the upper layer of an overlay."""

import contextlib
import posixpath
import stat
from collections.abc import Iterator

from apps.execution.workspace.baseline import Difference, version_of
from sandgate_sandbox.tree import MAX_DEPTH, Node, Tree


def differences(real: Tree, place: str, upper: Tree, folder: str = ".", is_fresh: bool = False) -> Iterator[Difference]:
    """`upper` lies over `place` in `real`. Git's own files come last, since there are many and they say little."""
    is_fresh = is_fresh or upper.is_opaque(folder)
    nodes = {node.name: node for node in _children(upper, folder)}
    there = posixpath.normpath(posixpath.join(place, folder))
    for hidden in _children(real, there) if is_fresh else ():
        if hidden.name not in nodes:
            yield from _deleted(real, hidden)
    for node in sorted(nodes.values(), key=lambda node: (node.name == ".git", node.name == "objects")):
        path = posixpath.normpath(posixpath.join(place, node.path))
        old = real.node(path)
        is_whiteout = stat.S_ISCHR(node.status.st_mode)
        if old and (is_whiteout or old.is_folder != node.is_folder):
            yield from _deleted(real, old)
            old = None
        if node.is_folder and node.path.count("/") < MAX_DEPTH:
            yield from differences(real, place, upper, node.path, is_fresh)
        elif not is_whiteout:
            yield Difference(path, version_of(real, old) if old else None, version_of(upper, node))


def _deleted(real: Tree, top: Node) -> Iterator[Difference]:
    with contextlib.suppress(OSError):
        for node in real.scan(top.path) if top.is_folder else [top]:
            yield Difference(node.path, version_of(real, node), None)


def _children(tree: Tree, folder: str) -> list[Node]:
    try:
        return tree.children(folder)
    except OSError:
        return []
