"""Finding what needs an operator now, and why. This reads only plain columns, and none of a run's sealed content."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Min
from django.template.defaultfilters import filesizeformat
from django.utils import timezone

from apps.approvals.models import Approval, ApprovalStatus
from apps.backups.staleness import staleness_warning
from apps.budgets.limits import Limits
from apps.core.text import format_duration
from apps.lifecycle.models import Host
from apps.lifecycle.pause import FOR_DISK
from apps.operations.models import Cause
from apps.operations.thresholds import Thresholds
from apps.policy.actions import ActionKind
from apps.project_settings.residency import Residency
from apps.runs.models import RESTING_STATES, UNSETTLED_STATES, CallStatus, Run, RunState, ToolCall, WaitsFor
from apps.runs.snapshots import waiting_for_room

FAILURE_REPORTED_FOR = timedelta(days=1)
RUN_COLUMNS = (
    "project_id",
    "state",
    "state_since",
    "environment_state",
    "host_id",
    "is_pinned",
    "is_held",
    "is_frozen",
    "active_turn_id",
    "model_heard_at",
    "awaited_call_id",
    "repeats",
    "waits_for",
)
BUDGET_MESSAGES = {
    "session_budget_exceeded": "It has reached its own spend limit.",
    "project_spend_limit_exceeded": "It has reached one of the project's spend limits.",
    "usage_limit_exceeded": "It has reached the project's limit on steps, time or disk.",
}
PAUSED_FOR_DISK = (
    "It was filling its worker's disk, and is paused. Free some space, or resume it to have it delete files."
)
NO_ROOM_FOR_SNAPSHOT = "Its files are not saved, because the disk has too little room for a snapshot. Free some space."


@dataclass(frozen=True)
class Finding:
    """One problem as it is now. `alerts.py` keeps an alert open for each."""

    cause: Cause
    message: str
    subject_id: str = ""  # a worker or an approval
    run_id: str | None = None
    project_id: str | None = None


def findings() -> Iterator[Finding]:
    hosts = {host.id: host for host in Host.objects.with_database_time()}
    yield from _worker_findings(hosts)
    if warning := staleness_warning():
        yield Finding(Cause.BACKUP_STALE, warning)
    busy_runs = list(Run.objects.filter(state__in=UNSETTLED_STATES).only(*RUN_COLUMNS))
    if busy_runs:
        yield from _StuckRuns(busy_runs, hosts).findings()
    yield from _failed_turn_findings()
    yield from _full_disk_findings()


def _worker_findings(hosts: dict[str, Host]) -> Iterator[Finding]:
    for host in hosts.values():
        if host.state == "lost" and host.is_gone:
            yield Finding(Cause.WORKER_LOST, f"The worker {host.label} has stopped answering.", host.id)
        elif host.answers and host.is_low_on_disk:
            free = filesizeformat(host.free_bytes)
            yield Finding(Cause.LOW_DISK, f"The worker {host.label} has {free} of disk left.", host.id)


def _failed_turn_findings() -> Iterator[Finding]:
    since = timezone.now() - FAILURE_REPORTED_FOR
    failed = Run.objects.exclude(trouble="").filter(state__in=RESTING_STATES, state_since__gt=since)
    for run_id, project_id, code in failed.values_list("id", "project_id", "trouble"):
        if code in BUDGET_MESSAGES:
            yield Finding(Cause.BUDGET, BUDGET_MESSAGES[code], run_id=run_id, project_id=project_id)
        else:
            message = f"Its last turn failed: {code.replace('_', ' ')}."
            yield Finding(Cause.TURN_FAILED, message, run_id=run_id, project_id=project_id)


def _full_disk_findings() -> Iterator[Finding]:
    paused = Run.objects.filter(state=RunState.PAUSED, pause_cause=FOR_DISK)
    for run_id, project_id in paused.values_list("id", "project_id"):
        yield Finding(Cause.DISK_FULL, PAUSED_FOR_DISK, run_id=run_id, project_id=project_id)
    unsaved = waiting_for_room(Run.objects.exclude(pause_cause=FOR_DISK))
    for run_id, project_id in unsaved.values_list("id", "project_id"):
        yield Finding(Cause.DISK_FULL, NO_ROOM_FOR_SNAPSHOT, run_id=run_id, project_id=project_id)


class _StuckRuns:
    """Checks the runs that should be making progress against their projects' thresholds."""

    def __init__(self, runs: list[Run], hosts: dict[str, Host]) -> None:
        self._runs = runs
        self._hosts = hosts
        self._now = timezone.now()
        self._thresholds = Thresholds.of_all()
        self._limits = Limits.of_all()
        running = [run for run in runs if run.state == RunState.RUNNING]
        self._running_by_project = Counter(run.project_id for run in running)
        awaited = ToolCall.objects.filter(id__in=[run.awaited_call_id for run in running], status=CallStatus.RUNNING)
        self._last_output_by_call = dict(awaited.values_list("id", "heard_at"))
        pending = Approval.objects.filter(status=ApprovalStatus.PENDING).exclude(kind=ActionKind.EXPORT)
        pending = pending.exclude(pull_request__call_id="")  # the owner's, for which no turn waits
        oldest = pending.values("run_id").annotate(approval_id=Min("id"), asked_at=Min("created_at"))
        self._oldest_request_by_run = {row["run_id"]: row for row in oldest}

    def findings(self) -> Iterator[Finding]:
        for run in self._runs:
            if finding := self._most_basic_cause(run):
                yield replace(finding, run_id=run.id, project_id=run.project_id)

    def _most_basic_cause(self, run: Run) -> Finding | None:
        thresholds = self._thresholds[run.project_id]
        if run.state == RunState.STOPPING:
            return self._unconfirmed_stop(run, thresholds)
        checks = (
            self._lost_worker,
            self._no_worker,
            self._silent_model,
            self._silent_command,
            self._repeated_call,
            self._overdue_approval,
            self._overdue_result,
        )
        for check in checks:
            if finding := check(run, thresholds):
                return finding
        return None

    def _unconfirmed_stop(self, run: Run, thresholds: Thresholds) -> Finding | None:
        if self._has_lost_its_worker(run, thresholds):
            why = "doesn't answer"
        elif self._is_older_than(run.state_since, thresholds.stop_seconds):
            why = "has not passed every check"
        else:
            return None
        message = f"The stop is unconfirmed: the worker {self._worker_label(run)} {why}. Sandgate keeps trying."
        return Finding(Cause.STOP_UNCONFIRMED, message, run.host_id)

    def _lost_worker(self, run: Run, thresholds: Thresholds) -> Finding | None:
        if not self._has_lost_its_worker(run, thresholds) or not _needs_its_worker_now(run):
            return None
        if run.is_pinned:
            what_next = "It uses a folder of that machine, so it can't move."
        elif run.is_held:
            what_next = "It is under a legal hold, so it doesn't move if that would lose files."
        else:
            what_next = "Another worker takes it over once the lease has run out, if there is one."
        return Finding(Cause.WORKER_LOST, f"The worker {self._worker_label(run)} was lost. {what_next}", run.host_id)

    def _no_worker(self, run: Run, thresholds: Thresholds) -> Finding | None:
        if run.state != RunState.QUEUED or not self._is_older_than(run.state_since, thresholds.queue_seconds):
            return None
        hosts = self._workers_that_could_take(run)
        if not hosts:
            return Finding(Cause.NO_WORKER, "No worker serves the queue. Start one, or end a drain.")
        if not any(Residency.of(run.project_id).allows(host.region) for host in hosts):
            return Finding(Cause.NO_WORKER, "No worker serves in a region that the project allows.")
        max_running = self._limits[run.project_id].concurrent_runs
        if max_running and self._running_by_project[run.project_id] >= max_running:
            return None  # it waits for its project's own limit, as it should
        are_all_busy = all(host.busy_slots >= host.slots for host in hosts)
        why = "every slot that could take it is busy" if are_all_busy else "none has taken it, so check Redis"
        return Finding(Cause.NO_WORKER, f"It is waiting for a worker: {why}.")

    def _silent_model(self, run: Run, thresholds: Thresholds) -> Finding | None:
        if run.state == RunState.RUNNING and self._is_older_than(run.model_heard_at, thresholds.model_seconds):
            return Finding(Cause.MODEL_SILENT, f"The model has sent nothing for {_over(thresholds.model_seconds)}.")
        return None

    def _silent_command(self, run: Run, thresholds: Thresholds) -> Finding | None:
        last_output_at = self._last_output_by_call.get(run.awaited_call_id)
        may_wait_for_reviewer = run.id in self._oldest_request_by_run
        if run.state != RunState.RUNNING or last_output_at is None or may_wait_for_reviewer:
            return None
        if self._is_older_than(max(last_output_at, run.state_since), thresholds.command_seconds):
            return Finding(Cause.COMMAND_SILENT, f"A command has been silent for {_over(thresholds.command_seconds)}.")
        return None

    def _repeated_call(self, run: Run, thresholds: Thresholds) -> Finding | None:
        if run.state != RunState.PAUSED and run.active_turn_id and run.repeats >= thresholds.repeats:
            return Finding(Cause.REPEATING, f"The agent has made the same call {run.repeats:,} times in a row.")
        return None

    def _overdue_approval(self, run: Run, thresholds: Thresholds) -> Finding | None:
        request = self._oldest_request_by_run.get(run.id)
        if request and self._is_older_than(request["asked_at"], thresholds.approval_seconds):
            message = f"An approval has waited for {_over(thresholds.approval_seconds)}."
            return Finding(Cause.APPROVAL_OVERDUE, message, request["approval_id"])
        return None

    def _overdue_result(self, run: Run, thresholds: Thresholds) -> Finding | None:
        if run.waits_for == WaitsFor.RESULTS and self._is_older_than(run.state_since, thresholds.result_seconds):
            message = f"The application has owed a function's result for {_over(thresholds.result_seconds)}."
            return Finding(Cause.RESULT_OVERDUE, message)
        return None

    def _has_lost_its_worker(self, run: Run, thresholds: Thresholds) -> bool:
        is_tied_to_a_worker = run.host_id and (run.has_sandbox or run.state == RunState.RUNNING)
        if not is_tied_to_a_worker:
            return False
        host = self._hosts.get(run.host_id)
        if host is None:
            return True
        max_silence = min(thresholds.worker_seconds, settings.LEASE_SECONDS)
        if host.has_exited or host.silence is None:
            return self._is_older_than(run.state_since, max_silence)
        return host.silence.total_seconds() > max_silence

    def _worker_label(self, run: Run) -> str:
        host = self._hosts.get(run.host_id)
        return host.label if host else "that had it"

    def _workers_that_could_take(self, run: Run) -> list[Host]:
        own_host = self._hosts.get(run.host_id)
        if own_host and run.has_sandbox:
            return [own_host]
        return [host for host in self._hosts.values() if host.state == "serving"]

    def _is_older_than(self, time: datetime | None, seconds: int) -> bool:
        return time is not None and (self._now - time).total_seconds() > seconds


def _needs_its_worker_now(run: Run) -> bool:
    if run.state in (RunState.RUNNING, RunState.QUEUED):
        return True
    return run.state != RunState.WAITING and not run.is_frozen


def _over(seconds: int) -> str:
    return f"over {format_duration(seconds)}"
