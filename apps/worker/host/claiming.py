"""Whether this host takes a queued run."""

import contextlib
import zlib

from django.conf import settings
from django.db import connection

from apps.budgets.limits import Limits
from apps.core.errors import NotFound
from apps.lifecycle.end_turn import abandon_drafts
from apps.lifecycle.models import serving_hosts
from apps.lifecycle.placement import host_of, may_leave, move_to, permitted_hosts
from apps.llm.residency import Residency
from apps.runs.halts import halt_of
from apps.runs.models import Run, RunState
from apps.runs.states import RunMove
from apps.runs.turns import host_queue, mark_started, wake
from apps.runs.writer import RunWriter, writing
from apps.worker.host.deferred_stops import stop_enforcer
from apps.worker.host.lease import Lease
from apps.worker.host.local_host import LocalHost


def claim(host: LocalHost, writer: RunWriter) -> Lease | None:
    """A run that it leaves queued is sent again by the sweep."""
    run = writer.run
    if run.state != RunState.QUEUED or not host.has_lease or halt_of(run.project_id):  # a wake can come twice
        return None
    if stop_enforcer(host).forbids(run):
        return None
    is_ours = run.has_sandbox and run.host_id == host.id
    if (host.is_closing or host.is_draining) and not is_ours:
        if serving_hosts().exclude(id=host.id).exists():  # the task came before this host had left the queue
            wake(writer)
        return None
    if host.is_closing or (is_ours and _is_for_the_keeper(host, run)):
        return None
    if not is_ours and not Residency.of(run.project_id).allows(settings.REGION):
        _pass_on(writer)
        return None
    others = permitted_hosts(run) if not is_ours and not host.available_backends.get(run.backend, [True])[0] else []
    if able := [each for each in others if each.id != host.id and not each.lacks(run.backend)]:
        wake(writer, host_queue(able[0].id))  # with none, this host's setup says what is missing
        return None
    if run.has_sandbox and run.host_id and not is_ours:
        former = host_of(run)
        if not may_leave(run, former):
            wake(writer)
            return None
        if former and not former.has_exited and not host.may_take_over:
            return None
    if not _has_a_slot(run):
        return None
    if run.host_id != host.id:
        move_to(writer, host.id)
    if run.active_turn_id and not mark_started(writer):
        abandon_drafts(writer)
    writer.move(RunMove.CLAIM)
    return host.grant_lease(writer)


def wake_next_in_project(project_id: str) -> None:
    """After a run has given its slot back."""
    if Limits.of(project_id).concurrent_runs:
        queued = Run.objects.filter(project_id=project_id, state=RunState.QUEUED).order_by("state_since")
        if run_id := queued.values_list("id", flat=True).first():
            with contextlib.suppress(NotFound), writing(run_id) as writer:
                if writer.run.state == RunState.QUEUED:
                    wake(writer)


def _pass_on(writer: RunWriter) -> None:
    """To a host in the right region. With none, the run waits, and operators are told that no worker serves it."""
    if hosts := permitted_hosts(writer.run):
        wake(writer, host_queue(hosts[0].id))


def _is_for_the_keeper(host: LocalHost, run: Run) -> bool:
    """It saves the run's files and hands it to another host."""
    sandboxes = host.find(run.id)
    return host.is_leaving(run) and not (sandboxes and sandboxes.processes.is_running(run.awaited_call_id))


def _has_a_slot(run: Run) -> bool:
    if (most := Limits.of(run.project_id).concurrent_runs) is None:
        return True
    with connection.cursor() as cursor:  # held until the claim commits
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [zlib.crc32(run.project_id.encode())])
    return Run.objects.filter(project_id=run.project_id, state=RunState.RUNNING).count() < most
