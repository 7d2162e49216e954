"""Redis can lose a task and a worker can die. The sweep finds the work that was left, in Postgres."""

from django.contrib.sessions.models import Session
from django.utils import timezone

from apps.approvals.decisions import expire_overdue
from apps.approvals.models import Approval, ApprovalStatus
from apps.audit.log import SYSTEM
from apps.environments.uploads import delete_expired_uploads
from apps.execution.host import surviving
from apps.notifications.outbox import queue_notices
from apps.runs.models import Run, RunState, Tombstone
from apps.runs.turns import requeue, wake
from apps.runs.writer import RunWriter, writing
from apps.sealing import keys


def sweep() -> None:
    now = timezone.now()
    overdue = Approval.objects.filter(status=ApprovalStatus.PENDING, expires_at__lte=now)
    stalled = Run.objects.filter(state__in=[RunState.QUEUED, RunState.RUNNING], due_at__lte=now)
    for run_id in {*overdue.values_list("run_id", flat=True), *stalled.values_list("id", flat=True)}:
        with surviving("sweeping a run"), writing(run_id) as writer:
            expire_overdue(writer)
            _revive(writer)
    for tombstone in Tombstone.objects.filter(key_destroyed=False):
        with surviving("destroying a key"):
            destroy_key(tombstone.run_id)
    with surviving("queueing notices"):
        queue_notices()
    with surviving("deleting expired uploads"):
        delete_expired_uploads()
    Session.objects.filter(expire_date__lt=now).delete()


def destroy_key(deleted_run_id: str) -> None:
    keys.destroy(deleted_run_id)
    Tombstone.objects.filter(run_id=deleted_run_id).update(key_destroyed=True)


def _revive(writer: RunWriter) -> None:
    run = writer.run
    if run.due_at is None or run.due_at > timezone.now():
        return
    if run.state == RunState.RUNNING:
        writer.audit("turn.requeued", actor=SYSTEM, subject_id=run.active_turn_id, cause="its lease ran out")
        requeue(writer)
    else:
        wake(writer)
