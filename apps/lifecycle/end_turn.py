"""Ending a turn: it completes, fails or is cancelled, and its run comes to rest."""

from django.db.models import Q
from django.utils import timezone

from apps.approvals import connections
from apps.approvals.decisions import cancel_pending
from apps.audit.log import SYSTEM, Actor
from apps.core.hints import Hint
from apps.policy.actions import STANDALONE_KINDS, TOOL_KINDS, ActionKind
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
    ToolCall,
    Turn,
)
from apps.runs.selectors import calls_of
from apps.runs.states import EnvironmentMove, RunMove, TurnMove, move_environment, move_turn
from apps.runs.writer import RunWriter

BUDGET_REACHED = "session_budget_exceeded"
SETUP_INTERRUPTED = "Setup was interrupted, and its commands are never run twice. Start a new run."


def complete_turn(writer: RunWriter) -> None:
    close_turn(writer, TurnMove.COMPLETE, SYSTEM)
    come_to_rest(writer)


def fail_turn(writer: RunWriter, *, code: str, message: str, background_too: bool = False) -> None:
    """The run stays usable, unless its environment was still being prepared."""
    writer.tolerate_audit_failure()
    writer.run.error = message
    writer.run.trouble = code
    abandon_work(writer, SYSTEM, f"The turn failed: {message}", background_too=background_too)
    close_turn(writer, TurnMove.FAIL, SYSTEM, code, message)
    come_to_rest(writer)


def fail_setup(writer: RunWriter, message: str) -> None:
    if writer.run.environment_state == EnvironmentState.PENDING:  # it failed before its first step
        move_environment(writer.run, EnvironmentMove.BEGIN_SETUP)
    fail_turn(writer, code="sandbox_error", message=message)


def cancel_turn(writer: RunWriter, *, actor: Actor) -> None:
    if writer.run.active_turn_id:
        cancel_work(writer, actor, "The turn was cancelled.")


def cancel_work(writer: RunWriter, actor: Actor, why: str) -> None:
    """Cancel the run's turn, or its setup if it has no turn."""
    abandon_work(writer, actor, why, background_too=True)
    close_turn(writer, TurnMove.CANCEL, actor)
    come_to_rest(writer)


def abandon_work(writer: RunWriter, actor: Actor, why: str, *, background_too: bool) -> None:
    """Close the turn's drafts, requests and calls, and fail a setup that is under way.

    A background command is one that was answered while it still ran. It is cancelled only with `background_too`.
    """
    run = writer.run
    abandon_drafts(writer)
    is_standalone = Q(kind__in=STANDALONE_KINDS) | Q(kind=ActionKind.PULL_REQUEST, item__kind=ItemKind.REQUEST)
    cancel_pending(writer, actor=actor, only=~is_standalone)
    current = calls_of(run.id).filter(Q(item__turn_id=run.active_turn_id) | Q(item__turn=None))  # setup needs no turn
    for call in current.filter(is_answered=False).exclude(status__in=OPEN_CALL_STATUSES):
        outcome = call.note or f"It exited with code {call.exit_code}."
        calls.answer(writer, call, f"{outcome} {why}")
    open_calls = current.filter(status__in=OPEN_CALL_STATUSES)
    if not background_too:
        open_calls = open_calls.filter(is_answered=False)
    for call in open_calls:
        _cancel_call(writer, call, why)
    if run.environment_state == EnvironmentState.PREPARING:
        move_environment(run, EnvironmentMove.FAIL_SETUP)
        run.error = run.error or SETUP_INTERRUPTED
        writer.emit(EventKind.ENVIRONMENT_FAILED)
    writer.send_hint(Hint.RUN_INTERRUPTED, run.host_id)  # the worker kills the commands of cancelled calls


def abandon_drafts(writer: RunWriter) -> None:
    """Close the text that a model was still writing. It stays visible, and out of the model's history."""
    writer.flush()
    drafts = Item.objects.filter(
        turn_id=writer.run.active_turn_id,
        status=ItemStatus.IN_PROGRESS,
        kind__in=[ItemKind.ASSISTANT, ItemKind.REASONING],
    )
    for item in drafts:
        writer.finish_item(item, ItemStatus.INCOMPLETE)


def close_turn(writer: RunWriter, move: TurnMove, actor: Actor, code: str = "", error: str = "") -> None:
    """Record the end of the active turn, if there is one. The caller then moves the run."""
    run = writer.run
    if run.has_direct_folder:
        run.is_warm = False  # its processes end with each turn, as its prompt says
    writer.flush()
    connections.end_turn(run.id)
    if not run.active_turn_id:
        return
    turn = Turn.objects.get(id=run.active_turn_id)
    move_turn(turn, move)
    turn.ended_at = timezone.now()
    turn.error_code = code
    if error:
        turn.error = error
    writer.save(turn)
    writer.add_marker(ItemKind.TURN_END)
    writer.emit(EventKind.TURN_ENDED)
    writer.audit(f"turn.{turn.status}", actor=actor, subject_id=turn.id)
    # Unread messages stay in the history as this turn's, so that the next turn doesn't take one as its own task.
    # Codex is always checked, since it takes a message before its model reads it.
    if run.has_unread_input or run.harness == Harness.CODEX:
        run.last_step += 1
        Item.objects.filter(turn=turn, kind=ItemKind.USER, step=None).update(step=run.last_step)
    run.active_turn_id = ""
    run.has_unread_input = False


def come_to_rest(writer: RunWriter) -> None:
    """Make a run that has no work idle, or failed if it can never work again. A paused run stays paused."""
    run = writer.run
    if run.environment_state == EnvironmentState.FAILED or run.is_expired:
        writer.move(RunMove.FAIL, EventKind.RUN_HALTED)
        return
    event = EventKind.RUN_IDLE
    if run.has_reached_budget:
        run.trouble = BUDGET_REACHED
        event = EventKind.RUN_BUDGET_REACHED
    if run.state in (RunState.IDLE, RunState.PAUSED):
        writer.stay(event)
    elif run.state == RunState.STOPPED:
        writer.move(RunMove.RESUME_IDLE, event)
    else:
        writer.move(RunMove.END_WORK, event)


def _cancel_call(writer: RunWriter, call: ToolCall, why: str) -> None:
    if not call.started_at:
        outcome = "It has no result."
    elif call.action is None or call.action.kind in TOOL_KINDS:  # a function's or an MCP server's, which we can't kill
        outcome = "It may have run, and its outcome is unknown."
    elif call.action.kind is ActionKind.PULL_REQUEST:
        outcome = "Its commit was approved, and still goes out unless the run was stopped."
    else:
        outcome = "It was killed, and may have partly run."
        if call.item.kind == ItemKind.CALL and not call.action.escalated:
            writer.run.is_warm = True  # a daemon that it started can outlive it
    calls.end_and_explain(writer, call, CallStatus.CANCELLED, f"{why} {outcome}")
