"""Destroying key backups at the end of their lifetime, which is what makes an erasure reach old data backups."""

import logging
from datetime import timedelta
from pathlib import Path

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.audit import log as audit
from apps.backups import key_file
from apps.backups.models import KeyBackup
from apps.backups.scrubbing import changing_key_files

logger = logging.getLogger(__name__)
RETRY_AFTER = timedelta(hours=1)


def due_backups() -> QuerySet[KeyBackup]:
    now = timezone.now()
    is_untried = Q(checked_at=None) | Q(checked_at__lte=now - RETRY_AFTER)
    return KeyBackup.objects.filter(is_untried, pruned_at=None, expires_at__lte=now)


def prune(*also: Path) -> list[Path]:
    """Goes by the files' own dates, so it also finds backups that a restored database never heard of."""
    due = list(due_backups())
    KeyBackup.objects.filter(id__in=[row.id for row in due]).update(checked_at=timezone.now())
    folders = {*also, *(Path(row.folder) for row in due)}
    files = [path for folder in folders for path in key_file.files_in(folder)]
    pruned = [path for path in files if _prune_if_expired(path)]
    for row in KeyBackup.objects.filter(id__in=[row.id for row in due if not row.checked_at], pruned_at=None):
        logger.warning("The keys of %s have expired, but could not be pruned from %s", row.id, row.folder)
    return pruned


def _prune_if_expired(path: Path) -> bool:
    try:
        header = key_file.read_header(path)
        if header is None or header.expires_at > timezone.now():
            return False
        with changing_key_files():
            key_file.destroy(path)
    except OSError:
        return False
    with transaction.atomic():
        KeyBackup.objects.filter(id=header.backup_id).update(pruned_at=timezone.now())
        audit.record("backup.keys_pruned", actor=audit.SYSTEM, project_id="", subject_id=header.backup_id[:40])
    return True
