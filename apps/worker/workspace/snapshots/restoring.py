"""Bringing a run's files onto this worker, from its latest snapshot."""

import hashlib
from collections.abc import Callable

from django.db import connection

from apps.audit.log import SYSTEM
from apps.backends.catalog import KINDS, Place
from apps.core import disk
from apps.core.errors import DiskFull, NotFound
from apps.lifecycle.placement import record_lost_files
from apps.runs.models import EnvironmentState, EventKind, Run, Snapshot
from apps.runs.snapshots import Entry, PackReader, latest_with_files, read_index
from apps.runs.states import EnvironmentMove, move_environment
from apps.runs.writer import RunWriter, writing
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.tree import Tree, cause_of

ROLLED_BACK = (
    "This run's files were lost with their worker, and were restored from the snapshot of {time:%Y-%m-%d %H:%M:%S} "
    "UTC. Whatever was written after that is gone, as are all processes. Check the files before you go on."
)


def ensure_files(sandboxes: RunSandboxes) -> bool:
    """Restore the run's files unless they are on this worker. Return False if there is nothing to restore them from.

    This is safe to repeat, also after a crash.
    """
    if sandboxes.is_placed:
        return True
    with writing(sandboxes.run_id) as writer:
        run = writer.run
        if run.placement != sandboxes.placement:
            raise SandboxError("the run has moved to another worker")
        was_set_up = run.environment_state in (EnvironmentState.READY, EnvironmentState.SUSPENDED)
        executor_has_files = run.is_self_hosted and was_set_up
        snapshot = latest_with_files(run.id)
        if snapshot is None and not executor_has_files:
            return False
        if snapshot and KINDS[run.backend].place is Place.WORKER:
            disk.require_room(snapshot.size)
        _record_restore(writer, snapshot)
    with sandboxes.filling():
        if not sandboxes.is_placed:
            try:
                _rebuild_folder(sandboxes, run, snapshot)
            except DiskFull:
                sandboxes.backend.remove_workspace(run.id)  # half of it would only take up room
                raise
            except OSError as error:
                raise SandboxError(f"its snapshot could not be restored: {cause_of(error)}") from error
    connection.close()
    return True


def restore_file(tree: Tree, snapshot: Snapshot, path: str) -> None:
    entry = read_index(snapshot).get(f"workspace/{path}")
    if entry is None or entry.content is None:
        raise NotFound(f"This snapshot has no file at /workspace/{path}.")
    tree.write(path, PackReader(snapshot).read(entry.content))
    tree.set_status(path, entry.mode)


def verify_snapshot(snapshot: Snapshot, keep_going: Callable[[], None]) -> None:
    """Read every file of the snapshot back from Postgres, and raise SandboxError if one has the wrong digest."""
    reader = PackReader(snapshot)
    contents = {entry.content for entry in read_index(snapshot).values() if entry.content}
    for content in sorted(contents, key=lambda each: (each.pack, each.offset)):
        keep_going()
        digest = hashlib.sha256()
        for chunk in reader.read(content):
            digest.update(chunk)
        if digest.hexdigest() != content.digest:
            raise SandboxError(f"{snapshot.id} doesn't read back as it was written")


def _record_restore(writer: RunWriter, snapshot: Snapshot | None) -> None:
    run = writer.run
    if snapshot and run.may_have_unsaved_files:
        record_lost_files(writer, ROLLED_BACK.format(time=snapshot.created_at))
    run.forget_unsaved_changes()
    if run.environment_state != EnvironmentState.READY:
        move_environment(run, EnvironmentMove.RESTORE)
        writer.audit("workspace.restored", actor=SYSTEM, subject_id=snapshot.id if snapshot else "")
        writer.emit(EventKind.ENVIRONMENT_CONNECTED)


def _rebuild_folder(sandboxes: RunSandboxes, run: Run, snapshot: Snapshot | None) -> None:
    """Make the run's folder anew. Without a snapshot there is nothing to write, since its executor has the files."""
    backend = sandboxes.backend
    backend.kill_all(run.id)
    backend.create_workspace(run.id, run.environment.mounted)
    if snapshot:
        _write_snapshot(backend.areas(run.id), snapshot, sandboxes.require_open)
    backend.mark_placed(run.id, run.placement)


def _write_snapshot(areas: dict[str, Tree], snapshot: Snapshot, keep_going: Callable[[], None]) -> None:
    reader = PackReader(snapshot)
    entries = []
    for full_path, entry in read_index(snapshot).items():
        area, _, path = full_path.partition("/")
        entries.append((areas[area], path, entry))
    for tree, path, entry in sorted(entries, key=lambda each: _position_in_packs(each[2])):
        keep_going()
        if entry.content:
            tree.write(path, reader.read(entry.content))
            tree.set_status(path, entry.mode, entry.modified_ns)
        elif entry.kind == "link":
            tree.link(path, entry.target)
        else:
            tree.make_folder(path)
    for tree, path, entry in reversed(entries):  # the folders' modes come last, since one can be read-only
        if entry.kind == "folder":
            tree.set_status(path, entry.mode)


def _position_in_packs(entry: Entry) -> tuple[int, int]:
    """Sort folders and links first, and files as they are stored, so that each pack is read from start to end."""
    return (entry.content.pack, entry.content.offset) if entry.content else (-1, 0)
