"""Retention: erasing the runs and uploads that are older than their project keeps them."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from apps.approvals.models import Approval, ApprovalStatus
from apps.audit.log import SYSTEM
from apps.compliance.documents import Retention
from apps.compliance.erasure.request import begin_erasure
from apps.compliance.erasure.selection import Selection
from apps.environments.models import Upload
from apps.runs.models import RESTING_STATES, Run

BATCH_SIZE = 50


def due_runs(project_id: str, days: int) -> QuerySet[Run]:
    """Return the runs past their retention, apart from those that are held, at work, or waiting for a reviewer."""
    pending_approvals = Approval.objects.filter(run=OuterRef("pk"), status=ApprovalStatus.PENDING)
    old = Run.objects.filter(project_id=project_id, used_at__lt=_cutoff(days))
    return old.filter(~Exists(pending_approvals), state__in=RESTING_STATES, is_held=False)


def due_uploads(project_id: str, days: int) -> QuerySet[Upload]:
    return Upload.objects.filter(project_id=project_id, created_at__lt=_cutoff(days))


@transaction.atomic
def erase_due_batch(project_id: str) -> bool:
    """Begin one erasure of what is due, and return whether there may be more."""
    retention = Retention.of(project_id)
    if not retention.days:
        return False
    # The runs are locked, so that a hold or a message that came first is seen.
    oldest_first = due_runs(project_id, retention.days).order_by("used_at")
    runs = list(oldest_first.select_for_update(skip_locked=True)[:BATCH_SIZE])
    uploads = list(due_uploads(project_id, retention.days)[:BATCH_SIZE])
    if runs or uploads:
        begin_erasure(Selection(runs, uploads), actor=SYSTEM, reason=f"Retention: {retention.in_words}.")
    return len(runs) == BATCH_SIZE or len(uploads) == BATCH_SIZE


def _cutoff(days: int) -> datetime:
    return timezone.now() - timedelta(days=days)
