"""Workspaces that no turn is using: saving them, and putting them away when they idle, expire or must move."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.approvals.models import Approval, ApprovalStatus
from apps.audit.log import SYSTEM
from apps.budgets.limits import Limits, Persistence
from apps.core import disk
from apps.core.errors import DiskFull, NotFound
from apps.core.threads import KeyedThreads
from apps.lifecycle.expiry import expire
from apps.lifecycle.models import serving_hosts
from apps.lifecycle.placement import PROCESSES_LOST, leave_host, tell_of_reset
from apps.runs.models import RESTING_STATES, EnvironmentState, EventKind, Occasion, Run, RunState
from apps.runs.snapshots import latest_with_files, waiting_for_room
from apps.runs.states import (
    EnvironmentMove,
    PlaceMove,
    move_environment,
    move_place,
)
from apps.runs.turns import requeue, wake
from apps.runs.writer import RunWriter, writing
from apps.worker.host.lease import Lease, LeaseLost
from apps.worker.host.local_host import LocalHost, record_sandbox_time
from apps.worker.workspace.artifacts import confirm_stored, publish_artifacts
from apps.worker.workspace.snapshots.restoring import ensure_files, verify
from apps.worker.workspace.snapshots.saving import take_snapshot

logger = logging.getLogger(__name__)
AT_ONCE = 4
RETRY_SECONDS = 60
MOVABLE_STATES = (*RESTING_STATES, RunState.WAITING, RunState.QUEUED)
DISCARDED = "The workspace was idle and is ephemeral, so its files were deleted. Its outputs are kept as artifacts."
HAS_FILES = (EnvironmentState.READY, EnvironmentState.FAILED)


def unsaved_runs(host: LocalHost) -> QuerySet[Run]:
    runs = Run.objects.filter(host_id=host.id, environment_state=EnvironmentState.READY)
    is_behind = ~Q(changes=F("saved_changes")) | Q(had_processes=True)
    return runs.filter(is_behind, persistence=Persistence.RESUMABLE, link_state="")


def save_files(host: LocalHost, run_id: str) -> None:
    with _borrowed(host, run_id) as lease:
        if lease.sandboxes.is_placed:
            take_snapshot(lease, Occasion.REST)


class IdleWorkspaces:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._errands = KeyedThreads("keeping a workspace", AT_ONCE)
        self._failed_at: dict[str, float] = {}

    def save_or_put_away(self) -> None:
        now = time.monotonic()
        self._failed_at = {run_id: at for run_id, at in self._failed_at.items() if now - at < RETRY_SECONDS}
        unused = (*RESTING_STATES, RunState.WAITING, RunState.PAUSED)
        unsaved = unsaved_runs(self._host).filter(state__in=unused).exclude(changes=F("saved_changes"))
        to_save = [*unsaved.values_list("id", flat=True), *self._fitting_again(unused)]
        for work, run_ids in ((self._put_away, self._due()), (self._save, to_save)):
            self._errands.start(work, [run_id for run_id in run_ids if run_id not in self._failed_at])

    def _fitting_again(self, states: Sequence[RunState]) -> list[str]:
        """Return the runs whose snapshot the disk refused, and for which it now has room."""
        refused = waiting_for_room(Run.objects.filter(host_id=self._host.id, state__in=states))
        sizes = refused.values_list("id", "unsaved_bytes")  # type: ignore[misc]
        return [run_id for run_id, size in sizes if size + disk.in_database(size) < disk.room().spare]

    def _due(self, **only: str) -> list[str]:
        host, now = self._host, timezone.now()
        here = Run.objects.filter(host_id=host.id, environment_state__in=HAS_FILES, **only)
        asking = Approval.objects.filter(run=OuterRef("pk"), status=ApprovalStatus.PENDING)
        is_saved = Q(persistence=Persistence.RESUMABLE, environment_state=EnvironmentState.READY, snapshot_failed=False)
        idle = here.filter(~Exists(asking), Q(is_held=False) | is_saved, state__in=RESTING_STATES)
        limits = Limits.of_all()
        soonest = now - timedelta(seconds=min(each.idle_seconds for each in (Limits(), *limits.values())))
        idle = idle.filter(Q(used_at__lte=soonest, link_state="") | Q(expiry_minutes__isnull=False))
        fields = ("id", "project_id", "used_at", "expiry_minutes", "snapshot_failed", "is_warm", "link_state")
        live = {each.run_id for each in host.runs if each.live}  # an MCP server alone doesn't set `is_warm`
        due = [
            run_id
            for run_id, project_id, used_at, minutes, is_unsaveable, is_warm, is_self_hosted in idle.values_list(
                *fields
            )
            if _is_over(used_at, (minutes or 0) * 60, now)
            or (
                _is_over(used_at, limits[project_id].idle_seconds, now)
                and (is_warm or run_id in live or not is_unsaveable)
                and not is_self_hosted
            )
        ]
        if host.is_draining or (host.is_closing and serving_hosts().exclude(id=host.id).exists()):
            movable = here.filter(persistence=Persistence.RESUMABLE, is_pinned=False, snapshot_failed=False)
            movable = movable.filter(state__in=MOVABLE_STATES, environment_state=EnvironmentState.READY)
            due += movable.values_list("id", flat=True)
        return due

    def _save(self, run_id: str) -> None:
        with self._trying(run_id):
            with _borrowed(self._host, run_id) as lease:
                ensure_files(lease.sandboxes)
            save_files(self._host, run_id)
            if waiting_for_room(Run.objects.filter(id=run_id)).exists():  # it may be Postgres's own disk that is full
                self._failed_at[run_id] = time.monotonic()

    def _put_away(self, run_id: str) -> None:
        with self._trying(run_id), _borrowed(self._host, run_id) as lease:
            with lease.writing() as writer:  # under the lock, so that no turn starts in a sandbox that is ending
                is_awaited = writer.run.state == RunState.QUEUED and lease.sandboxes.processes.is_running(
                    writer.run.awaited_call_id
                )
                if is_awaited or not self._due(id=run_id):
                    return
                lease.sandboxes.end_all()
            record_sandbox_time(lease.sandboxes)
            if not lease.run.is_self_hosted and ensure_files(lease.sandboxes):
                _store_everything(lease)
            with lease.writing() as writer:
                if self._due(id=run_id):
                    _let_go(writer)

    @contextlib.contextmanager
    def _trying(self, run_id: str) -> Iterator[None]:
        try:
            yield
        except (NotFound, LeaseLost):
            raise
        except DiskFull:
            logger.warning("The disk has no room to store the files of %s, so its workspace is kept", run_id)
            self._failed_at[run_id] = time.monotonic()
        except Exception:
            self._failed_at[run_id] = time.monotonic()
            raise


@contextlib.contextmanager
def _borrowed(host: LocalHost, run_id: str) -> Iterator[Lease]:
    with writing(run_id) as writer:
        if writer.run.host_id != host.id or writer.run.state in (RunState.RUNNING, RunState.STOPPING):
            raise LeaseLost
        lease = host.lend(writer)
    try:
        yield lease
    finally:
        host.return_lease(lease)


def _store_everything(lease: Lease) -> None:
    """Nothing is deleted before what must outlast it has been read back from Postgres."""
    with lease.writing() as writer:
        run = writer.run
    if not run.active_turn_id:
        publish_artifacts(lease, is_last_chance=not run.is_resumable or bool(run.expiry_minutes))
    confirm_stored(run)
    if run.is_resumable and run.environment_state == EnvironmentState.READY:
        take_snapshot(lease, Occasion.SUSPENSION)
        if snapshot := latest_with_files(run.id):
            verify(snapshot, lease.check)


def _let_go(writer: RunWriter) -> None:
    run = writer.run
    is_saved = run.is_resumable and run.environment_state == EnvironmentState.READY
    if not run.is_active and run.expires_at and run.expires_at <= timezone.now():
        leave_host(writer)
        expire(writer)
    elif is_saved and run.may_have_unsaved_files:
        if run.snapshot_failed and run.is_warm:
            tell_of_reset(writer, PROCESSES_LOST)
    else:
        leave_host(writer)
        writer.audit("workspace.suspended" if is_saved else "workspace.discarded", actor=SYSTEM)
        if is_saved:
            move_environment(run, EnvironmentMove.SUSPEND)
            writer.emit(EventKind.ENVIRONMENT_SUSPENDED)
        elif run.environment_state == EnvironmentState.READY:
            move_environment(run, EnvironmentMove.DELETE_FILES)
            writer.add_notice(DISCARDED)
            writer.emit(EventKind.ENVIRONMENT_EXPIRED)
        elif run.host_id:  # its setup failed, so it will never need its worker's folder
            move_place(run, PlaceMove.FORGET_WORKER)
        if run.state == RunState.QUEUED:
            wake(writer)
        elif run.state == RunState.WAITING:  # its requests may still need a rehearsal
            requeue(writer)


def _is_over(since: datetime, seconds: int, now: datetime) -> bool:
    return bool(seconds) and since + timedelta(seconds=seconds) <= now
