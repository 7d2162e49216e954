"""Reading what a command did from the upper layers of its overlays."""

import posixpath
import stat
from collections.abc import Iterator, Mapping

from apps.approvals.shapes import ChangeKind
from apps.worker.workspace.baseline import Difference, version_of
from sandgate_sandbox.tree import MAX_DEPTH, Node, Tree


class Overlays:
    """Finding the changes reads as few files as it can, so that all of them can be counted."""

    def __init__(self, real: Tree, layers: Mapping[str, Tree]) -> None:
        """`layers` has each upper layer by its place in `real`."""
        self._real = real
        self._layers = layers
        self.has_closed_folders = False  # whose files could not be listed

    def changes(self) -> Iterator[tuple[str, ChangeKind]]:
        for place, upper in self._layers.items():
            yield from self._changes_in(place, upper, ".", was_there=True, is_fresh=False)

    def difference(self, path: str, kind: ChangeKind) -> Difference:
        before = after = None
        if kind != "added" and (old := self._real.node(path)):
            before = version_of(self._real, old)
        place = top if (top := path.partition("/")[0]) in self._layers else "."
        upper = self._layers[place]
        if kind != "deleted" and (new := upper.node(posixpath.relpath(f"/{path}", f"/{place}"))):
            after = version_of(upper, new)
        return Difference(path, before, after)

    def _changes_in(
        self, place: str, upper: Tree, folder: str, *, was_there: bool, is_fresh: bool
    ) -> Iterator[tuple[str, ChangeKind]]:
        """A fresh folder was removed and made again, which deleted all that it doesn't hold now."""
        is_fresh = is_fresh or upper.is_opaque(folder)
        new_nodes = self._children(upper, folder)
        old_nodes = self._children(self._real, _joined(place, folder)) if was_there else {}
        for name, hidden in old_nodes.items():
            if is_fresh and name not in new_nodes:
                yield from self._deleted(hidden)
        for name, new in new_nodes.items():
            old = old_nodes.get(name)
            is_whiteout = stat.S_ISCHR(new.status.st_mode)
            if old and (is_whiteout or old.is_folder != new.is_folder):
                yield from self._deleted(old)
                old = None
            if is_whiteout:
                continue
            if new.is_folder and new.path.count("/") >= MAX_DEPTH:
                self.has_closed_folders = True
            elif new.is_folder:
                yield from self._changes_in(place, upper, new.path, was_there=old is not None, is_fresh=is_fresh)
            elif old is None:
                yield _joined(place, new.path), "added"
            elif self._differs(old, upper, new):
                yield old.path, "modified"

    def _differs(self, old: Node, upper: Tree, new: Node) -> bool:
        if old.status.st_size != new.status.st_size:
            return True
        before = version_of(self._real, old)
        return before.content is None or before != version_of(upper, new)

    def _deleted(self, top: Node) -> Iterator[tuple[str, ChangeKind]]:
        try:
            for node in self._real.scan(top.path) if top.is_folder else [top]:
                self.has_closed_folders |= node.is_folder
                yield node.path, "deleted"
        except OSError:
            self.has_closed_folders = True
            yield top.path, "deleted"

    def _children(self, tree: Tree, folder: str) -> dict[str, Node]:
        try:
            return {node.name: node for node in tree.children(folder)}
        except OSError:  # a command can lock a folder after it has deleted what was there
            self.has_closed_folders = True
            return {}


def _joined(place: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(place, path))
