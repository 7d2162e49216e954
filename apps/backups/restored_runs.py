"""A restored database's runs. Their commands may have run after the backup was taken, so none goes on by itself."""

from datetime import datetime

from django.db.models import Q

from apps.audit.log import Actor
from apps.lifecycle.end_turn import cancel_turn, cancel_work
from apps.lifecycle.models import Host
from apps.lifecycle.placement import leave_host
from apps.lifecycle.stop import finish_stop_unchecked
from apps.pull_requests.stages import hold_after_restore
from apps.runs.models import ACTIVE_STATES, Run, RunState
from apps.runs.states import PlaceMove, move_place
from apps.runs.writer import RunWriter, writing

NOTICE = (
    "Sandgate was restored from a backup of {:%Y-%m-%d %H:%M} UTC. The work that was under way then is cancelled, "
    "because it may have gone further since. Check what it did before you continue."
)


def reset_restored_runs(*, taken_at: datetime, actor: Actor) -> int:
    """Cancel all work under way, and take every run off its worker. Return how many runs were at work."""
    Host.objects.all().delete()
    cancelled = 0
    active_or_placed = Run.objects.filter(Q(state__in=ACTIVE_STATES) | ~Q(host_id=""))
    for run_id in active_or_placed.values_list("id", flat=True):
        with writing(run_id) as writer:
            if _is_at_work(writer.run):
                _cancel_with_notice(writer, NOTICE.format(taken_at), actor)
                cancelled += 1
            finish_stop_unchecked(writer, actor)
            leave_host(writer)
            if writer.run.host_id:  # it has a mounted folder, and would wait for ever for a worker that is gone
                move_place(writer.run, PlaceMove.FORGET_WORKER)
            # No worker is left to confirm a pause, and no process to freeze.
            writer.run.is_frozen = writer.run.state == RunState.PAUSED
    hold_after_restore()
    return cancelled


def _is_at_work(run: Run) -> bool:
    if run.active_turn_id:
        return True
    return run.is_active and run.state != RunState.PAUSED  # setup needs no turn


def _cancel_with_notice(writer: RunWriter, notice: str, actor: Actor) -> None:
    writer.add_notice(notice)
    if writer.run.active_turn_id:
        cancel_turn(writer, actor=actor)
    else:
        cancel_work(writer, actor, notice)
