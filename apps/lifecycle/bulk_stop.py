"""Stopping many runs: a selection, a project's, or all of them.

The **switch** is Stop everything. While it is on, a `Halt` row keeps new runs from starting, until someone lifts it.
"""

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from django.db import InterfaceError, InternalError, OperationalError, connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.access import Access, operated_projects, user_projects
from apps.accounts.models import Project, Role
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.budgets.meter import meter
from apps.core.errors import BadRequest, Conflict, Forbidden, ServerError
from apps.core.hints import Hint, send_hint
from apps.core.threads import log_and_continue
from apps.lifecycle.census import take_census
from apps.lifecycle.deferred_stops.deferring import deferring_if_unwritable
from apps.lifecycle.deferred_stops.store import DeferredStop
from apps.lifecycle.handling import record_handling
from apps.lifecycle.live_runs import STOP_STATES, Reports
from apps.lifecycle.models import Host
from apps.lifecycle.stop import begin_stop, require_reason
from apps.runs.halts import halts_of
from apps.runs.models import Halt, Run, RunState
from apps.runs.selectors import get_run
from apps.runs.writer import writing

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Stopped:
    run_ids: list[str]
    scope: QuerySet[Run]  # all the runs that the stop was aimed at, live or not
    silent_workers: list[Host] = field(default_factory=list)  # they were asked what they hold, and didn't answer


@dataclass(frozen=True)
class Check:
    """What the workers found after a stop."""

    count: int  # of the runs that were asked to stop
    left: int  # how many runs are unconfirmed, or still have a process
    silent_workers: list[str]

    @property
    def is_nothing_left(self) -> bool:
        return not self.left and not self.silent_workers

    @property
    def summary(self) -> str:
        if self.is_nothing_left and self.count:
            return f"Stopped {counted_runs(self.count)}. The workers looked again, and nothing is left."
        if self.is_nothing_left:
            return "The workers looked, and no run was live."
        opening = f"Asked {counted_runs(self.count)} to stop." if self.count else "No other run is known to be live."
        sentences = [opening]
        if self.left:
            verb = "is" if self.left == 1 else "are"
            sentences.append(f"{self.left:,} {verb} not confirmed yet, and Sandgate keeps trying.")
        for label in self.silent_workers:
            sentences.append(f"The worker {label} didn't answer, so what it holds is unknown.")
        return " ".join(sentences)


@dataclass(frozen=True)
class _HaltAuthor:
    id: str
    username: str


def stop_selection(*, access: Access, run_ids: Sequence[str], reason: str) -> Stopped:
    """Stop the runs, or none of them if the person may not stop them all."""
    if not run_ids:
        raise BadRequest("Choose the runs to stop.", param="run_ids")
    runs = {run_id: get_run(access, run_id) for run_id in run_ids}
    for run in runs.values():
        access.require(run.project_id, Role.OPERATOR)
    with deferring_if_unwritable(DeferredStop(run_ids=list(runs)), access.user, reason):
        stopped = stop_each(runs, access.user, reason)
    with log_and_continue("counting a stop"):
        for run_id in stopped:
            record_handling(runs[run_id])
    return Stopped(stopped, Run.objects.filter(id__in=list(runs)))


def stop_project(*, access: Access, slug: str, reason: str) -> Stopped:
    project_ids = [access.project(slug, Role.OPERATOR).id]
    require_reason(reason)
    with deferring_if_unwritable(DeferredStop(project_ids=project_ids), access.user, reason):
        return stop_projects(project_ids, access.user, reason)


def stop_projects(project_ids: Sequence[str], actor: Actor, reason: str) -> Stopped:
    stopped = _stop_live(Run.objects.filter(project_id__in=project_ids), actor, reason)
    _count_handling(stopped)
    return stopped


def stop_everything(*, access: Access, reason: str) -> Stopped:
    """This reaches the projects that the person operates. If those are all, it covers future ones too."""
    project_ids = None if _operates_all(access) else operated_projects(access)
    with deferring_if_unwritable(DeferredStop(project_ids=project_ids, is_switch=True), access.user, reason):
        return turn_switch_on(actor=access.user, reason=reason, project_ids=project_ids)


def turn_switch_on(*, actor: Actor, reason: str, project_ids: list[str] | None = None) -> Stopped:
    require_reason(reason)
    runs = Run.objects.filter(project_id__in=project_ids) if project_ids else Run.objects.all()
    halted = runs.exclude(halted_at=None).values_list("id", flat=True)
    halted_before = set(halted)
    thrown_at = _add_halts(actor, reason, project_ids)
    with contextlib.suppress(audit.AuditFailed), transaction.atomic():  # a failing log must not hold up a stop
        _record("everything.stopped", actor, project_ids, reason=reason)
    silent_workers = _stop_live(runs, actor, reason, thrown_at).silent_workers
    # The sweep sees the switch too, and may have reached some of the runs first.
    stopped = Stopped(sorted(set(halted.all()) - halted_before), runs, silent_workers)
    _count_handling(stopped)
    return stopped


def stop_each(run_ids: Iterable[str], actor: Actor, reason: str, halted_at: datetime | None = None) -> list[str]:
    """Return the ids of the runs that this stopped. Locked runs come last, so one frozen worker delays no other."""
    require_reason(reason)
    left = list(run_ids)
    stopped = []
    database_error = None
    for skip_locked in (True, False):
        for run_id in list(left):
            with log_and_continue(f"stopping {run_id}"):  # one run's trouble must not spare the rest
                try:
                    with writing(run_id, skip_locked=skip_locked) as writer:
                        was_live = begin_stop(writer, actor=actor, reason=reason)
                        if was_live:
                            writer.run.halted_at = halted_at
                except (OperationalError, InterfaceError, InternalError) as error:
                    database_error = error
                    continue
                left.remove(run_id)
                if was_live:
                    stopped.append(run_id)
    if left and database_error:
        raise database_error
    failed = Run.objects.filter(id__in=left).exclude(state__in=STOP_STATES).values_list("id", flat=True)
    if failed:
        raise ServerError(f"The others are stopping, but these could not be stopped: {', '.join(failed)}. See the log.")
    return stopped


def check_stop(stopped: Stopped, seconds: float) -> Check:
    """Wait up to `seconds` for the workers to confirm, and then have them look again."""
    unconfirmed = stopped.scope.filter(state=RunState.STOPPING)  # from an earlier stop too
    awaited = unconfirmed.exclude(host_id__in=[host.id for host in stopped.silent_workers])
    deadline = time.monotonic() + seconds
    while awaited.exists() and time.monotonic() < deadline:
        connection.close()  # back to the pool for the wait
        time.sleep(POLL_SECONDS)
    reports = Reports(*take_census())
    left = unconfirmed | reports.on_workers(stopped.scope.filter(state=RunState.STOPPED))
    silent_workers = {host.label for host in reports.silent_about(stopped.scope)}
    return Check(len(stopped.run_ids), left.count(), sorted(silent_workers))


def lift_switch(*, access: Access) -> None:
    halts = list(halts_of(*operated_projects(access)))
    theirs = [halt for halt in halts if halt.project_id or halt.actor_id == access.user.id or _operates_all(access)]
    if halts and not theirs:
        raise Forbidden("This stop covers every project, so lifting it needs an operator of them all.")
    lift(theirs, access.user)


@transaction.atomic
def lift(halts: Sequence[Halt], actor: Actor) -> None:
    """Turn the switch off. The runs that it stopped stay stopped."""
    if not halts:
        raise Conflict("The switch that stops everything is not on.")
    for halt in halts:
        _record("everything.lifted", actor, [halt.project_id] if halt.project_id else None)
        halt.delete()


def enforce_halts() -> None:
    """Stop a run that began just as the switch was thrown, or that a crash or a silent worker left out."""
    reports = Reports.latest()
    for halt in Halt.objects.all():
        runs = Run.objects.filter(project_id=halt.project_id) if halt.project_id else Run.objects.all()
        run_ids = reports.possibly_live(runs).values_list("id", flat=True)
        stop_each(run_ids, _HaltAuthor(halt.actor_id, halt.actor_name), halt.reason, halt.created_at)


def counted_runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count:,} runs"


@transaction.atomic
def _add_halts(actor: Actor, reason: str, project_ids: list[str] | None) -> datetime:
    """Return when the switch was thrown, which is earlier than now if it was on already."""
    now = timezone.now()
    times = []
    for project_id in project_ids or [None]:  # type: ignore[list-item]
        if (halt := Halt.objects.filter(project_id=project_id).first()) is None:
            halt = Halt(project_id=project_id, actor_id=actor.id, actor_name=actor.username, created_at=now)
            halt.reason = reason
            Halt.objects.bulk_create([halt], ignore_conflicts=True)
        times.append(halt.created_at)
    return max(times)


def _stop_live(runs: QuerySet[Run], actor: Actor, reason: str, halted_at: datetime | None = None) -> Stopped:
    """The runs that are known to be live stop first, so that they wait for no worker's answer."""
    stopped = stop_each(Reports.latest().live(runs).values_list("id", flat=True), actor, reason, halted_at)
    reports = Reports(*take_census())
    stopped += stop_each(reports.possibly_live(runs).values_list("id", flat=True), actor, reason, halted_at)
    return Stopped(stopped, runs, reports.silent_about(runs))


def _count_handling(stopped: Stopped) -> None:
    """Stopping all of a project's runs is one act, however many they are."""
    with log_and_continue("counting a stop"):
        for project_id in set(Run.objects.filter(id__in=stopped.run_ids).values_list("project_id", flat=True)):
            meter(project_id, "", handlings=1)


def _operates_all(access: Access) -> bool:
    return not user_projects().exclude(id__in=operated_projects(access)).exists()


def _record(action: str, actor: Actor, project_ids: list[str] | None, **details: str) -> None:
    for project_id in project_ids or Project.objects.values_list("id", flat=True):
        audit.record(action, actor=actor, project_id=project_id, **details)
        send_hint(Hint.PROJECT_CHANGED, project_id)
