"""Whether this worker takes a queued run, or sends it to another."""

import contextlib
import zlib

from django.conf import settings
from django.db import connection

from apps.budgets.limits import Limits
from apps.core.errors import NotFound
from apps.lifecycle.end_turn import abandon_drafts
from apps.lifecycle.models import Host, is_lacking, serving_hosts
from apps.lifecycle.placement import host_of, may_leave, move_to, permitted_hosts
from apps.project_settings.residency import Residency
from apps.runs.halts import halt_of
from apps.runs.models import Run, RunState
from apps.runs.states import RunMove
from apps.runs.turns import host_queue, mark_started, wake
from apps.runs.writer import RunWriter, writing
from apps.worker.host.deferred_stops import stop_enforcer
from apps.worker.host.host_lease import host_lease
from apps.worker.host.lease import Lease
from apps.worker.host.local_host import LocalHost


def claim(host: LocalHost, writer: RunWriter) -> Lease | None:
    """Mark the run as running here, and return its lease. If it is left queued, the sweep sends its task again."""
    run = writer.run
    if run.state != RunState.QUEUED:  # a task can come twice
        return None
    if host_lease.has_lapsed or halt_of(run.project_id) or stop_enforcer(host).forbids(run):
        return None
    has_its_files = run.has_sandbox and run.host_id == host.id
    is_taken = _keeps(host, run) if has_its_files else _takes_in(host, writer)
    if not is_taken or not _has_a_slot(run):
        return None

    if run.host_id != host.id:
        move_to(writer, host.id)
    if run.active_turn_id:
        is_first_task = mark_started(writer)
        if not is_first_task:
            abandon_drafts(writer)  # an earlier task may have been cut off in the middle of a reply
    writer.move(RunMove.CLAIM)
    return host.grant_lease(writer)


def _keeps(host: LocalHost, run: Run) -> bool:
    """Whether the worker goes on with a run whose files it has. If not, `IdleWorkspaces` hands the run on."""
    if host.is_closing:
        return False
    sandboxes = host.find(run.id)
    awaits_a_command = bool(sandboxes and sandboxes.processes.is_running(run.awaited_call_id))
    return awaits_a_command or not host.wants_rid_of(run)


def _takes_in(host: LocalHost, writer: RunWriter) -> bool:
    """Whether the worker takes a run whose files it doesn't have. This sends the task on if another should."""
    run = writer.run
    if host.is_closing or host.is_draining:  # the task came before this worker had left the shared queue
        if serving_hosts().exclude(id=host.id).exists():
            wake(writer)
        return False
    if not Residency.of(run.project_id).allows(settings.REGION):
        # With no worker in the right region, the run waits, and operators are told so.
        if permitted := permitted_hosts(run):
            wake(writer, host_queue(permitted[0].id))
        return False
    if better := _worker_with_its_backend(host, run):
        wake(writer, host_queue(better.id))
        return False
    if not (run.has_sandbox and run.host_id):
        return True
    former = host_of(run)
    if not may_leave(run, former):
        wake(writer)
        return False
    return former is None or former.has_exited or host.may_take_over


def _worker_with_its_backend(host: LocalHost, run: Run) -> Host | None:
    """Another worker, if this one lacks the run's backend. With none, this one's setup says what is missing."""
    if not is_lacking(host.available_backends, run.backend):
        return None
    return next((each for each in permitted_hosts(run) if each.id != host.id and not each.lacks(run.backend)), None)


def wake_next_in_project(project_id: str) -> None:
    """A run has given its slot back. If the project limits its runs, wake the one that has been queued longest."""
    if not Limits.of(project_id).concurrent_runs:
        return
    queued = Run.objects.filter(project_id=project_id, state=RunState.QUEUED).order_by("state_since")
    if run_id := queued.values_list("id", flat=True).first():
        with contextlib.suppress(NotFound), writing(run_id) as writer:
            if writer.run.state == RunState.QUEUED:
                wake(writer)


def _has_a_slot(run: Run) -> bool:
    if (most := Limits.of(run.project_id).concurrent_runs) is None:
        return True
    with connection.cursor() as cursor:  # held until the claim commits
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [zlib.crc32(run.project_id.encode())])
    return Run.objects.filter(project_id=run.project_id, state=RunState.RUNNING).count() < most
