"""Workspaces that no turn is using: saving their files, and putting them away.

To put a workspace away is to end its sandboxes, store all that must outlast it, and release its folder on this
worker. A resumable workspace is then suspended, and an ephemeral one is discarded. A workspace is due for this once
it has been idle for too long, its run has expired, or its worker is draining or closing.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.functions import Greatest
from django.utils import timezone

from apps.approvals.models import Approval, ApprovalStatus
from apps.audit.log import SYSTEM
from apps.budgets.limits import Limits, Persistence
from apps.core import disk
from apps.core.errors import DiskFull, NotFound
from apps.core.threads import KeyedThreads
from apps.lifecycle.expiry import expire
from apps.lifecycle.models import serving_hosts
from apps.lifecycle.placement import PROCESSES_LOST, announce_sandbox_reset, leave_host
from apps.runs.models import RESTING_STATES, EnvironmentState, EventKind, Occasion, Run, RunState
from apps.runs.snapshots import latest_with_files, waiting_for_room
from apps.runs.states import EnvironmentMove, PlaceMove, move_environment, move_place
from apps.runs.turns import requeue, wake
from apps.runs.writer import RunWriter, writing
from apps.worker.host.lease import Lease, LeaseLost
from apps.worker.host.local_host import LocalHost, record_sandbox_time
from apps.worker.workspace.artifacts import publish_artifacts, verify_artifacts
from apps.worker.workspace.snapshots.restoring import ensure_files, verify_snapshot
from apps.worker.workspace.snapshots.saving import take_snapshot

logger = logging.getLogger(__name__)
MAX_AT_ONCE = 4
RETRY_SECONDS = 60
SAVABLE_STATES = (*RESTING_STATES, RunState.WAITING, RunState.PAUSED)
MOVABLE_STATES = (*RESTING_STATES, RunState.WAITING, RunState.QUEUED)
STATES_WITH_FILES = (EnvironmentState.READY, EnvironmentState.FAILED)
CAN_BE_SAVED = Q(persistence=Persistence.RESUMABLE, environment_state=EnvironmentState.READY, snapshot_failed=False)
DISCARDED = "The workspace was idle and is ephemeral, so its files were deleted. Its outputs are kept as artifacts."


def unsaved_runs(host: LocalHost) -> QuerySet[Run]:
    """Return the worker's resumable runs whose files may differ from their latest snapshot."""
    runs = Run.objects.filter(host_id=host.id, environment_state=EnvironmentState.READY)
    may_have_changed = ~Q(changes=F("saved_changes")) | Q(had_processes=True)
    return runs.filter(may_have_changed, persistence=Persistence.RESUMABLE, link_state="")


def save_files(host: LocalHost, run_id: str) -> None:
    with _borrow_lease(host, run_id) as lease:
        if lease.sandboxes.is_placed:
            take_snapshot(lease, Occasion.REST)


class IdleWorkspaces:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._threads = KeyedThreads("keeping a workspace", MAX_AT_ONCE)
        self._failed_at: dict[str, float] = {}  # by run, for those that are not to be tried again yet

    def save_or_put_away(self) -> None:
        now = time.monotonic()
        self._failed_at = {run_id: at for run_id, at in self._failed_at.items() if now - at < RETRY_SECONDS}
        to_save = self._changed_runs() + self._refused_runs_that_now_fit()
        to_put_away = self._due_among(Run.objects.all())
        self._start(self._put_away, to_put_away)
        self._start(self._save, to_save)

    def _start(self, work: Callable[[str], None], run_ids: list[str]) -> None:
        self._threads.start(work, [run_id for run_id in run_ids if run_id not in self._failed_at])

    def _changed_runs(self) -> list[str]:
        changed = unsaved_runs(self._host).filter(state__in=SAVABLE_STATES).exclude(changes=F("saved_changes"))
        return list(changed.values_list("id", flat=True))

    def _refused_runs_that_now_fit(self) -> list[str]:
        """Return the runs whose snapshot the disk refused, and for which it now has room."""
        refused = waiting_for_room(Run.objects.filter(host_id=self._host.id, state__in=SAVABLE_STATES))
        sizes = refused.values_list("id", "unsaved_bytes")  # type: ignore[misc]
        return [run_id for run_id, size in sizes if size + disk.bytes_needed_in_database(size) < disk.room().spare]

    def _is_due(self, run_id: str) -> bool:
        return bool(self._due_among(Run.objects.filter(id=run_id)))

    def _due_among(self, runs: QuerySet[Run]) -> list[str]:
        """Return the ids of the runs whose workspace this worker should put away now."""
        runs_here = runs.filter(host_id=self._host.id, environment_state__in=STATES_WITH_FILES)
        due = self._idle_or_expired(runs_here)
        if self._should_hand_over_runs():
            movable = runs_here.filter(CAN_BE_SAVED, is_pinned=False, state__in=MOVABLE_STATES)
            due += movable.values_list("id", flat=True)
        return due

    def _should_hand_over_runs(self) -> bool:
        if self._host.is_draining:
            return True
        return self._host.is_closing and serving_hosts().exclude(id=self._host.id).exists()

    def _idle_or_expired(self, runs: QuerySet[Run]) -> list[str]:
        now = timezone.now()
        limits = Limits.of_all()
        shortest_idle_seconds = min(each.idle_seconds for each in (Limits(), *limits.values()))
        may_be_idle = Q(used_at__lte=now - timedelta(seconds=shortest_idle_seconds), link_state="")
        may_have_expired = Q(expiry_minutes__isnull=False)
        candidates = _unused(runs).filter(may_be_idle | may_have_expired)
        with_live_sandbox = {each.run_id for each in self._host.runs if each.live}

        due = []
        columns = ("id", "project_id", "used_at", "expiry_minutes", "snapshot_failed", "is_warm", "link_state")
        with_idle_time = candidates.annotate(idle_from=Greatest("used_at", "viewed_at"))
        for run in with_idle_time.values_list(*columns, "idle_from", named=True):
            if _has_elapsed((run.expiry_minutes or 0) * 60, run.used_at, now):
                due.append(run.id)
                continue
            is_idle = _has_elapsed(limits[run.project_id].idle_seconds, run.idle_from, now)
            is_self_hosted = bool(run.link_state)
            has_processes = run.is_warm or run.id in with_live_sandbox  # an MCP server alone doesn't set `is_warm`
            # Files that can't be saved have to stay, so only the run's processes could be ended.
            has_something_to_free = has_processes or not run.snapshot_failed
            if is_idle and has_something_to_free and not is_self_hosted:
                due.append(run.id)
        return due

    def _save(self, run_id: str) -> None:
        with self._delaying_retry_on_failure(run_id):
            with _borrow_lease(self._host, run_id) as lease:
                ensure_files(lease.sandboxes)
            save_files(self._host, run_id)
            if waiting_for_room(Run.objects.filter(id=run_id)).exists():  # it may be Postgres's own disk that is full
                self._delay_retry(run_id)

    def _put_away(self, run_id: str) -> None:
        with self._delaying_retry_on_failure(run_id), _borrow_lease(self._host, run_id) as lease:
            with lease.writing() as writer:  # under the lock, so that no turn starts in a sandbox that is ending
                if _awaits_running_command(writer.run, lease) or not self._is_due(run_id):
                    return
                lease.sandboxes.end_all()
            record_sandbox_time(lease.sandboxes)
            if not lease.run.is_self_hosted and ensure_files(lease.sandboxes):
                _store_and_verify(lease)
            with lease.writing() as writer:
                if self._is_due(run_id):  # someone may have used the run while its files were stored
                    _release_workspace(writer)

    @contextlib.contextmanager
    def _delaying_retry_on_failure(self, run_id: str) -> Iterator[None]:
        try:
            yield
        except (NotFound, LeaseLost):
            raise  # the run was deleted or is in use again, which is no failure
        except DiskFull:
            logger.warning("The disk has no room to store the files of %s, so its workspace is kept", run_id)
            self._delay_retry(run_id)
        except Exception:
            self._delay_retry(run_id)
            raise

    def _delay_retry(self, run_id: str) -> None:
        self._failed_at[run_id] = time.monotonic()


def _unused(runs: QuerySet[Run]) -> QuerySet[Run]:
    """Keep the resting runs that have no pending request. A legal hold excludes a run that would lose its files."""
    pending_requests = Approval.objects.filter(run=OuterRef("pk"), status=ApprovalStatus.PENDING)
    no_hold_forbids_it = Q(is_held=False) | CAN_BE_SAVED
    return runs.filter(~Exists(pending_requests), no_hold_forbids_it, state__in=RESTING_STATES)


def _has_elapsed(seconds: int, since: datetime, now: datetime) -> bool:
    """Return whether a time limit has passed. Zero seconds means that there is no limit."""
    return bool(seconds) and since + timedelta(seconds=seconds) <= now


def _awaits_running_command(run: Run, lease: Lease) -> bool:
    return run.state == RunState.QUEUED and lease.sandboxes.processes.is_running(run.awaited_call_id)


def _keeps_snapshots(run: Run) -> bool:
    return run.is_resumable and run.environment_state == EnvironmentState.READY


@contextlib.contextmanager
def _borrow_lease(host: LocalHost, run_id: str) -> Iterator[Lease]:
    """Lease a run for work outside a turn. Raise LeaseLost if it has left this worker, or is running or stopping."""
    with writing(run_id) as writer:
        if writer.run.host_id != host.id or writer.run.state in (RunState.RUNNING, RunState.STOPPING):
            raise LeaseLost
        lease = host.lend(writer)
    try:
        yield lease
    finally:
        host.return_lease(lease)


def _store_and_verify(lease: Lease) -> None:
    """Store the run's outputs and snapshot, and read them back from Postgres, because its folder is deleted next."""
    with lease.writing() as writer:
        run = writer.run
    if not run.active_turn_id:
        may_never_resume = not run.is_resumable or bool(run.expiry_minutes)
        publish_artifacts(lease, is_last_chance=may_never_resume)
    verify_artifacts(run)
    if _keeps_snapshots(run):
        take_snapshot(lease, Occasion.SUSPENSION)
        if snapshot := latest_with_files(run.id):
            verify_snapshot(snapshot, lease.check)


def _release_workspace(writer: RunWriter) -> None:
    """Expire, suspend or discard the workspace, unless it has files that should have been saved and were not."""
    run = writer.run
    keeps_snapshots = _keeps_snapshots(run)
    if not run.is_active and run.expires_at and run.expires_at <= timezone.now():
        leave_host(writer)
        expire(writer)
        return
    if keeps_snapshots and run.may_have_unsaved_files:
        if run.snapshot_failed and run.is_warm:
            announce_sandbox_reset(writer, PROCESSES_LOST)
        return

    leave_host(writer)
    if keeps_snapshots:
        _suspend(writer)
    else:
        _discard(writer)
    if run.state == RunState.QUEUED:
        wake(writer)
    elif run.state == RunState.WAITING:  # its requests may still need a rehearsal
        requeue(writer)


def _suspend(writer: RunWriter) -> None:
    writer.audit("workspace.suspended", actor=SYSTEM)
    move_environment(writer.run, EnvironmentMove.SUSPEND)
    writer.emit(EventKind.ENVIRONMENT_SUSPENDED)


def _discard(writer: RunWriter) -> None:
    run = writer.run
    writer.audit("workspace.discarded", actor=SYSTEM)
    if run.environment_state == EnvironmentState.READY:
        move_environment(run, EnvironmentMove.DELETE_FILES)
        writer.add_notice(DISCARDED)
        writer.emit(EventKind.ENVIRONMENT_EXPIRED)
    elif run.host_id:  # its setup failed, so it will never need its worker's folder
        move_place(run, PlaceMove.FORGET_WORKER)
