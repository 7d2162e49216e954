"""Destroying key backups at the end of their lifetime. The newest stays, or a broken schedule would leave none."""

import contextlib
import logging
from datetime import timedelta
from pathlib import Path

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.audit import log as audit
from apps.backups import key_file
from apps.backups.errors import BackupError
from apps.backups.models import KeyBackup, managed_backups
from apps.backups.scrubbing import changing_key_files

logger = logging.getLogger(__name__)
RETRY_AFTER = timedelta(hours=1)


def due_backups() -> QuerySet[KeyBackup]:
    is_untried = Q(checked_at=None) | Q(checked_at__lte=timezone.now() - RETRY_AFTER)
    return _expired_backups().filter(is_untried)


def prune(*extra_folders: Path) -> list[Path]:
    """Destroy the expired key backups, and return their paths.

    The files' own dates count, so this also finds backups that a restored database has no record of.
    """
    expired = list(_expired_backups())
    newest_id = _newest_usable_backup_id()
    folders = {*extra_folders, *(Path(row.folder) for row in expired)}
    files = [path for folder in folders for path in key_file.files_in(folder)]
    pruned = [path for path in files if _prune_if_replaced(path, newest_id)]
    looked_at = KeyBackup.objects.filter(id__in=[row.id for row in expired])
    for row in looked_at.filter(pruned_at=None, checked_at=None, id__lt=newest_id):
        logger.warning("The keys of %s have expired, but could not be pruned from %s", row.id, row.folder)
    looked_at.update(checked_at=timezone.now())
    return pruned


def _expired_backups() -> QuerySet[KeyBackup]:
    return managed_backups().filter(expires_at__lte=timezone.now())


def _newest_usable_backup_id() -> str:
    """Return the id of the newest usable backup, or "". One that is unfinished, damaged or out of reach is not."""
    for row in managed_backups().filter(is_written=True).order_by("-id"):
        with contextlib.suppress(OSError, BackupError):
            key_file.read(row.key_path)
            return row.id
    return ""


def _prune_if_replaced(path: Path, newest_id: str) -> bool:
    try:
        header = key_file.read_header(path)
        if header is None or header.expires_at > timezone.now():
            return False
        if header.backup_id >= newest_id:  # ids sort by time
            return False
        with changing_key_files():
            key_file.destroy(path)
    except OSError:
        return False
    with transaction.atomic():
        KeyBackup.objects.filter(id=header.backup_id).update(pruned_at=timezone.now())
        audit.record("backup.keys_pruned", actor=audit.SYSTEM, project_id="", subject_id=header.backup_id[:40])
    return True


def prune_if_due() -> None:
    if due_backups().exists():
        prune()
