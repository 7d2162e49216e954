"""Keeping the leases that this worker has granted in step with the runs' rows."""

import time

from django.conf import settings

from apps.core.threads import log_and_continue
from apps.runs.models import Run, RunState
from apps.runs.turns import requeue
from apps.runs.writer import writing
from apps.worker.host.local_host import LocalHost


def renew_or_revoke_leases(host: LocalHost) -> None:
    """Tell each task whose run was cancelled, stopped or deleted that its lease is lost, and renew the others."""
    leases = host.leases
    if host.closing_since and time.monotonic() - host.closing_since > settings.DRAIN_SECONDS:
        for lease in leases:
            if lease.run.state == RunState.RUNNING:
                lease.lost.set()
    runs = Run.objects.filter(id__in=[lease.run.id for lease in leases])
    fences = dict(runs.values_list("id", "fence"))
    for lease in leases:
        # A stored fence that is lower than the lease's belongs to a claim that hasn't committed yet.
        if lease.run.id not in fences or fences[lease.run.id] > lease.fence:
            lease.lost.set()
        else:
            lease.renew_if_due()


def requeue_abandoned_turns(host: LocalHost) -> None:
    """Requeue the turns whose task gave up, as one does when Postgres restarts, before their lease runs out."""
    running = Run.objects.filter(host_id=host.id, state=RunState.RUNNING)
    for run_id, fence in running.values_list("id", "fence"):
        if any(lease.run.id == run_id and lease.fence == fence for lease in host.leases):
            continue
        with log_and_continue("requeueing a turn"), writing(run_id, skip_locked=True) as writer:
            if writer.run.state == RunState.RUNNING and writer.run.fence == fence:
                requeue(writer)
