"""Ending a turn, and stopping or resuming a run."""

from django.db.models import Q
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals import connections
from apps.approvals.decisions import cancel_pending
from apps.approvals.models import Approval, ApprovalStatus
from apps.audit.log import SYSTEM, Actor
from apps.core.errors import BadRequest, Conflict
from apps.core.hints import announce_on_commit
from apps.policy.actions import ActionKind
from apps.runs import calls
from apps.runs.content import Stop, StopCheck
from apps.runs.models import (
    OPEN_CALL_STATUSES,
    CallStatus,
    EnvironmentState,
    EventKind,
    Item,
    ItemKind,
    ItemStatus,
    Run,
    RunState,
    Turn,
    TurnStatus,
)
from apps.runs.selectors import calls_of, get_run
from apps.runs.writer import RunWriter, writing

SETUP_INTERRUPTED = "Setup was interrupted, and its commands are never run twice. Start a new run."


def complete_turn(writer: RunWriter) -> None:
    _end_turn(writer, TurnStatus.COMPLETED, SYSTEM)
    _rest(writer)


def fail_turn(writer: RunWriter, *, code: str, message: str) -> None:
    """The run stays usable, unless its environment was still being prepared."""
    writer.proceed_without_audit()
    writer.run.error = message
    _abandon_work(writer, SYSTEM, f"The turn failed: {message}", background_too=False)
    _end_turn(writer, TurnStatus.FAILED, SYSTEM, code, message)
    _rest(writer)


def fail_setup(writer: RunWriter, message: str) -> None:
    writer.run.environment_state = EnvironmentState.PREPARING
    fail_turn(writer, code="sandbox_error", message=message)


def cancel_turn(writer: RunWriter, *, actor: Actor) -> None:
    if writer.run.active_turn_id:
        _abandon_work(writer, actor, "The turn was cancelled.", background_too=True)
        _end_turn(writer, TurnStatus.CANCELLED, actor)
        _rest(writer)


def request_stop(*, access: Access, run_id: str, reason: str) -> Run:
    """Stop is this row change. The run's host sees it, kills, and confirms."""
    access.require(get_run(access, run_id).project_id, Role.OPERATOR)
    if not reason.strip():
        raise BadRequest("Give a reason for the stop.", param="reason")
    with writing(run_id) as writer:
        run = writer.run
        if run.state not in (RunState.STOPPING, RunState.STOPPED):
            writer.proceed_without_audit()
            run.stop = Stop(actor=access.user.username, reason=reason)
            writer.audit("run.stop_requested", actor=access.user, reason=reason)
            _abandon_work(writer, access.user, "An operator stopped the run.", background_too=True)
            writer.flush()
            cancel_pending(writer, actor=access.user)
            _end_turn(writer, TurnStatus.CANCELLED, access.user)
            writer.set_state(RunState.STOPPING)
            if not (run.has_sandbox and run.host_id):  # it has never had a process
                confirm_stop(writer, processes_left=0)
    return get_run(access, run_id)


def confirm_stop(writer: RunWriter, *, processes_left: int) -> None:
    run = writer.run
    if run.state != RunState.STOPPING or run.stop is None:
        return
    writer.proceed_without_audit()
    writer.flush()
    for call in calls_of(run.id).filter(status=CallStatus.RUNNING):  # an earlier turn's background commands
        calls.refuse(writer, call, CallStatus.CANCELLED, "An operator stopped the run.")
    any_pending = Approval.objects.filter(run=run, status=ApprovalStatus.PENDING).exists()
    checks = [
        StopCheck(label="No process is left", passed=not processes_left),
        StopCheck(label="No approval is pending", passed=not any_pending),
    ]
    if checks != run.stop.checks:
        run.stop = run.stop.model_copy(update={"checks": checks})
        writer.emit(EventKind.RUN_CHANGED)
    if all(check.passed for check in checks):
        writer.audit("run.stopped", actor=SYSTEM, checks=[check.label for check in checks])
        writer.set_state(RunState.STOPPED, EventKind.RUN_HALTED)


def resume_run(*, access: Access, run_id: str) -> Run:
    access.require(get_run(access, run_id).project_id, Role.OPERATOR)
    with writing(run_id) as writer:
        if writer.run.state != RunState.STOPPED:
            raise Conflict(f"Only a stopped run can be resumed, and this one is {writer.run.state}.")
        writer.run.stop = None
        writer.audit("run.resumed", actor=access.user)
        _rest(writer)
    return get_run(access, run_id)


def abandon_drafts(writer: RunWriter) -> None:
    """Close the text that a model was still writing. It stays visible, and out of the model's history."""
    writer.flush()
    drafts = Item.objects.filter(turn_id=writer.run.active_turn_id, status=ItemStatus.IN_PROGRESS)
    for item in drafts.filter(kind__in=[ItemKind.ASSISTANT, ItemKind.REASONING]):
        writer.finish_item(item, ItemStatus.INCOMPLETE)


def _abandon_work(writer: RunWriter, actor: Actor, why: str, *, background_too: bool) -> None:
    run = writer.run
    abandon_drafts(writer)
    cancel_pending(writer, actor=actor, only=~Q(kind=ActionKind.EXPORT))
    current = calls_of(run.id).filter(Q(item__turn_id=run.active_turn_id) | Q(item__turn=None))  # setup needs no turn
    for call in current.filter(is_answered=False).exclude(status__in=OPEN_CALL_STATUSES):
        calls.answer(writer, call, f"{call.note or f'It exited with code {call.exit_code}.'} {why}")
    open_calls = current.filter(status__in=OPEN_CALL_STATUSES)
    for call in open_calls if background_too else open_calls.filter(is_answered=False):
        outcome = "It was killed, and may have partly run." if call.started_at else "It has no result."
        calls.refuse(writer, call, CallStatus.CANCELLED, f"{why} {outcome}")
    if run.environment_state == EnvironmentState.PREPARING:
        run.environment_state, run.error = EnvironmentState.FAILED, run.error or SETUP_INTERRUPTED
        writer.emit(EventKind.ENVIRONMENT_FAILED)
    if run.host_id:
        announce_on_commit(run.host_id)  # the host kills the commands of cancelled calls


def _end_turn(writer: RunWriter, status: TurnStatus, actor: Actor, code: str = "", error: str = "") -> None:
    run = writer.run
    run.due_at, run.fence = None, run.fence + 1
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
    if run.has_unread_input:
        # It stays in the history as the ended turn's, so that the next turn doesn't take it as its own task.
        run.last_step += 1
        Item.objects.filter(turn=turn, kind=ItemKind.USER, step=None).update(step=run.last_step)
    run.active_turn_id, run.has_unread_input = "", False


def _rest(writer: RunWriter) -> None:
    if writer.run.environment_state == EnvironmentState.FAILED:
        writer.set_state(RunState.FAILED, EventKind.RUN_HALTED)
    else:
        writer.set_state(RunState.IDLE, EventKind.RUN_IDLE)
