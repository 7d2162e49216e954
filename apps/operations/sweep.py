"""Redis can lose a task and a worker can die. The sweep finds the work that was left, in Postgres."""

import math
import time

from django.contrib.sessions.models import Session
from django.utils import timezone

from apps.environments.uploads import delete_expired_uploads
from apps.execution.duties import surviving
from apps.execution.executors.waiting import give_up_on_executors
from apps.notifications.deliveries import queue_deliveries
from apps.notifications.outbox import queue_checkpoints, queue_notices
from apps.operations import recovery
from apps.operations.alerts import update_alerts
from apps.operations.stops import enforce_halts
from apps.operations.storage import measure_storage

STORAGE_SECONDS = 600
_measured_at = -math.inf


def sweep() -> None:
    global _measured_at
    duties = [
        enforce_halts,
        recovery.expire_approvals,
        recovery.revive_stalled,
        recovery.tend_stranded,
        recovery.end_overlong_turns,
        recovery.release_deserted,
        recovery.expire_unused,
        give_up_on_executors,
        update_alerts,
        queue_notices,
        queue_checkpoints,
        queue_deliveries,
        delete_expired_uploads,
    ]
    if time.monotonic() - _measured_at > STORAGE_SECONDS:
        _measured_at = time.monotonic()
        duties.append(measure_storage)
    for duty in duties:
        with surviving(duty.__name__):
            duty()
    Session.objects.filter(expire_date__lt=timezone.now()).delete()
