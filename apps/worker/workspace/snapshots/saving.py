"""Taking a snapshot. It stores only the files that the one before it lacks."""

import contextlib
import hashlib
import os
import threading
import zlib
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial

from django.db import connection, transaction

from apps.core.errors import DiskFull
from apps.core.ids import new_id
from apps.core.text import shorten, well_formed
from apps.runs.models import EventKind, Occasion, Snapshot
from apps.runs.snapshots import Content, Index, latest_with_files, read_index, write_index
from apps.sealing import blobs
from apps.worker.host.lease import Lease
from apps.worker.workspace.snapshots.scanning import Scan, TooLarge, scan
from apps.worker.workspace.staging import staging
from sandgate_sandbox.tree import Tree

NO_ROOM = "The run's files were not saved, because the server's disk has too little room. They will be once it has."
# Each holds a connection to Postgres while it writes.
_writers = threading.Semaphore(6)


def take_snapshot(lease: Lease, occasion: Occasion) -> None:
    """`lease.run` must have been read before this, so that later changes still count as unsaved."""
    run, sandboxes = lease.run, lease.sandboxes
    had_processes = bool(sandboxes.list_processes())
    previous = latest_with_files(run.id)
    earlier = read_index(previous) if previous else {}
    connection.close()
    areas = {name: tree.unrestricted for name, tree in sandboxes.backend.areas(run.id).items()}
    record = partial(_record, lease, run.changes, had_processes)
    refused = Snapshot(run_id=run.id, occasion=occasion, has_files=False)
    found = Scan()
    try:
        found = scan(areas, earlier, sandboxes.file_digests, lease.check)
        sandboxes.file_digests = {} if had_processes else found.digests  # a write through a mapping can leave no trace
        if found.index != earlier or found.unreadable or run.snapshot_failed:
            snapshot = Snapshot(run_id=run.id, occasion=occasion, pack_ids=list(previous.pack_ids) if previous else [])
            _store(snapshot, areas, found, lease.check, record)
        else:
            record(None)
    except TooLarge as error:
        refused.problem = f"The run's files were not saved, because {error}."
        record(refused)
    except DiskFull:
        refused.problem = NO_ROOM
        refused.size = max(found.fresh_size, 1)
        record(refused)
    connection.close()


def _store(
    snapshot: Snapshot,
    areas: dict[str, Tree],
    found: Scan,
    keep_going: Callable[[], None],
    record: Callable[[Snapshot], None],
) -> None:
    with staging() as stage:
        # Closing the generator closes the file that it was reading, whose space could otherwise not be freed.
        with contextlib.closing(_pack(areas, found, len(snapshot.pack_ids), keep_going)) as pieces:
            pack = stage.add(pieces)
        snapshot.file_count, snapshot.size = _visible_files(found.index)
        if unreadable := found.unreadable:
            example = shorten(well_formed(unreadable[0]), 100)
            count = len(unreadable)
            snapshot.problem = f"The snapshot lacks what couldn't be read at {count:,} paths, such as {example}."
        with _writers, transaction.atomic():
            if found.fresh:
                snapshot.pack_ids.append(pack_id := new_id("pack"))
                snapshot.added_bytes = blobs.store(pack_id, stage.read(pack), key_id=snapshot.run_id)
            snapshot.added_bytes += write_index(snapshot, found.index)
            record(snapshot)


def _record(lease: Lease, changes: int, had_processes: bool, snapshot: Snapshot | None) -> None:
    """`snapshot` is None if the files are as the latest one has them."""
    problem = snapshot.problem if snapshot else ""
    with lease.writing() as writer:
        if problem and not writer.run.snapshot_failed:
            writer.add_notice(f"{problem} The run stays on its worker, and a crash can lose files.")
            if problem == NO_ROOM:
                writer.add_note(f"{problem} Delete the files that you no longer need.")
        if snapshot:
            snapshot.position = writer.run.last_event
            writer.save(snapshot)
            writer.emit(EventKind.RUN_CHANGED)
        writer.run.saved_changes = changes
        writer.run.had_processes = had_processes
        writer.run.snapshot_failed = bool(problem)


def _pack(
    areas: dict[str, Tree], found: Scan, number: int, keep_going: Callable[[], None]
) -> Generator[bytes, None, None]:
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
