"""The runs that Stop everything stopped: how far their stop has got, and resuming them together."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Count, Min, QuerySet, Subquery

from apps.accounts.access import Access, operated_projects
from apps.accounts.models import Role
from apps.audit.log import Actor
from apps.core.errors import BadRequest, NotFound, SandgateError
from apps.core.hints import Hint
from apps.lifecycle.live_runs import Reports
from apps.lifecycle.models import Host
from apps.lifecycle.stop import resume
from apps.runs.halts import halts_of
from apps.runs.models import Halt, Run, RunState
from apps.runs.selectors import get_run
from apps.runs.writer import writing

MAX_LIFTED_STOPS = 5


@dataclass(frozen=True)
class SwitchStatus:
    """How far the switch has got in some projects, by the workers' latest reports."""

    stopped: int  # the runs that it reached, confirmed or not
    unconfirmed: int
    live: int  # the runs that are still at work or held by a worker, without the unconfirmed
    silent_workers: list[Host]

    @property
    def is_nothing_left(self) -> bool:
        return not (self.unconfirmed or self.live or self.silent_workers)


@dataclass(frozen=True)
class LiftedStop:
    halted_at: datetime
    count: int  # of its runs that are still stopped
    example: Run  # it has the stop's actor and reason


@dataclass
class Resumed:
    run_ids: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # why, by the run's id


def switch_status(halts: Sequence[Halt], project_ids: Sequence[str]) -> SwitchStatus | None:
    """Return None if `halts` cover none of the projects."""
    if not (covered := _covered(halts, project_ids)):
        return None
    runs = Run.objects.filter(project_id__in=covered)
    reports = Reports.latest()
    return SwitchStatus(
        stopped=runs.filter(halted_at__in=[halt.created_at for halt in halts]).count(),
        unconfirmed=runs.filter(state=RunState.STOPPING).count(),
        live=(reports.live(runs) | reports.on_workers(runs.filter(state=RunState.STOPPED))).count(),
        silent_workers=reports.silent_about(runs),
    )


def latest_halted(access: Access) -> QuerySet[Run]:
    """The runs that the switch stopped the last time, in the person's projects, and that are still stopped."""
    project_ids = operated_projects(access)
    runs = Run.objects.filter(project_id__in=project_ids).exclude(halted_at=None)
    if times := [halt.created_at for halt in halts_of(*project_ids)]:
        return runs.filter(halted_at__in=times).order_by("id")
    return runs.filter(halted_at=Subquery(runs.order_by("-halted_at").values("halted_at")[:1])).order_by("id")


def lifted_stops(project_ids: Sequence[str]) -> list[LiftedStop]:
    """The latest uses of the switch that were lifted, and whose runs could now be resumed."""
    halts = halts_of(*project_ids)
    runs = _resumable(set(project_ids) - set(_covered(list(halts), project_ids))).exclude(halted_at=None)
    groups = runs.values_list("halted_at").annotate(Count("id"), Min("id")).order_by("-halted_at")[:MAX_LIFTED_STOPS]
    examples = Run.objects.in_bulk([run_id for _, _, run_id in groups])
    return [LiftedStop(at, count, examples[run_id]) for at, count, run_id in groups if run_id in examples]


def resume_halted(*, access: Access, halted_at: datetime) -> Resumed:
    runs = _resumable(operated_projects(access)).filter(halted_at=halted_at)
    return resume_each(runs.order_by("id").values_list("id", flat=True), access.user)


def leave_stopped(*, access: Access, halted_at: datetime) -> None:
    """Stop offering to resume these runs together. Each can still be resumed alone."""
    for run_id in _resumable(operated_projects(access)).filter(halted_at=halted_at).values_list("id", flat=True):
        with contextlib.suppress(NotFound), writing(run_id) as writer:
            writer.run.halted_at = None
            writer.send_hint(Hint.PROJECT_CHANGED, writer.run.project_id)


def resume_selection(*, access: Access, run_ids: Sequence[str]) -> Resumed:
    """Resume the runs, or none of them if the person doesn't operate them all."""
    if not run_ids:
        raise BadRequest("Choose the runs to resume.", param="run_ids")
    for run_id in run_ids:
        access.require(get_run(access, run_id).project_id, Role.OPERATOR)
    return resume_each(dict.fromkeys(run_ids), access.user)


def resume_each(run_ids: Iterable[str], actor: Actor) -> Resumed:
    """Resume each run on its own, so that one that can't be resumed holds up no other."""
    resumed = Resumed()
    for run_id in run_ids:
        try:
            with writing(run_id) as writer:
                resume(writer, actor=actor)
        except SandgateError as error:
            resumed.refused[run_id] = error.message
        else:
            resumed.run_ids.append(run_id)
    return resumed


def _resumable(project_ids: Iterable[str]) -> QuerySet[Run]:
    return Run.objects.filter(project_id__in=list(project_ids), state=RunState.STOPPED, is_expired=False)


def _covered(halts: Sequence[Halt], project_ids: Sequence[str]) -> list[str]:
    halted = {halt.project_id for halt in halts}
    return [project_id for project_id in project_ids if None in halted or project_id in halted]
