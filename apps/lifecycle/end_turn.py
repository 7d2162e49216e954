"""Ending a turn."""

from django.db.models import Q
from django.utils import timezone

from apps.approvals import connections
from apps.approvals.decisions import cancel_pending
from apps.audit.log import SYSTEM, Actor
from apps.core.hints import Hint, send_hint
from apps.core.prepared import Prepared, Slot
from apps.policy.actions import TOOL_KINDS, ActionKind
from apps.runs import calls
from apps.runs.models import (
    OPEN_CALL_STATUSES,
    CallStatus,
    EnvironmentState,
    EventKind,
    Harness,
    Item,
    ItemKind,
    ItemStatus,
    RunState,
    Turn,
    TurnStatus,
)
from apps.runs.selectors import calls_of
from apps.runs.writer import RunWriter

BUDGET_REACHED = "session_budget_exceeded"
SETUP_INTERRUPTED = "Setup was interrupted, and its commands are never run twice. Start a new run."
_drafts = Prepared(
    lambda: Item.objects.filter(
        turn_id=Slot("id"), status=ItemStatus.IN_PROGRESS, kind__in=[ItemKind.ASSISTANT, ItemKind.REASONING]
    )
)


def complete_turn(writer: RunWriter) -> None:
    end_turn(writer, TurnStatus.COMPLETED, SYSTEM)
    rest(writer)


def fail_turn(writer: RunWriter, *, code: str, message: str, background_too: bool = False) -> None:
    """The run stays usable, unless its environment was still being prepared."""
    writer.proceed_without_audit()
    writer.run.error, writer.run.trouble = message, code
    abandon_work(writer, SYSTEM, f"The turn failed: {message}", background_too=background_too)
    end_turn(writer, TurnStatus.FAILED, SYSTEM, code, message)
    rest(writer)


def fail_setup(writer: RunWriter, message: str) -> None:
    writer.run.environment_state = EnvironmentState.PREPARING
    fail_turn(writer, code="sandbox_error", message=message)


def cancel_turn(writer: RunWriter, *, actor: Actor) -> None:
    if writer.run.active_turn_id:
        abandon_work(writer, actor, "The turn was cancelled.", background_too=True)
        end_turn(writer, TurnStatus.CANCELLED, actor)
        rest(writer)


def abandon_drafts(writer: RunWriter) -> None:
    """Close the text that a model was still writing. It stays visible, and out of the model's history."""
    writer.flush()
    for item in _drafts.all(id=writer.run.active_turn_id):
        writer.finish_item(item, ItemStatus.INCOMPLETE)


def abandon_work(writer: RunWriter, actor: Actor, why: str, *, background_too: bool) -> None:
    run = writer.run
    abandon_drafts(writer)
    cancel_pending(writer, actor=actor, only=~Q(kind__in=[ActionKind.EXPORT, ActionKind.PORT]))
    current = calls_of(run.id).filter(Q(item__turn_id=run.active_turn_id) | Q(item__turn=None))  # setup needs no turn
    for call in current.filter(is_answered=False).exclude(status__in=OPEN_CALL_STATUSES):
        calls.answer(writer, call, f"{call.note or f'It exited with code {call.exit_code}.'} {why}")
    open_calls = current.filter(status__in=OPEN_CALL_STATUSES)
    for call in open_calls if background_too else open_calls.filter(is_answered=False):
        outcome = "It may have run, and its outcome is unknown." if call.started_at else "It has no result."
        if call.started_at and call.action and call.action.kind not in TOOL_KINDS:
            outcome = "It was killed, and may have partly run."
            run.is_warm |= call.item.kind == ItemKind.CALL and not call.action.escalated  # a daemon can outlive it
        calls.refuse(writer, call, CallStatus.CANCELLED, f"{why} {outcome}")
    if run.environment_state == EnvironmentState.PREPARING:
        run.environment_state, run.error = EnvironmentState.FAILED, run.error or SETUP_INTERRUPTED
        writer.emit(EventKind.ENVIRONMENT_FAILED)
    if run.host_id:
        send_hint(Hint.RUN_INTERRUPTED, run.host_id)  # the host kills the commands of cancelled calls


def end_turn(writer: RunWriter, status: TurnStatus, actor: Actor, code: str = "", error: str = "") -> None:
    run = writer.run
    run.due_at, run.fence = None, run.fence + 1
    run.is_warm &= not run.has_direct_folder  # its processes end with each turn, as its prompt says
    writer.flush()
    connections.end_turn(run.id)
    if not run.active_turn_id:
        return
    turn = Turn.objects.get(id=run.active_turn_id)
    turn.status, turn.ended_at, turn.error_code = status, timezone.now(), code
    if error:
        turn.error = error
    writer.save(turn)
    writer.add_marker(ItemKind.TURN_END)
    writer.emit(EventKind.TURN_ENDED)
    writer.audit(f"turn.{status}", actor=actor, subject_id=turn.id)
    if run.has_unread_input or run.harness == Harness.CODEX:  # which takes input before its model reads it
        # It stays in the history as the ended turn's, so that the next turn doesn't take it as its own task.
        run.last_step += 1
        Item.objects.filter(turn=turn, kind=ItemKind.USER, step=None).update(step=run.last_step)
    run.active_turn_id, run.has_unread_input = "", False


def rest(writer: RunWriter) -> None:
    run = writer.run
    if run.environment_state == EnvironmentState.FAILED or run.is_expired:
        writer.set_state(RunState.FAILED, EventKind.RUN_HALTED)
        return
    if run.has_reached_budget:
        run.trouble = BUDGET_REACHED
    state = RunState.PAUSED if run.state == RunState.PAUSED else RunState.IDLE
    writer.set_state(state, EventKind.RUN_BUDGET_REACHED if run.has_reached_budget else EventKind.RUN_IDLE)
