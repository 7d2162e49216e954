"""Putting a turn in a worker's queue."""

import logging
from datetime import timedelta

from celery import current_app
from django.conf import settings
from django.db import transaction
from django.utils import timezone
from kombu.exceptions import OperationalError

from apps.core import prepared
from apps.core.prepared import Prepared, Slot
from apps.core.text import shorten
from apps.runs.content import ItemContent, Part, text_of
from apps.runs.folder_locks import claim_folders
from apps.runs.halts import require_not_halted
from apps.runs.models import EventKind, ItemKind, ItemStatus, RunState, Turn, TurnStatus
from apps.runs.writer import RunWriter

logger = logging.getLogger(__name__)
SHARED_QUEUE = "turns"
WAKE_AGAIN_AFTER = timedelta(seconds=min(10, settings.LEASE_SECONDS))
TITLE_LENGTH = 100
_start_of = Prepared(lambda: Turn.objects.filter(id=Slot("id")).values_list("started_at"))


def host_queue(host_id: str) -> str:
    return f"host.{host_id}"


def start_turn(writer: RunWriter) -> None:
    run, turn = writer.run, Turn(run_id=writer.run.id)
    run.active_turn_id, run.next_output_index, run.sealed_error, run.trouble = turn.id, 0, b"", ""
    run.turn_steps, run.turn_seconds, run.repeats, run.last_calls_digest, run.awaited_call_id = 0, 0, 0, "", ""
    run.is_released = False
    writer.save(turn)
    writer.emit(EventKind.TURN_CREATED)
    if run.is_active:  # paused, or in setup, whose task goes on with the turn
        writer.emit(EventKind.RUN_WORKING)
    else:
        activate(writer, EventKind.RUN_WORKING)


def add_message(writer: RunWriter, parts: list[Part]) -> None:
    """Starts a turn, or steers the active one at its next model request."""
    run = writer.run
    if not run.active_turn_id:
        start_turn(writer)
    if not run.title:
        run.title = shorten(text_of(parts).strip().partition("\n")[0], TITLE_LENGTH)
    # Pages show it now. The API announces it when the model reads it.
    item = writer.add_item(ItemKind.USER, ItemContent(parts=parts), event=EventKind.ITEM_CHANGED)
    item.status = ItemStatus.COMPLETED
    run.has_unread_input = True


def activate(writer: RunWriter, event: EventKind = EventKind.RUN_CHANGED) -> None:
    require_not_halted(writer.run.project_id)
    claim_folders(writer.run)
    writer.set_state(RunState.QUEUED, event)
    wake(writer)


def mark_started(writer: RunWriter) -> bool:
    """Returns whether the active turn had not started before."""
    if is_new := _start_of.first(id=writer.run.active_turn_id) == (None,):
        prepared.update(Turn, writer.run.active_turn_id, {"status": TurnStatus.RUNNING, "started_at": timezone.now()})
        writer.emit(EventKind.TURN_STARTED)
    return is_new


def park(writer: RunWriter, *, needs_results: bool = False) -> None:
    """A decision or a function's result wakes the next task."""
    prepared.update(Turn, writer.run.active_turn_id, {"status": TurnStatus.WAITING})
    writer.run.due_at = None
    writer.set_state(RunState.WAITING, EventKind.RUN_NEEDS_RESULTS if needs_results else EventKind.RUN_CHANGED)


def resume_if_waiting(writer: RunWriter) -> None:
    """A running turn needs no wake: it looks at its calls again under this same lock."""
    if writer.run.state == RunState.WAITING:
        requeue(writer, EventKind.RUN_WORKING if writer.run.active_turn_id else EventKind.RUN_CHANGED)


def requeue(writer: RunWriter, event: EventKind = EventKind.RUN_CHANGED) -> None:
    writer.run.fence += 1
    prepared.update(Turn, writer.run.active_turn_id, {"status": TurnStatus.RUNNING})
    writer.set_state(RunState.QUEUED, event)
    wake(writer)


def wake(writer: RunWriter, *, anywhere: bool = False, at: str = "") -> None:
    run = writer.run
    run.due_at = timezone.now() + WAKE_AGAIN_AFTER
    host_id = at or (run.host_id if run.has_sandbox and not anywhere else "")
    queue = host_queue(host_id) if host_id else SHARED_QUEUE
    transaction.on_commit(lambda: _send(run.id, queue), robust=True)


def _send(run_id: str, queue: str) -> None:
    try:
        current_app.send_task("run_turn", args=[run_id], queue=queue, retry=False, ignore_result=True)
    except OperationalError:
        logger.warning("Redis did not take the task for %s; the sweep will send it again", run_id)
