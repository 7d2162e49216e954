from datetime import datetime
from pathlib import Path

from django.db import models
from django.utils import timezone

from apps.backups import key_file
from apps.core.ids import Identified


class KeyBackup(Identified):
    """The record of a key backup. Until its file is pruned, it may open what was erased after it was taken."""

    id_prefix = "backup"

    folder = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    is_written = models.BooleanField(default=True)  # a written file lacks the keys that were erased meanwhile
    checked_at = models.DateTimeField(null=True)  # when pruning last looked for its file
    pruned_at = models.DateTimeField(null=True)  # empty if that file was moved or out of reach
    # A restore sets this, since the folder may belong to an installation that still runs. A backup into it clears it.
    is_left_alone = models.BooleanField(default=False)

    @property
    def key_path(self) -> Path:
        return Path(self.folder, self.stem + key_file.SUFFIX)

    @property
    def stem(self) -> str:
        """Return the name of the data file and the key file, without their suffixes."""
        return f"sandgate-{self.created_at:%Y%m%d-%H%M%S}-{self.id[-6:]}"


def managed_backups() -> models.QuerySet[KeyBackup]:
    """Return the key backups that erasures change, and that pruning may destroy."""
    return KeyBackup.objects.filter(pruned_at=None, is_left_alone=False)


def last_expiry(before: datetime | None = None) -> datetime | None:
    """Return the latest expiry of the key backups that may still exist, including expired ones that weren't pruned."""
    unpruned = KeyBackup.objects.filter(pruned_at=None, created_at__lte=before or timezone.now())
    return unpruned.aggregate(last=models.Max("expires_at"))["last"]
