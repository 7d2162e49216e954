"""Stopping and resuming a run.

A stop only changes rows here. The run's worker then ends its processes, in `apps.worker.host.stops`, and reports its
checks through `record_checks`.
"""

from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals import connections
from apps.approvals.decisions import cancel_pending
from apps.approvals.models import ApprovalStatus
from apps.audit.log import SYSTEM, Actor
from apps.backends.models import Executor
from apps.core.errors import BadRequest, Conflict
from apps.egress.records import end_leftover_connections
from apps.lifecycle.deferred_stops.deferring import deferring_if_unwritable
from apps.lifecycle.deferred_stops.store import DeferredStop
from apps.lifecycle.end_turn import abandon_work, close_turn, come_to_rest
from apps.lifecycle.handling import record_handling
from apps.lifecycle.pause import FOR_DISK, end_pause
from apps.runs import calls
from apps.runs.content import Stop, StopCheck
from apps.runs.halts import require_not_halted
from apps.runs.models import CallStatus, EnvironmentState, EventKind, Run, RunState
from apps.runs.selectors import calls_of, get_run, is_owner
from apps.runs.states import (
    EnvironmentMove,
    RunMove,
    TurnMove,
    move_environment,
)
from apps.runs.turns import activate
from apps.runs.writer import RunWriter, writing

STOPPED = "An operator stopped the run."


def require_reason(reason: str) -> None:
    if not reason.strip():
        raise BadRequest("Give a reason for the stop.", param="reason")


def request_stop(*, access: Access, run_id: str, reason: str) -> Run:
    access.require(get_run(access, run_id).project_id, Role.OPERATOR)
    require_reason(reason)
    with deferring_if_unwritable(DeferredStop(run_ids=[run_id]), access.user, reason), writing(run_id) as writer:
        if begin_stop(writer, actor=access.user, reason=reason):
            record_handling(writer.run)
    return get_run(access, run_id)


def begin_stop(writer: RunWriter, *, actor: Actor, reason: str) -> bool:
    """Cancel all that the run does, and ask its worker to confirm. Return False if it is stopping or stopped."""
    run = writer.run
    if run.state in (RunState.STOPPING, RunState.STOPPED):
        return False
    writer.tolerate_audit_failure()
    may_be_connected = run.state == RunState.RUNNING and run.agent.servers
    is_in_setup = run.environment_state == EnvironmentState.PREPARING
    run.stop = Stop(actor=actor.username, reason=reason, requested_at=timezone.now(), interrupted_setup=is_in_setup)
    run.placeholder_epoch += 1
    run.trouble = ""
    writer.audit("run.stop_requested", actor=actor, reason=reason)
    abandon_work(writer, actor, STOPPED, background_too=True)
    writer.flush()
    cancel_pending(writer, actor=actor)
    connections.withdraw_unspent(writer.run.id)
    close_turn(writer, TurnMove.CANCEL, actor)
    writer.move(RunMove.REQUEST_STOP)
    # A run that has nothing on any worker needs no worker to confirm its stop.
    is_nowhere = not ((run.has_sandbox or may_be_connected) and run.host_id)
    processes_are_gone = is_nowhere and not may_run_elsewhere(run)
    record_checks(writer, processes_are_gone=processes_are_gone, connections_are_closed=is_nowhere)
    return True


def may_run_elsewhere(run: Run) -> bool:
    """Whether its executor may still have processes. Only a worker that the executor is connected to can check."""
    return run.is_self_hosted and Executor.objects.filter(run_id=run.id, may_have_processes=True).exists()


def record_checks(
    writer: RunWriter, *, processes_are_gone: bool, connections_are_closed: bool, placeholders_are_void: bool = True
) -> None:
    """Store the checks of a run that is stopping. The run is stopped once they all pass."""
    run = writer.run
    if run.state != RunState.STOPPING or run.stop is None:
        return
    writer.tolerate_audit_failure()
    writer.flush()
    checks = [
        StopCheck(label="No process is left", passed=processes_are_gone),
        StopCheck(label="No connection is open", passed=connections_are_closed),
        StopCheck(label="Placeholders are revoked", passed=placeholders_are_void),
        StopCheck(label="No approval is pending", passed=not run.approval_set.filter(status=ApprovalStatus.PENDING)),
    ]
    if checks != run.stop.checks:
        run.stop = run.stop.model_copy(update={"checks": checks})
        writer.emit(EventKind.RUN_CHANGED)
    if all(check.passed for check in checks):
        _finish_stop(writer, SYSTEM)


def finish_stop_unchecked(writer: RunWriter, actor: Actor, why: str = "worker was removed") -> None:
    """Finish the stop of a run whose worker or executor will never answer. Its failed checks stay failed."""
    if writer.run.state == RunState.STOPPING:
        writer.tolerate_audit_failure()
        writer.add_notice(f"The run's {why} before it confirmed the stop, so its checks were never made.")
        _finish_stop(writer, actor)


def resume_run(*, access: Access, run_id: str) -> Run:
    """An operator resumes any run. Its owner may end a pause for disk, so as to ask the agent to delete files."""
    run = get_run(access, run_id)
    with writing(run_id) as writer:
        if not (writer.run.pause_cause == FOR_DISK and is_owner(access, run)):
            access.require(run.project_id, Role.OPERATOR)
        resume(writer, actor=access.user)
    return get_run(access, run_id)


def resume(writer: RunWriter, *, actor: Actor) -> None:
    if writer.run.state == RunState.PAUSED:
        end_pause(writer, actor=actor)
    elif writer.run.state == RunState.STOPPED:
        _end_stop(writer, actor)
    else:
        raise Conflict(f"Only a stopped or paused run can be resumed, and this one is {writer.run.state}.")


def _end_stop(writer: RunWriter, actor: Actor) -> None:
    """The run becomes idle, after finishing its setup if the stop cut that short."""
    run = writer.run
    require_not_halted(run.project_id)
    writer.audit("run.resumed", actor=actor)
    if run.stop and run.stop.interrupted_setup and not run.is_expired:
        move_environment(run, EnvironmentMove.RESUME_SETUP)
        run.error = None
    run.stop = None
    run.halted_at = None
    come_to_rest(writer)
    if run.is_unprepared:
        activate(writer)


def _finish_stop(writer: RunWriter, actor: Actor) -> None:
    run = writer.run
    assert run.stop is not None
    for call in calls_of(run.id).filter(status=CallStatus.RUNNING):  # an earlier turn's background commands
        calls.end_and_explain(writer, call, CallStatus.CANCELLED, STOPPED)
    end_leftover_connections(run_id=run.id)
    if run.had_processes:  # they may have written since the last snapshot
        run.changes += 1
    writer.audit("run.stopped", actor=actor, checks=[check.label for check in run.stop.checks if check.passed])
    writer.move(RunMove.CONFIRM_STOP, EventKind.RUN_HALTED)
