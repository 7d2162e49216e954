"""A run that nobody has used for its `expires_after` loses its workspace, and keeps its transcript and artifacts."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals.models import ApprovalStatus
from apps.audit.log import SYSTEM
from apps.budgets.limits import Limits
from apps.core.errors import Conflict, Forbidden
from apps.runs.models import EnvironmentState, EventKind, Run, RunState
from apps.runs.selectors import get_run, is_owner
from apps.runs.snapshots import delete_snapshots
from apps.runs.states import (
    EnvironmentMove,
    PlaceMove,
    RunMove,
    move_environment,
    move_place,
)
from apps.runs.writer import RunWriter, writing


@dataclass(frozen=True)
class Deadlines:
    """Neither is set while the run is in use, or one of its requests is pending."""

    suspends_at: datetime | None = None
    expires_at: datetime | None = None


def deadlines_of(run: Run) -> Deadlines:
    if run.is_active or run.is_expired or run.approval_set.filter(status=ApprovalStatus.PENDING).exists():
        return Deadlines()
    if run.environment_state != EnvironmentState.READY or run.is_self_hosted or (run.is_held and not run.is_resumable):
        return Deadlines(None, run.expires_at)
    return Deadlines(run.idle_since + timedelta(seconds=Limits.of(run.project_id).idle_seconds), run.expires_at)


def keep_alive(*, access: Access, run_id: str) -> Run:
    run = get_run(access, run_id)
    if not is_owner(access, run) and not access.has(run.project_id, Role.OPERATOR):
        raise Forbidden("Only a run's owner or an operator can keep it alive.")
    with writing(run_id) as writer:
        if writer.run.is_expired:
            raise Conflict(f"It is too late. {writer.run.error}")
        writer.run.used_at = timezone.now()
        writer.emit(EventKind.RUN_CHANGED)
    return get_run(access, run_id)


def expire(writer: RunWriter) -> None:
    """Call this once no worker holds the run's files."""
    run = writer.run
    run.is_expired = True
    run.trouble = ""
    if run.host_id:
        move_place(run, PlaceMove.FORGET_WORKER)
    unit = "minute" if run.expiry_minutes == 1 else "minutes"
    run.error = f"The run expired, because nobody used it for {run.expiry_minutes} {unit}."
    writer.audit("run.expired", actor=SYSTEM)
    if run.has_sandbox:
        delete_snapshots(run.id)
        move_environment(run, EnvironmentMove.DELETE_FILES)
        writer.emit(EventKind.ENVIRONMENT_EXPIRED)
    last_use = run.used_at
    if run.state == RunState.IDLE:
        writer.move(RunMove.FAIL, EventKind.RUN_EXPIRED)
    else:
        writer.stay(EventKind.RUN_EXPIRED)
    run.used_at = last_use  # expiring is not a use, so retention goes on counting
