"""Erasing what is older than its project keeps."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from apps.approvals.models import Approval, ApprovalStatus
from apps.audit.log import SYSTEM
from apps.compliance.documents import Retention
from apps.compliance.erasure import Selection, begin
from apps.environments.models import Upload
from apps.runs.models import RESTING_STATES, Run

AT_ONCE = 50


def due_runs(project_id: str, days: int) -> QuerySet[Run]:
    """Not one that is held, at work, or waiting for a reviewer."""
    asking = Approval.objects.filter(run=OuterRef("pk"), status=ApprovalStatus.PENDING)
    old = Run.objects.filter(project_id=project_id)
    return old.filter(~Exists(asking), used_at__lt=_cutoff(days), state__in=RESTING_STATES, is_held=False)


def due_uploads(project_id: str, days: int) -> QuerySet[Upload]:
    return Upload.objects.filter(project_id=project_id, created_at__lt=_cutoff(days))


@transaction.atomic
def erase_due(project_id: str) -> bool:
    """Returns whether there may be more."""
    retention = Retention.of(project_id)
    if not retention.days:
        return False
    # Locked, so that a hold or a message that came first is seen.
    runs = list(due_runs(project_id, retention.days).order_by("used_at").select_for_update(skip_locked=True)[:AT_ONCE])
    uploads = list(due_uploads(project_id, retention.days)[:AT_ONCE])
    if runs or uploads:
        begin(Selection(runs, uploads), actor=SYSTEM, reason=f"Retention: {retention.spoken}.")
    return AT_ONCE in (len(runs), len(uploads))


def _cutoff(days: int) -> datetime:
    return timezone.now() - timedelta(days=days)
