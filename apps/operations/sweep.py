"""Redis can lose a task and a worker can die. The sweep finds the work that was left, in Postgres."""

import functools
import math
import time
from collections.abc import Callable

from django.contrib.sessions.models import Session
from django.db.models.functions import Now
from django.utils import timezone

from apps.approvals.decisions import approve_those_with_enough, partly_approved
from apps.approvals.models import Approval, ApprovalStatus
from apps.core.prepared import Lookout
from apps.core.threads import log_and_continue
from apps.environments.models import Upload
from apps.environments.uploads import delete_expired_uploads
from apps.lifecycle import recovery
from apps.lifecycle.bulk_stop import enforce_halts
from apps.lifecycle.deferred_stops.recording import record_deferred_stops
from apps.lifecycle.executors.waiting import give_up_on_executors
from apps.notifications.deliveries import queue_deliveries
from apps.notifications.models import Channel
from apps.notifications.outbox import queue_checkpoints, queue_notices
from apps.operations.alerts import delete_old_alerts, update_alerts
from apps.operations.storage import measure_storage
from apps.runs.models import UNSETTLED_STATES, Halt, Happening, Run, RunState

HOUSEKEEPING_SECONDS = 600
_kept_house_at = -math.inf

_halts = Lookout(Halt.objects.all)
_requests = Lookout(lambda: Approval.objects.filter(status=ApprovalStatus.PENDING))
_partly_approved = Lookout(partly_approved)
_unsettled_runs = Lookout(lambda: Run.objects.filter(state__in=UNSETTLED_STATES))
_paused_runs = Lookout(lambda: Run.objects.filter(state=RunState.PAUSED))
_unused_runs = Lookout(recovery.unused_runs)
_due_channels = Lookout(lambda: Channel.objects.filter(checkpoint_due_at__lte=Now()))
_happenings = Lookout(Happening.objects.all)
_expired_uploads = Lookout(lambda: Upload.objects.filter(expires_at__lte=Now()))
# In order, each with the rows without which it has nothing to do
DUTIES: dict[Callable[[], None], Lookout | None] = {
    record_deferred_stops: None,
    enforce_halts: _halts,
    recovery.expire_approvals: _requests,
    approve_those_with_enough: _partly_approved,
    recovery.revive_stalled: _unsettled_runs,
    recovery.tend_stranded: _unsettled_runs,
    recovery.record_silent_pauses: _paused_runs,
    recovery.end_overlong_turns: _unsettled_runs,
    recovery.release_deserted: _unsettled_runs,
    recovery.expire_unused: _unused_runs,
    give_up_on_executors: _unsettled_runs,
    update_alerts: None,
    queue_notices: _requests,
    queue_checkpoints: _due_channels,
    queue_deliveries: _happenings,
    delete_expired_uploads: _expired_uploads,
}


def sweep() -> None:
    global _kept_house_at
    duties, has_work = list(DUTIES), functools.cache(Lookout.sees_any)
    if time.monotonic() - _kept_house_at > HOUSEKEEPING_SECONDS:
        _kept_house_at = time.monotonic()
        duties += [measure_storage, delete_old_alerts, _delete_expired_sessions]
    for duty in duties:
        with log_and_continue(duty.__name__):
            if (lookout := DUTIES.get(duty)) is None or has_work(lookout):
                duty()


def _delete_expired_sessions() -> None:
    Session.objects.filter(expire_date__lt=timezone.now()).delete()
