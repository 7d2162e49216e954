"""Taking a snapshot of a run's files.

A snapshot stores only the files that the one before it lacks. Those go into one new pack, which is a blob of
separately compressed files. The snapshot's index says for each path in which pack its content lies, and where.
"""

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
from apps.worker.workspace.snapshots.scanning import Scan, Scanner, TooLarge
from apps.worker.workspace.staging import staging_file
from sandgate_sandbox.tree import Tree

NO_ROOM = "The run's files were not saved, because the server's disk has too little room. They will be once it has."
# Only a few snapshots are written at once, because each holds a connection to Postgres meanwhile.
_writing_slots = threading.Semaphore(6)


def take_snapshot(lease: Lease, occasion: Occasion) -> None:
    """Save the run's files if they have changed, or record why they could not be saved.

    `lease.run` must have been read before this call, so that later changes still count as unsaved.
    """
    run = lease.run
    sandboxes = lease.sandboxes
    had_processes = bool(sandboxes.list_processes())
    previous = latest_with_files(run.id)
    previous_index = read_index(previous) if previous else {}
    connection.close()
    areas = {name: tree.unrestricted for name, tree in sandboxes.backend.areas(run.id).items()}
    record = partial(_record_outcome, lease, run.changes, had_processes)
    refused = Snapshot(run_id=run.id, occasion=occasion, has_files=False)
    scan = Scan()
    try:
        scan = Scanner(previous_index, sandboxes.file_digests, lease.check).scan(areas)
        # A live process can write through a memory mapping, which may leave the file's stamp as it was.
        sandboxes.file_digests = {} if had_processes else scan.digests
        if scan.index != previous_index or scan.unreadable or run.snapshot_failed:
            pack_ids = list(previous.pack_ids) if previous else []
            _store(Snapshot(run_id=run.id, occasion=occasion, pack_ids=pack_ids), areas, scan, lease.check, record)
        else:
            record(None)
    except TooLarge as error:
        refused.problem = f"The run's files were not saved, because {error}."
        record(refused)
    except DiskFull:
        refused.problem = NO_ROOM
        refused.size = max(scan.new_size, 1)  # the snapshot is tried again once the disk has this much room
        record(refused)
    connection.close()


def _store(
    snapshot: Snapshot,
    areas: dict[str, Tree],
    scan: Scan,
    keep_going: Callable[[], None],
    record: Callable[[Snapshot], None],
) -> None:
    with staging_file() as staging:
        # Closing the generator closes the file that it was reading, whose space could otherwise not be freed.
        with contextlib.closing(_pack_new_files(areas, scan, len(snapshot.pack_ids), keep_going)) as pieces:
            pack = staging.add(pieces)
        sizes = _sizes_outside_baseline(scan.index)
        snapshot.file_count = len(sizes)
        snapshot.size = sum(sizes)
        if scan.unreadable:
            example = shorten(well_formed(scan.unreadable[0]), 100)
            count = len(scan.unreadable)
            snapshot.problem = f"The snapshot lacks what couldn't be read at {count:,} paths, such as {example}."
        with _writing_slots, transaction.atomic():
            if scan.new_files:
                pack_id = new_id("pack")
                snapshot.pack_ids.append(pack_id)
                snapshot.added_bytes = blobs.store(pack_id, staging.read(pack), key_id=snapshot.run_id)
            snapshot.added_bytes += write_index(snapshot, scan.index)
            record(snapshot)


def _record_outcome(lease: Lease, changes: int, had_processes: bool, snapshot: Snapshot | None) -> None:
    """Record the attempt on the run. `snapshot` is None if the files are as the latest one has them."""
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
        writer.run.ever_had_processes |= had_processes
        writer.run.snapshot_failed = bool(problem)


def _pack_new_files(
    areas: dict[str, Tree], scan: Scan, pack_number: int, keep_going: Callable[[], None]
) -> Generator[bytes, None, None]:
    """Yield the bytes of the pack, and complete each new file's entry in the scan's index.

    A file may have changed since the scan, so its size and digest are those of the bytes that are really stored.
    """
    offset = 0
    for path in scan.new_files:
        area, _, path_in_area = path.partition("/")
        start = offset
        size = 0
        digest = hashlib.sha256()
        compressor = zlib.compressobj(1)
        try:
            with areas[area].reading(path_in_area) as file:
                for chunk in blobs.chunks_of(file, os.fstat(file.fileno()).st_size):
                    keep_going()
                    digest.update(chunk)
                    piece = compressor.compress(chunk)
                    yield piece
                    size += len(chunk)
                    offset += len(piece)
        except OSError as error:
            del scan.index[path]
            if not isinstance(error, FileNotFoundError):
                scan.unreadable.append(path)
            continue
        piece = compressor.flush()
        yield piece
        offset += len(piece)
        content = Content(digest.hexdigest(), size, pack_number, start, offset - start)
        scan.index[path] = replace(scan.index[path], content=content)


def _sizes_outside_baseline(index: Index) -> list[int]:
    """Return the size of each file that people know of. The baseline is Sandgate's own."""
    return [entry.content.size for path, entry in index.items() if entry.content and not path.startswith("baseline/")]
