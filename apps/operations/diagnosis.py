"""What needs an operator now, and why. It reads only plain columns."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Min
from django.template.defaultfilters import filesizeformat
from django.utils import timezone

from apps.approvals.models import Approval, ApprovalStatus
from apps.backups.staleness import staleness_warning
from apps.budgets.limits import Limits
from apps.core.text import spoken_seconds
from apps.lifecycle.models import Host
from apps.lifecycle.pause import FOR_DISK
from apps.llm.residency import Residency
from apps.operations.models import Cause
from apps.operations.thresholds import Thresholds
from apps.policy.actions import ActionKind
from apps.runs.models import RESTING_STATES, UNSETTLED_STATES, CallStatus, Run, RunState, ToolCall, WaitsFor
from apps.runs.snapshots import waiting_for_room

TROUBLE_LASTS = timedelta(days=1)
COLUMNS = (
    *("project_id", "state", "state_since", "environment_state", "host_id", "is_pinned", "is_held", "is_frozen"),
    *("active_turn_id", "model_heard_at", "awaited_call_id", "repeats", "waits_for"),
)
BUDGETS = {
    "session_budget_exceeded": "It has reached its own spend limit.",
    "project_spend_limit_exceeded": "It has reached one of the project's spend limits.",
    "usage_limit_exceeded": "It has reached the project's limit on steps, time or disk.",
}


@dataclass(frozen=True)
class Finding:
    cause: Cause
    message: str
    subject_id: str = ""
    run_id: str | None = None
    project_id: str | None = None


def findings() -> Iterator[Finding]:
    hosts = {host.id: host for host in Host.objects.timed()}
    for host in hosts.values():
        if host.state == "lost" and host.is_gone:
            yield Finding(Cause.WORKER_LOST, f"The worker {host.label} has stopped answering.", host.id)
        elif host.answers and host.is_low_on_disk:
            free = filesizeformat(host.free_bytes)
            yield Finding(Cause.LOW_DISK, f"The worker {host.label} has {free} of disk left.", host.id)
    if warning := staleness_warning():
        yield Finding(Cause.BACKUP_STALE, warning)
    if runs := list(Run.objects.filter(state__in=UNSETTLED_STATES).only(*COLUMNS)):
        yield from _Examination(runs, hosts).findings()
    for run_id, project_id, code in list(
        Run.objects.exclude(trouble="")
        .filter(state__in=RESTING_STATES, state_since__gt=timezone.now() - TROUBLE_LASTS)
        .values_list("id", "project_id", "trouble")
    ):
        cause = Cause.BUDGET if code in BUDGETS else Cause.TURN_FAILED
        message = BUDGETS.get(code) or f"Its last turn failed: {code.replace('_', ' ')}."
        yield Finding(cause, message, "", run_id, project_id)
    for run_id, project_id in list(
        Run.objects.filter(state=RunState.PAUSED, pause_cause=FOR_DISK).values_list("id", "project_id")
    ):
        message = (
            "It was filling its worker's disk, and is paused. Free some space, or resume it to have it delete files."
        )
        yield Finding(Cause.DISK_FULL, message, "", run_id, project_id)
    for run_id, project_id in list(
        waiting_for_room(Run.objects.exclude(pause_cause=FOR_DISK)).values_list("id", "project_id")
    ):
        message = "Its files are not saved, because the disk has too little room for a snapshot. Free some space."
        yield Finding(Cause.DISK_FULL, message, "", run_id, project_id)


class _Examination:
    def __init__(self, runs: list[Run], hosts: dict[str, Host]) -> None:
        self._runs, self._hosts, self._now = runs, hosts, timezone.now()
        self._thresholds, self._limits = Thresholds.of_all(), Limits.of_all()
        self._running = Counter(run.project_id for run in runs if run.state == RunState.RUNNING)
        awaited = [run.awaited_call_id for run in runs if run.state == RunState.RUNNING]
        calls = ToolCall.objects.filter(id__in=awaited, status=CallStatus.RUNNING)
        self._heard_at = dict(calls.values_list("id", "heard_at"))
        pending = Approval.objects.filter(status=ApprovalStatus.PENDING).exclude(kind=ActionKind.EXPORT)
        oldest = pending.values("run_id").annotate(first=Min("id"), at=Min("created_at"))
        self._asked = {row["run_id"]: (row["first"], row["at"]) for row in oldest}

    def findings(self) -> Iterator[Finding]:
        for run in self._runs:
            if found := next(self._of(run), None):
                yield Finding(found.cause, found.message, found.subject_id, run.id, run.project_id)

    def _of(self, run: Run) -> Iterator[Finding]:
        """The most basic cause comes first."""
        most, host = self._thresholds[run.project_id], self._hosts.get(run.host_id)
        is_lost, label = self._has_lost_its_host(run, host, most), host.label if host else "that had it"
        if run.state == RunState.STOPPING:
            if is_lost or self._is_over(run.state_since, most.stop_seconds):
                why = "doesn't answer" if is_lost else "has not passed every check"
                message = f"The stop is unconfirmed: the worker {label} {why}. Sandgate keeps trying."
                yield Finding(Cause.STOP_UNCONFIRMED, message, run.host_id)
            return
        if is_lost and (run.state in (RunState.RUNNING, RunState.QUEUED) or not self._is_at_peace(run)):
            what_next = "Another worker takes it over once the lease has run out, if there is one."
            if run.is_pinned:
                what_next = "It uses a folder of that machine, so it can't move."
            elif run.is_held:
                what_next = "It is under a legal hold, so it doesn't move if that would lose files."
            yield Finding(Cause.WORKER_LOST, f"The worker {label} was lost. {what_next}", run.host_id)
        if run.state == RunState.QUEUED and self._is_over(run.state_since, most.queue_seconds):
            yield from self._why_queued(run, host)
        if run.state == RunState.RUNNING:
            if self._is_over(run.model_heard_at, most.model_seconds):
                yield Finding(Cause.MODEL_SILENT, f"The model has sent nothing for {_over(most.model_seconds)}.")
            heard_at = self._heard_at.get(run.awaited_call_id)
            if (
                heard_at
                and run.id not in self._asked
                and self._is_over(max(heard_at, run.state_since), most.command_seconds)
            ):
                yield Finding(Cause.COMMAND_SILENT, f"A command has been silent for {_over(most.command_seconds)}.")
        if run.state != RunState.PAUSED and run.active_turn_id and run.repeats >= most.repeats:
            yield Finding(Cause.REPEATING, f"The agent has made the same call {run.repeats:,} times in a row.")
        approval_id, asked_at = self._asked.get(run.id, ("", None))
        if self._is_over(asked_at, most.approval_seconds):
            message = f"An approval has waited for {_over(most.approval_seconds)}."
            yield Finding(Cause.APPROVAL_OVERDUE, message, approval_id)
        if run.waits_for == WaitsFor.RESULTS and self._is_over(run.state_since, most.result_seconds):
            message = f"The application has owed a function's result for {_over(most.result_seconds)}."
            yield Finding(Cause.RESULT_OVERDUE, message)

    def _has_lost_its_host(self, run: Run, host: Host | None, most: Thresholds) -> bool:
        if not run.host_id or not (run.has_sandbox or run.state == RunState.RUNNING):
            return False
        if host is None or host.has_exited or host.silence is None:
            return host is None or self._is_over(run.state_since, min(most.worker_seconds, settings.LEASE_SECONDS))
        return host.silence.total_seconds() > min(most.worker_seconds, settings.LEASE_SECONDS)

    def _is_at_peace(self, run: Run) -> bool:
        """It needs nothing of its worker for now."""
        return run.state == RunState.WAITING or run.is_frozen

    def _why_queued(self, run: Run, host: Host | None) -> Iterator[Finding]:
        at_once = self._limits[run.project_id].concurrent_runs
        able = (
            [host] if host and run.has_sandbox else [each for each in self._hosts.values() if each.state == "serving"]
        )
        if not able:
            yield Finding(Cause.NO_WORKER, "No worker serves the queue. Start one, or end a drain.")
        elif not any(Residency.of(run.project_id).allows(each.region) for each in able):
            yield Finding(Cause.NO_WORKER, "No worker serves in a region that the project allows.")
        elif not at_once or self._running[run.project_id] < at_once:
            is_busy = all(each.busy_slots >= each.slots for each in able)
            why = "every slot that could take it is busy" if is_busy else "none has taken it, so check Redis"
            yield Finding(Cause.NO_WORKER, f"It is waiting for a worker: {why}.")

    def _is_over(self, since: datetime | None, seconds: int) -> bool:
        return since is not None and (self._now - since).total_seconds() > seconds


def _over(seconds: int) -> str:
    return f"over {spoken_seconds(seconds)}"
