"""Taking a snapshot. It stores only the files that the one before it lacks."""

import hashlib
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from django.db import connection, transaction

from apps.core.ids import new_id
from apps.core.text import shorten, well_formed
from apps.execution.lease import Lease
from apps.execution.snapshots.index import Content, Index, latest_with_files, read_index, write_index
from apps.execution.snapshots.scanning import Scan, TooLarge, scan
from apps.runs.models import EventKind, Occasion, Snapshot
from apps.sealing import blobs
from sandgate_sandbox.tree import Tree

# Each holds a connection to Postgres while it compresses.
_writers = threading.Semaphore(6)


def take_snapshot(lease: Lease, occasion: Occasion) -> None:
    """`lease.run` must have been read before this, so that later changes still count as unsaved."""
    run, sandboxes = lease.run, lease.sandboxes
    had_processes = bool(sandboxes.list_processes())
    previous = latest_with_files(run.id)
    earlier = read_index(previous) if previous else {}
    connection.close()
    areas = {name: tree.unrestricted for name, tree in sandboxes.backend.areas(run.id).items()}
    snapshot = Snapshot(run_id=run.id, occasion=occasion, pack_ids=list(previous.pack_ids) if previous else [])
    try:
        found = scan(areas, earlier, sandboxes.digests, lease.check)
        sandboxes.digests = {} if had_processes else found.digests  # a write through a mapping can leave no trace
    except TooLarge as error:
        found, snapshot.has_files, snapshot.pack_ids = Scan(), False, []
        snapshot.problem = f"The run's files were not saved, because {error}."
    is_new = found.index != earlier or bool(found.unreadable) or not snapshot.has_files or run.snapshot_failed

    with _writers, transaction.atomic():
        if is_new and snapshot.has_files:
            _store(snapshot, areas, found, lease.check)
        with lease.writing() as writer:
            if snapshot.problem and not writer.run.snapshot_failed:
                writer.add_notice(f"{snapshot.problem} The run stays on its worker, and a crash can lose files.")
            if is_new:
                snapshot.position = writer.run.last_event
                writer.save(snapshot)
                writer.emit(EventKind.RUN_CHANGED)
            writer.run.saved_changes, writer.run.had_processes = run.changes, had_processes
            writer.run.snapshot_failed = bool(snapshot.problem)
    connection.close()


def _store(snapshot: Snapshot, areas: dict[str, Tree], found: Scan, keep_going: Callable[[], None]) -> None:
    if found.fresh:
        snapshot.pack_ids.append(pack_id := new_id("pack"))
        pieces = _pack(areas, found, len(snapshot.pack_ids) - 1, keep_going)
        snapshot.added_bytes = blobs.store(pack_id, pieces, key_id=snapshot.run_id)
    snapshot.added_bytes += write_index(snapshot, found.index)
    snapshot.file_count, snapshot.size = _visible_files(found.index)
    if unreadable := found.unreadable:
        example = shorten(well_formed(unreadable[0]), 100)
        snapshot.problem = f"The snapshot lacks what couldn't be read at {len(unreadable):,} paths, such as {example}."


def _pack(areas: dict[str, Tree], found: Scan, number: int, keep_going: Callable[[], None]) -> Iterator[bytes]:
    """Also fills in each fresh file's content. Its digest is that of the bytes that were really stored."""
    offset = 0
    for path in found.fresh:
        area, _, relative = path.partition("/")
        start, size, digest, stream = offset, 0, hashlib.sha256(), zlib.compressobj(1)
        try:
            with areas[area].reading(relative) as file:
                for chunk in blobs.chunks_of(file, os.fstat(file.fileno()).st_size):
                    keep_going()
                    digest.update(chunk)
                    yield (piece := stream.compress(chunk))
                    size, offset = size + len(chunk), offset + len(piece)
        except OSError as error:
            del found.index[path]
            found.unreadable += [] if isinstance(error, FileNotFoundError) else [path]
            continue
        yield (piece := stream.flush())
        offset += len(piece)
        content = Content(digest.hexdigest(), size, number, start, offset - start)
        found.index[path] = replace(found.index[path], content=content)


def _visible_files(index: Index) -> tuple[int, int]:
    sizes = [entry.content.size for path, entry in index.items() if entry.content and not path.startswith("baseline/")]
    return len(sizes), sum(sizes)
