"""A restored database's runs. Their commands may have run after the backup was taken, so none goes on by itself."""

from datetime import datetime

from django.db.models import Q

from apps.audit.log import Actor
from apps.execution.endings import SETUP_INTERRUPTED, cancel_turn, confirm_stop, fail_setup
from apps.execution.models import Host
from apps.runs.models import ACTIVE_STATES, Run
from apps.runs.writer import writing

NOTICE = (
    "Sandgate was restored from a backup of {:%Y-%m-%d %H:%M} UTC. This turn was cancelled, because it may have gone "
    "further since. Check what it did before you continue."
)


def settle_runs(*, taken_at: datetime, actor: Actor) -> int:
    """Returns how many were at work."""
    Host.objects.all().delete()
    active = Run.objects.filter(state__in=ACTIVE_STATES).count()
    for run_id in Run.objects.filter(Q(state__in=ACTIVE_STATES) | ~Q(host_id="")).values_list("id", flat=True):
        with writing(run_id) as writer:
            run = writer.run
            if run.active_turn_id:
                writer.add_notice(NOTICE.format(taken_at))
                cancel_turn(writer, actor=actor)
            elif run.is_active:
                fail_setup(writer, SETUP_INTERRUPTED)
            confirm_stop(writer, processes_left=0)
            run.host_id = ""
    return active
