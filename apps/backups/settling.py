"""A restored database's runs. Their commands may have run after the backup was taken, so none goes on by itself."""

from datetime import datetime

from django.db.models import Q

from apps.audit.log import Actor
from apps.lifecycle.end_turn import cancel_turn, cancel_work
from apps.lifecycle.models import Host
from apps.lifecycle.placement import leave_host
from apps.lifecycle.stop import close_unchecked
from apps.runs.models import ACTIVE_STATES, Run, RunState
from apps.runs.states import (
    PlaceMove,
    move_place,
)
from apps.runs.writer import RunWriter, writing

NOTICE = (
    "Sandgate was restored from a backup of {:%Y-%m-%d %H:%M} UTC. The work that was under way then is cancelled, "
    "because it may have gone further since. Check what it did before you continue."
)


def settle_runs(*, taken_at: datetime, actor: Actor) -> int:
    """Returns how many were at work."""
    Host.objects.all().delete()
    cancelled = 0
    for run_id in Run.objects.filter(Q(state__in=ACTIVE_STATES) | ~Q(host_id="")).values_list("id", flat=True):
        with writing(run_id) as writer:
            cancelled += _cancel_work(writer, NOTICE.format(taken_at), actor)
            close_unchecked(writer, actor)
            leave_host(writer)
            if writer.run.host_id:  # it has a mounted folder, and would wait for ever for a worker that is gone
                move_place(writer.run, PlaceMove.FORGET_WORKER)
            writer.run.is_frozen = writer.run.state == RunState.PAUSED
    return cancelled


def _cancel_work(writer: RunWriter, notice: str, actor: Actor) -> bool:
    run = writer.run
    if run.active_turn_id:
        writer.add_notice(notice)
        cancel_turn(writer, actor=actor)
    elif run.is_active and run.state != RunState.PAUSED:  # setup needs no turn
        writer.add_notice(notice)
        cancel_work(writer, actor, notice)
    else:
        return False
    return True
