"""Pausing a run, and keeping true what its page says of its processes meanwhile."""

from django.db.models import QuerySet

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit.log import Actor
from apps.core.errors import Conflict
from apps.core.hints import Hint, send_hint
from apps.lifecycle.end_turn import abandon_drafts
from apps.lifecycle.handling import record_handling
from apps.lifecycle.models import answering_hosts
from apps.lifecycle.placement import host_of
from apps.runs.folder_locks import claim_folders
from apps.runs.halts import require_not_halted
from apps.runs.models import CLOSED_STATES, EventKind, PausedProcesses, Run, RunState
from apps.runs.selectors import get_run
from apps.runs.states import (
    RunMove,
)
from apps.runs.turns import requeue
from apps.runs.writer import RunWriter, writing

FOR_DISK = "disk"  # the cause of a pause that keeps a run from filling the disk
MAY_BE_FROZEN = (PausedProcesses.FROZEN, PausedProcesses.UNKNOWN)


def pause_run(*, access: Access, run_id: str) -> Run:
    access.require(get_run(access, run_id).project_id, Role.OPERATOR)
    with writing(run_id) as writer:
        if writer.run.state in CLOSED_STATES:
            raise Conflict(f"This run is {writer.run.state}, so there is nothing to pause.")
        if begin_pause(writer, actor=access.user):
            record_handling(writer.run)
    return get_run(access, run_id)


def begin_pause(writer: RunWriter, *, actor: Actor, cause: str = "") -> bool:
    """Ask the run's worker to freeze it. Return False if the run is paused or halted already."""
    run = writer.run
    if run.state in (*CLOSED_STATES, RunState.PAUSED):
        return False
    writer.tolerate_audit_failure()
    details = {"cause": cause} if cause else {}
    writer.audit("run.paused", actor=actor, **details)
    abandon_drafts(writer)
    writer.move(RunMove.PAUSE)
    run.is_frozen = not (run.has_sandbox and run.host_id)
    run.pause_cause = cause
    writer.send_hint(Hint.RUN_INTERRUPTED, run.host_id)
    return True


def end_pause(writer: RunWriter, *, actor: Actor) -> None:
    """Let a paused run go on."""
    run = writer.run
    require_not_halted(run.project_id)
    writer.audit("run.resumed", actor=actor)
    if run.active_turn_id or run.is_unprepared:
        claim_folders(run)
        requeue(writer, move=RunMove.RESUME_WORK)
    else:
        writer.move(RunMove.RESUME_IDLE)
    writer.send_hint(Hint.RUN_INTERRUPTED, run.host_id)


def confirm_pause_again(writer: RunWriter) -> None:
    """Have the worker of a paused run count its processes anew."""
    if writer.run.state == RunState.PAUSED and writer.run.host_id:
        writer.run.is_frozen = False
        send_hint(Hint.RUN_INTERRUPTED, writer.run.host_id)


def frozen_on_silent_hosts() -> QuerySet[Run]:
    frozen = Run.objects.filter(state=RunState.PAUSED, paused_processes__in=MAY_BE_FROZEN)
    return frozen.exclude(host_id__in=answering_hosts().values("id"))


def record_silent_host(writer: RunWriter) -> None:
    """A paused run's processes are unknown while its worker is silent, and lost once that one's lease is over."""
    host = host_of(writer.run)
    is_lost = host is None or host.has_exited or host.is_gone
    found = PausedProcesses.LOST if is_lost else PausedProcesses.UNKNOWN
    if writer.run.paused_processes != found:
        writer.run.paused_processes = found
        writer.emit(EventKind.RUN_CHANGED)
