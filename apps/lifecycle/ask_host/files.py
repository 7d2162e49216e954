"""Reaching a run's workspace from another process. Whatever shows it to someone goes through `apps.exports`."""

import time
from collections.abc import Iterator

from django.db import connection
from django.utils import timezone

from apps.accounts.access import Access
from apps.backends.catalog import KINDS, Place
from apps.core.errors import BadRequest, Conflict, Forbidden, NotFound
from apps.core.paths import is_within, relative_path, workspace_path
from apps.environments import manifest
from apps.environments.config_types import InputFile
from apps.environments.manifest import Content
from apps.lifecycle.ask_host.messages import Question
from apps.lifecycle.ask_host.stream import ask
from apps.lifecycle.placement import find_host_for_files
from apps.lifecycle.start import require_may_take_content
from apps.runs.models import CLOSED_STATES, EnvironmentState, Run
from apps.runs.selectors import protected_in, require_owner
from apps.runs.snapshots import get_snapshot
from apps.runs.writer import RunWriter, writing
from apps.sealing import blobs

SETUP_SECONDS = 10
UNPREPARED = (EnvironmentState.PENDING, EnvironmentState.PREPARING)


def ask_about_files(run: Run, question: Question) -> Iterator[bytes]:
    if not run.has_sandbox:
        raise NotFound("This run has no sandbox, and so no files.")
    if run.environment_state in UNPREPARED:
        raise Conflict("The workspace isn't set up yet.")
    if run.environment_state == EnvironmentState.FAILED and question.about in ("changes", "patch"):
        raise Conflict("Setup failed, so there is no start to compare the workspace with.")
    if KINDS[run.backend].place is not Place.WORKER and question.about in ("changes", "patch"):
        raise Conflict("This run's files are on another machine, and Sandgate keeps no copy to compare them with.")
    if run.environment_state == EnvironmentState.EXPIRED or (
        run.environment_state == EnvironmentState.FAILED and not run.host_id
    ):
        raise Conflict("This run's workspace was deleted. Its artifacts are kept.")
    with writing(run.id) as writer:
        find_host_for_files(writer)
        run = writer.run
    if not connection.in_atomic_block:
        connection.close()  # back to the pool: a wait follows
    return ask(run, question)


def after_setup(run: Run) -> Run:
    """Wait for a short setup, since a program may use a session's files right after creating it."""
    deadline = time.monotonic() + SETUP_SECONDS
    while run.environment_state in UNPREPARED and run.is_active and time.monotonic() < deadline:
        connection.close()
        time.sleep(0.05)
        run = Run.objects.filter(id=run.id).first() or run
    return run


def write_file(*, access: Access, run: Run, path: str, content: Content) -> InputFile:
    require_owner(access, run)
    manifest.check_inline_size(path, content)
    run = after_setup(run)
    with writing(run.id) as writer:
        relative = _require_writable(writer, path)
        file = manifest.store_file(path, content, run.id)
        writer.audit("file.written", actor=access.user, path=path, size=file.size)
    try:
        _change(run, Question(about="write", path=relative, blob_id=file.id))
    finally:
        blobs.delete(file.id)
    return file


def restore_file(*, access: Access, run: Run, snapshot_id: str, path: str) -> None:
    require_owner(access, run)
    snapshot = get_snapshot(run.id, snapshot_id)
    try:
        path = workspace_path(path)
    except ValueError as error:
        raise BadRequest(f"Invalid path: {error}.", param="path") from error
    with writing(run.id) as writer:
        relative = _require_writable(writer, path)
        writer.audit("file.restored", actor=access.user, subject_id=snapshot.id, path=path)
    note = f"{access.user.username} restored {path} from the snapshot of {snapshot.created_at:%Y-%m-%d %H:%M:%S} UTC."
    _change(run, Question(about="restore", path=relative, snapshot_id=snapshot.id), note)


def _require_writable(writer: RunWriter, path: str) -> str:
    """Return the path relative to the workspace, if the run's owner may write there now."""
    run = writer.run
    relative = relative_path(path)
    if relative == "." or any(is_within(path, folder.path) for folder in run.environment.mounted):
        raise BadRequest(f"{path} is the workspace itself, or is in one of the host's own folders.", param="path")
    if run.state in CLOSED_STATES or run.is_tour:
        raise Conflict(f"This run takes no files: it is {'the tour' if run.is_tour else run.state}.")
    if any(is_within(relative, other) for other in protected_in(run, writer.boundary)):
        raise Forbidden(f"{path} is a protected path. After setup, only an approved command changes one.")
    require_may_take_content(run)
    run.used_at = timezone.now()
    return relative


def _change(run: Run, question: Question, note: str = "") -> None:
    list(ask_about_files(run, question))
    with writing(run.id) as writer:
        writer.run.changes += 1
        if note:
            writer.add_note(note)
