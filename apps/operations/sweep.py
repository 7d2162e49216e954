"""Redis can lose a task and a worker can die. The sweep finds the work that was left, in Postgres."""

import math
import time

from django.contrib.sessions.models import Session
from django.utils import timezone

from apps.environments.uploads import delete_expired_uploads
from apps.execution.duties import surviving
from apps.notifications.outbox import queue_notices
from apps.operations import recovery
from apps.operations.alerts import update_alerts
from apps.operations.stops import enforce_halts
from apps.operations.storage import measure_storage
from apps.runs.models import Tombstone
from apps.sealing import keys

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
        recovery.expire_unused,
        update_alerts,
        queue_notices,
        delete_expired_uploads,
    ]
    if time.monotonic() - _measured_at > STORAGE_SECONDS:
        _measured_at = time.monotonic()
        duties.append(measure_storage)
    for duty in duties:
        with surviving(duty.__name__):
            duty()
    for tombstone in Tombstone.objects.filter(key_destroyed=False):
        with surviving("destroying a key"):
            destroy_key(tombstone.run_id)
    Session.objects.filter(expire_date__lt=timezone.now()).delete()


def destroy_key(deleted_run_id: str) -> None:
    keys.destroy(deleted_run_id)
    Tombstone.objects.filter(run_id=deleted_run_id).update(key_destroyed=True)
