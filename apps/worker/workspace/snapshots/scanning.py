"""Finding what a run's folder holds, and which of it no earlier snapshot has."""

import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from django.conf import settings

from apps.runs.snapshots import Content, Entry, Index
from apps.sealing import blobs
from apps.worker.workspace.baseline import CLOCK_STEP_NS, MAX_FILES
from sandgate_sandbox.tree import MAX_DEPTH, Node, Tree

Digests = dict[str, str]  # by a file's inode, size and time of change


class TooLarge(Exception):
    pass


@dataclass
class Scan:
    index: Index = field(default_factory=dict)  # the files in `fresh` have no content yet
    fresh: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    digests: Digests = field(default_factory=dict)
    size: int = 0
    fresh_size: int = 0


def scan(areas: dict[str, Tree], earlier: Index, digests: Digests, keep_going: Callable[[], None]) -> Scan:
    found, started_ns = Scan(), time.time_ns()
    stored: dict[str, Content] = {entry.content.digest: entry.content for entry in earlier.values() if entry.content}
    sizes = {content.size for content in stored.values()}

    def add(area: str, node: Node) -> None:
        path, status = f"{area}/{node.path}", node.status
        if node.is_link:
            found.index[path] = Entry("link", target=areas[area].target_of(node.path))
        elif node.is_folder:
            found.index[path] = Entry("folder", status.st_mode & 0o777)
        elif node.is_file:
            found.size += status.st_size
            if found.size > settings.SNAPSHOT_BYTES:
                raise TooLarge(f"they are over the limit of {settings.SNAPSHOT_BYTES >> 20:,} MiB")
            stamp, digest = f"{status.st_ino}:{status.st_size}:{status.st_ctime_ns}", ""
            if status.st_size in sizes:
                digest = digests.get(stamp) or _digest(areas[area], node)
                if status.st_ctime_ns < started_ns - CLOCK_STEP_NS:
                    found.digests[stamp] = digest
            before = earlier[path].content if path in earlier else None
            content = before if before and before.digest == digest else stored.get(digest)
            found.index[path] = Entry("file", status.st_mode & 0o777, status.st_mtime_ns, content=content)
            if digest not in stored:
                found.fresh.append(path)
                found.fresh_size += status.st_size

    for area, tree in areas.items():
        unreadable: list[str] = []
        for node in _walk(tree, ".", unreadable.append):
            keep_going()
            if len(found.index) >= MAX_FILES:
                raise TooLarge(f"there are over {MAX_FILES:,} of them")
            try:
                add(area, node)
            except FileNotFoundError:
                continue
            except OSError:
                unreadable.append(node.path)
        found.unreadable += (f"{area}/{path}" for path in unreadable)
    return found


def _walk(tree: Tree, folder: str, on_unreadable: Callable[[str], None]) -> Iterator[Node]:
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


def _digest(tree: Tree, node: Node) -> str:
    digest = hashlib.sha256()
    with tree.reading(node.path) as file:
        for chunk in blobs.chunks_of(file, node.status.st_size):
            digest.update(chunk)
    return digest.hexdigest()
