"""Starting a turn, letting it wait, and sending a task to a worker for it. `lifecycle/end_turn.py` ends one."""

import logging
from datetime import timedelta

from celery import current_app
from django.conf import settings
from django.db import transaction
from django.utils import timezone
from kombu.exceptions import OperationalError

from apps.core.text import shorten
from apps.runs.content import ItemContent, Part, text_of
from apps.runs.folder_locks import claim_folders
from apps.runs.halts import require_not_halted
from apps.runs.models import EventKind, ItemKind, ItemStatus, RunState, Turn, WaitsFor
from apps.runs.states import RunMove, TurnMove, move_turn
from apps.runs.writer import RunWriter

logger = logging.getLogger(__name__)
SHARED_QUEUE = "turns"
WAKE_AGAIN_AFTER = timedelta(seconds=min(10, settings.LEASE_SECONDS))
TITLE_LENGTH = 100


def host_queue(host_id: str) -> str:
    return f"host.{host_id}"


def title_from(message: str) -> str:
    first_line = message.strip().partition("\n")[0]
    return shorten(first_line, TITLE_LENGTH)


def add_message(writer: RunWriter, parts: list[Part]) -> None:
    """Start a turn with the message, or steer the active turn at its next model request."""
    run = writer.run
    if not run.active_turn_id:
        start_turn(writer)
    if not run.title:
        run.title = title_from(text_of(parts))
    # Pages show the message now. The API announces it when the model reads it.
    item = writer.add_item(ItemKind.USER, ItemContent(parts=parts), event=EventKind.ITEM_CHANGED)
    item.status = ItemStatus.COMPLETED
    run.has_unread_input = True


def start_turn(writer: RunWriter) -> None:
    run = writer.run
    turn = Turn(run_id=run.id)
    run.active_turn_id = turn.id
    # What the run keeps about its active turn starts afresh.
    run.next_output_index = 0
    run.sealed_error = b""
    run.trouble = ""
    run.turn_steps = 0
    run.turn_seconds = 0
    run.repeats = 0
    run.last_calls_digest = ""
    run.awaited_call_id = ""
    run.is_released = False
    writer.save(turn)
    writer.emit(EventKind.TURN_CREATED)
    if run.is_active:  # it is paused, or in setup, whose task will go on with the turn
        writer.emit(EventKind.RUN_WORKING)
    else:
        activate(writer, EventKind.RUN_WORKING)


def activate(writer: RunWriter, event: EventKind = EventKind.RUN_CHANGED) -> None:
    """Queue an idle run, unless Stop everything is on or another run is working in its folders."""
    require_not_halted(writer.run.project_id)
    claim_folders(writer.run)
    writer.move(RunMove.ACTIVATE, event)
    wake(writer)


def mark_started(writer: RunWriter) -> bool:
    """Record that the active turn has started. Return False if an earlier task has recorded that."""
    turn = Turn.objects.get(id=writer.run.active_turn_id)
    if turn.started_at:
        return False
    move_turn(turn, TurnMove.RUN)
    turn.started_at = timezone.now()
    turn.save(update_fields=["status", "started_at"])
    writer.emit(EventKind.TURN_STARTED)
    return True


def wait(writer: RunWriter, waits_for: WaitsFor) -> None:
    """Let the run wait without a task. Whatever it waits for calls `resume_if_waiting`."""
    _move_active_turn(writer, TurnMove.WAIT)
    is_for_application = waits_for in (WaitsFor.RESULTS, WaitsFor.EXECUTOR)
    writer.move(RunMove.WAIT, EventKind.RUN_NEEDS_RESULTS if is_for_application else EventKind.RUN_CHANGED)
    writer.run.waits_for = waits_for


def resume_if_waiting(writer: RunWriter) -> None:
    """A run that is running needs no new task, because its task looks at its calls again under this same lock."""
    if writer.run.state == RunState.WAITING:
        requeue(writer, EventKind.RUN_WORKING if writer.run.active_turn_id else EventKind.RUN_CHANGED)


def requeue(writer: RunWriter, event: EventKind = EventKind.RUN_CHANGED, *, move: RunMove = RunMove.REQUEUE) -> None:
    """Send a new task for the run. If it has a task now, that one can write no more."""
    _move_active_turn(writer, TurnMove.RUN)
    writer.move(move, event)
    wake(writer)


def wake(writer: RunWriter, queue: str = "") -> None:
    """Send a task for a queued run after the commit. By default it goes to the worker that has the run's files."""
    run = writer.run
    run.due_at = timezone.now() + WAKE_AGAIN_AFTER
    if not queue:
        queue = host_queue(run.host_id) if run.has_sandbox and run.host_id else SHARED_QUEUE
    transaction.on_commit(lambda: _send_task(run.id, queue), robust=True)


def _move_active_turn(writer: RunWriter, move: TurnMove) -> None:
    if not writer.run.active_turn_id:  # setup needs no turn
        return
    writer.flush()
    turn = Turn.objects.get(id=writer.run.active_turn_id)
    move_turn(turn, move)
    turn.save(update_fields=["status"])


def _send_task(run_id: str, queue: str) -> None:
    try:
        current_app.send_task("run_turn", args=[run_id], queue=queue, retry=False, ignore_result=True)
    except OperationalError:
        logger.warning("Redis did not take the task for %s; the sweep will send it again", run_id)
