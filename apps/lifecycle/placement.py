"""Which worker a run is on, when it may leave that worker, and what it loses by leaving."""

from django.db.models import Q

from apps.approvals.closing import close
from apps.approvals.models import Approval, ApprovalStatus
from apps.audit.log import SYSTEM
from apps.core.errors import Unavailable
from apps.core.hints import Hint
from apps.egress.records import end_leftover_connections
from apps.lifecycle.models import Host, Leftover, serving_hosts
from apps.policy.actions import TOOL_KINDS, ActionKind
from apps.project_settings.residency import Residency
from apps.runs import calls
from apps.runs.calls import SANDBOX_ENDED
from apps.runs.models import CallStatus, EventKind, Run, RunState
from apps.runs.selectors import calls_of
from apps.runs.states import (
    PlaceMove,
    move_place,
)
from apps.runs.turns import resume_if_waiting
from apps.runs.writer import RunWriter

PROCESSES_LOST = "The sandbox was restarted. Its background processes and /tmp are gone, and all other files are there."


def host_of(run: Run) -> Host | None:
    return Host.objects.with_database_time().filter(id=run.host_id).first()


def permitted_hosts(run: Run) -> list[Host]:
    """Return the serving workers in the regions that the run's project allows.

    Those that have the run's backend come first, and among them the least busy.
    """
    residency = Residency.of(run.project_id)
    hosts = [host for host in serving_hosts().order_by("sandboxes") if residency.allows(host.region)]
    return sorted(hosts, key=lambda host: host.lacks(run.backend))


def may_leave(run: Run, host: Host | None) -> bool:
    """Whether another worker may take the run from `host`, which is None if it was removed.

    After an orderly exit, a run stays only if it would lose files, because the worker may just be restarting.
    """
    if run.is_pinned or (host and run.is_held and run.may_have_unsaved_files):
        return False
    return host is None or host.is_gone or (host.has_exited and not run.may_have_unsaved_files)


def leave_host(writer: RunWriter) -> None:
    """Call this once none of the run's processes can be alive on its worker."""
    run = writer.run
    mark_work_interrupted(writer)
    if run.host_id:  # even a removed one: its disk is a copy that a receipt must name
        Leftover.objects.get_or_create(host_id=run.host_id, run_id=run.id, placement=run.placement)
        writer.send_hint(Hint.RUN_INTERRUPTED, run.host_id)
        move_place(run, PlaceMove.LEAVE_FOLDER if run.is_pinned else PlaceMove.LEAVE)


def move_to(writer: RunWriter, host_id: str) -> None:
    run = writer.run
    if run.host_id and run.has_sandbox:
        writer.audit("run.moved", actor=SYSTEM, source=run.host_id, destination=host_id)
        leave_host(writer)
    elif run.host_id:  # it has nothing there, and each of its tasks goes to any worker
        move_place(run, PlaceMove.FORGET_WORKER)
    move_place(run, PlaceMove.ARRIVE, host_id)


def find_host_for_files(writer: RunWriter) -> None:
    """Move a run whose files are saved to a worker that answers, without starting a turn."""
    run = writer.run
    if run.host_id and (run.may_have_unsaved_files or not may_leave(run, host_of(run))):
        return
    # Only its own worker can confirm a stop, but any worker can ask an executor.
    if run.state == RunState.RUNNING or (run.state == RunState.STOPPING and not run.is_self_hosted):
        return
    hosts = permitted_hosts(run)
    if not hosts:
        raise Unavailable("No worker is running that could open this run's files. Try again in a moment.")
    move_to(writer, hosts[0].id)


def mark_work_interrupted(writer: RunWriter) -> None:
    """Record that the run's running calls and open connections have ended with its sandbox."""
    writer.flush()
    for call in calls_of(writer.run.id).filter(status=CallStatus.RUNNING):
        calls.end(writer, call, CallStatus.INTERRUPTED, SANDBOX_ENDED)
    writer.flush()
    end_leftover_connections(run_id=writer.run.id)


def announce_sandbox_reset(writer: RunWriter, text: str) -> None:
    """Tell the model and the application that the sandbox is a new one."""
    run = writer.run
    run.is_warm = False
    run.reset_count = run.reset_count + 1
    writer.add_note(text)
    writer.emit(EventKind.ENVIRONMENT_RESET, data=str(run.reset_count).encode())


def record_lost_files(writer: RunWriter, text: str) -> None:
    """Also make the run's open requests stale, since a reviewer judged them against files that are gone."""
    announce_sandbox_reset(writer, text)
    writer.audit("workspace.reset", actor=SYSTEM)
    undecided_or_unused = Q(status=ApprovalStatus.PENDING) | Q(status=ApprovalStatus.APPROVED, used_at=None)
    open_calls = Q(item__call__status__in=[CallStatus.WAITING, CallStatus.QUEUED])
    approvals = Approval.objects.filter(undecided_or_unused, open_calls, run=writer.run)
    # A pull request's commit is stored with it.
    for approval in approvals.exclude(kind__in=(*TOOL_KINDS, ActionKind.PULL_REQUEST)).select_related("item"):
        close(writer, approval, ApprovalStatus.STALE, SYSTEM, cause="files were lost")
    writer.flush()
    resume_if_waiting(writer)
