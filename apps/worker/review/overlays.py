"""Reading what a rehearsed command did from the upper layers of its overlays.

An upper layer holds all that the command wrote. A deleted file is marked there by a whiteout, which is a character
device. A folder that was removed and made again is marked as opaque.
"""

import posixpath
import stat
from collections.abc import Iterator, Mapping

from apps.approvals.change_ranking import ChangedPath
from apps.approvals.diffs.versions import Difference
from apps.approvals.shapes import ChangeKind
from apps.worker.workspace.baseline import version_of
from sandgate_sandbox.tree import MAX_DEPTH, Node, Tree


class OverlayChanges:
    def __init__(self, workspace: Tree, layers: Mapping[str, Tree]) -> None:
        """`layers` has each upper layer by its mount point in the workspace."""
        self.has_unlisted_folders = False  # whether a folder was locked or too deep, so that its files are missing
        self._workspace = workspace
        self._layers = layers

    def changed_paths(self) -> Iterator[ChangedPath]:
        """Yield every change. This reads as few files as it can, so that all changes can be counted."""
        for mount_point in self._layers:
            yield from self._changes_in(mount_point, ".", existed=True, is_remade=False)

    def difference(self, path: str, kind: ChangeKind) -> Difference:
        old = None if kind == "added" else self._workspace.node(path)
        before = version_of(self._workspace, old) if old else None
        mount_point = max((each for each in self._layers if path.startswith(f"{each}/")), key=len, default=".")
        upper = self._layers[mount_point]
        new = None if kind == "deleted" else upper.node(posixpath.relpath(f"/{path}", f"/{mount_point}"))
        after = version_of(upper, new) if new else None
        return Difference(path, before, after)

    def _changes_in(self, mount_point: str, folder: str, *, existed: bool, is_remade: bool) -> Iterator[ChangedPath]:
        """Yield the changes below one folder of a layer. `is_remade` says that a folder above it is opaque."""
        upper = self._layers[mount_point]
        is_remade = is_remade or upper.is_opaque(folder)
        new_nodes = self._children(upper, folder)
        old_nodes = self._children(self._workspace, _join(mount_point, folder)) if existed else {}
        if is_remade:  # all that the folder doesn't hold now was deleted with it
            for name, node in old_nodes.items():
                if name not in new_nodes:
                    yield from self._deletions_of(node)
        for name, new in new_nodes.items():
            old = old_nodes.get(name)
            is_whiteout = stat.S_ISCHR(new.status.st_mode)
            if old and (is_whiteout or old.is_folder != new.is_folder):
                yield from self._deletions_of(old)
                old = None
            if is_whiteout:
                continue
            if new.is_folder and new.path.count("/") >= MAX_DEPTH:
                self.has_unlisted_folders = True
            elif new.is_folder:
                yield from self._changes_in(mount_point, new.path, existed=old is not None, is_remade=is_remade)
            elif old is None:
                yield _join(mount_point, new.path), "added"
            elif self._differs(old, upper, new):
                yield old.path, "modified"

    def _differs(self, old: Node, upper: Tree, new: Node) -> bool:
        if old.status.st_size != new.status.st_size:
            return True
        before = version_of(self._workspace, old)
        return before.content is None or before != version_of(upper, new)

    def _deletions_of(self, deleted: Node) -> Iterator[ChangedPath]:
        if not deleted.is_folder:
            yield deleted.path, "deleted"
            return
        try:
            for node in self._workspace.scan(deleted.path):
                if node.is_folder:  # a scan yields a folder only if it can't be read
                    self.has_unlisted_folders = True
                yield node.path, "deleted"
        except OSError:
            self.has_unlisted_folders = True
            yield deleted.path, "deleted"

    def _children(self, tree: Tree, folder: str) -> dict[str, Node]:
        try:
            return {node.name: node for node in tree.children(folder)}
        except OSError:  # a command can lock a folder after it has deleted what was there
            self.has_unlisted_folders = True
            return {}


def _join(mount_point: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(mount_point, path))
