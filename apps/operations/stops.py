"""Stopping many runs: a selection, a project's, or all of them with a switch that refuses new ones."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from django.db import transaction
from django.db.models import Q, QuerySet

from apps.accounts.access import Access, real_projects
from apps.accounts.models import Project, Role
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.core.errors import BadRequest, Conflict, Forbidden, ServerError
from apps.core.hints import announce_on_commit
from apps.execution.duties import surviving
from apps.execution.stopping import begin_stop, require_reason
from apps.operations.alerts import operated_projects
from apps.runs.halts import halts_of
from apps.runs.models import ACTIVE_STATES, EnvironmentState, Halt, Run, RunState
from apps.runs.selectors import get_run
from apps.runs.writer import writing


@dataclass(frozen=True)
class _Named:
    id: str
    username: str


def live_runs() -> QuerySet[Run]:
    """Those that are at work, and idle ones that may still have a sandbox."""
    is_warm = Q(state=RunState.IDLE, is_warm=True, environment_state=EnvironmentState.READY)
    return Run.objects.filter(Q(state__in=ACTIVE_STATES) | is_warm)


def stop_selection(*, access: Access, run_ids: Sequence[str], reason: str) -> list[str]:
    """None is stopped unless all may be. Like the others here, it returns the ids of those that it stopped."""
    if not run_ids:
        raise BadRequest("Choose the runs to stop.", param="run_ids")
    for run_id in run_ids:
        access.require(get_run(access, run_id).project_id, Role.OPERATOR)
    return _stop_each(dict.fromkeys(run_ids), access.user, reason)


def stop_project(*, access: Access, slug: str, reason: str) -> list[str]:
    runs = live_runs().filter(project=access.project(slug, Role.OPERATOR))
    return _stop_each(runs.values_list("id", flat=True), access.user, reason)


def stop_everything(*, access: Access, reason: str) -> list[str]:
    """It reaches the projects that the person operates. If those are all, it covers future ones too."""
    return throw_switch(
        actor=access.user, reason=reason, project_ids=None if _operates_all(access) else operated_projects(access)
    )


def throw_switch(*, actor: Actor, reason: str, project_ids: list[str] | None = None) -> list[str]:
    require_reason(reason)
    with transaction.atomic():
        for project_id in project_ids or [None]:  # type: ignore[list-item]
            if not Halt.objects.filter(project_id=project_id).exists():
                halt = Halt(project_id=project_id, actor_id=actor.id, actor_name=actor.username)
                halt.reason = reason
                Halt.objects.bulk_create([halt], ignore_conflicts=True)
    with contextlib.suppress(audit.AuditFailed), transaction.atomic():  # a failing log must not hold up a stop
        _record("everything.stopped", actor, project_ids, reason=reason)
    runs = live_runs().filter(project_id__in=project_ids) if project_ids else live_runs()
    return _stop_each(runs.values_list("id", flat=True), actor, reason)


def lift_switch(*, access: Access) -> None:
    halts = list(halts_of(*operated_projects(access)))
    theirs = [halt for halt in halts if halt.project_id or halt.actor_id == access.user.id or _operates_all(access)]
    if halts and not theirs:
        raise Forbidden("This stop covers every project, so lifting it needs an operator of them all.")
    lift(theirs, access.user)


@transaction.atomic
def lift(halts: Sequence[Halt], actor: Actor) -> None:
    """The runs that it stopped stay stopped."""
    if not halts:
        raise Conflict("The switch that stops everything is not on.")
    for halt in halts:
        _record("everything.lifted", actor, [halt.project_id] if halt.project_id else None)
        halt.delete()


def enforce_halts() -> None:
    """For a run that began just as the switch was thrown, or that a crash left out."""
    for halt in Halt.objects.all():
        runs = live_runs().filter(project_id=halt.project_id) if halt.project_id else live_runs()
        _stop_each(runs.values_list("id", flat=True), _Named(halt.actor_id, halt.actor_name), halt.reason)


def _stop_each(run_ids: Iterable[str], actor: Actor, reason: str) -> list[str]:
    """Runs that are locked come last, so that one frozen worker delays no other's stop."""
    require_reason(reason)
    left, stopped = list(run_ids), []
    for skip_locked in (True, False):
        for run_id in list(left):
            with surviving(f"stopping {run_id}"):  # one run's trouble must not spare the rest
                with writing(run_id, skip_locked=skip_locked) as writer:
                    was_live = begin_stop(writer, actor=actor, reason=reason)
                stopped += [run_id] * was_live
                left.remove(run_id)
    if failed := list(live_runs().filter(id__in=left).values_list("id", flat=True)):
        raise ServerError(f"The others are stopping, but these could not be stopped: {', '.join(failed)}. See the log.")
    return stopped


def _operates_all(access: Access) -> bool:
    return not real_projects().exclude(id__in=operated_projects(access)).exists()


def _record(action: str, actor: Actor, project_ids: list[str] | None, **details: str) -> None:
    for project_id in project_ids or Project.objects.values_list("id", flat=True):
        audit.record(action, actor=actor, project_id=project_id, **details)
        announce_on_commit(project_id)
