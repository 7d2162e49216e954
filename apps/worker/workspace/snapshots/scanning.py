"""Finding what a run's folder holds, and which of its files the previous snapshot lacks.

The folder is made of areas, such as the workspace and the home folder. A path in an index starts with its area's name.
"""

import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from django.conf import settings

from apps.runs.snapshots import Content, Entry, Index
from apps.sealing import blobs
from apps.worker.workspace.baseline import CLOCK_STEP_NS, MAX_FILES, stamp_of
from sandgate_sandbox.tree import MAX_DEPTH, Node, Tree

Digests = dict[str, str]  # by a file's stamp


class TooLarge(Exception):
    pass


@dataclass
class Scan:
    index: Index = field(default_factory=dict)  # the entries of `new_files` have no content yet
    new_files: list[str] = field(default_factory=list)  # the paths whose content has to be stored
    unreadable: list[str] = field(default_factory=list)
    digests: Digests = field(default_factory=dict)  # these spare the next scan from reading the same files
    size: int = 0
    new_size: int = 0


class Scanner:
    def __init__(self, previous_index: Index, known_digests: Digests, keep_going: Callable[[], None]) -> None:
        self._previous_index = previous_index
        self._known_digests = known_digests
        self._keep_going = keep_going
        self._started_ns = time.time_ns()
        contents = [entry.content for entry in previous_index.values() if entry.content]
        self._stored_by_digest = {content.digest: content for content in contents}
        self._stored_sizes = {content.size for content in contents}
        self._scan = Scan()

    def scan(self, areas: dict[str, Tree]) -> Scan:
        """Raise TooLarge if the areas hold more than a snapshot may."""
        for area, tree in areas.items():
            self._add_area(area, tree)
        return self._scan

    def _add_area(self, area: str, tree: Tree) -> None:
        unreadable: list[str] = []
        for node in _walk(tree, ".", unreadable.append):
            self._keep_going()
            if len(self._scan.index) >= MAX_FILES:
                raise TooLarge(f"there are over {MAX_FILES:,} of them")
            try:
                self._add_node(f"{area}/{node.path}", tree, node)
            except FileNotFoundError:
                continue
            except OSError:
                unreadable.append(node.path)
        self._scan.unreadable += [f"{area}/{path}" for path in unreadable]

    def _add_node(self, path: str, tree: Tree, node: Node) -> None:
        if node.is_link:
            self._scan.index[path] = Entry("link", target=tree.target_of(node.path))
        elif node.is_folder:
            self._scan.index[path] = Entry("folder", node.status.st_mode & 0o777)
        elif node.is_file:
            self._add_file(path, tree, node)

    def _add_file(self, path: str, tree: Tree, node: Node) -> None:
        status = node.status
        self._scan.size += status.st_size
        if self._scan.size > settings.SNAPSHOT_BYTES:
            raise TooLarge(f"they are over the limit of {settings.SNAPSHOT_BYTES >> 20:,} MiB")
        content = self._find_stored_content(path, tree, node)
        self._scan.index[path] = Entry("file", status.st_mode & 0o777, status.st_mtime_ns, content=content)
        if content is None:
            self._scan.new_files.append(path)
            self._scan.new_size += status.st_size

    def _find_stored_content(self, path: str, tree: Tree, node: Node) -> Content | None:
        if node.status.st_size not in self._stored_sizes:
            return None
        stamp = stamp_of(node)
        digest = self._known_digests.get(stamp) or _read_digest(tree, node)
        if node.status.st_ctime_ns < self._started_ns - CLOCK_STEP_NS:
            self._scan.digests[stamp] = digest
        # The same bytes can be stored twice. A file keeps its own copy, so that an unchanged index compares as equal.
        previous = self._previous_index.get(path)
        if previous and previous.content and previous.content.digest == digest:
            return previous.content
        return self._stored_by_digest.get(digest)


def _walk(tree: Tree, folder: str, on_unreadable: Callable[[str], None]) -> Iterator[Node]:
    """Yield all that is below the folder. Unlike `Tree.scan`, this includes the folders."""
    try:
        children = tree.children(folder)
    except FileNotFoundError:
        return
    except OSError:
        on_unreadable(folder)
        return
    for node in children:
        yield node
        if node.is_folder and node.path.count("/") >= MAX_DEPTH:
            on_unreadable(node.path)
        elif node.is_folder:
            yield from _walk(tree, node.path, on_unreadable)


def _read_digest(tree: Tree, node: Node) -> str:
    digest = hashlib.sha256()
    with tree.reading(node.path) as file:
        for chunk in blobs.chunks_of(file, node.status.st_size):
            digest.update(chunk)
    return digest.hexdigest()
