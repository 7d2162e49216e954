from datetime import datetime

from django.db import models
from django.utils import timezone

from apps.core.ids import Identified


class KeyBackup(Identified):
    """Until its file is pruned, it can open whatever was erased after it was taken."""

    id_prefix = "backup"

    folder = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    is_written = models.BooleanField(default=True)  # once it is, it lacks the keys that were erased meanwhile
    checked_at = models.DateTimeField(null=True)  # when pruning last looked for its file
    pruned_at = models.DateTimeField(null=True)  # empty if that file was moved or out of reach

    @property
    def stem(self) -> str:
        """Its two files' name, without their suffixes."""
        return f"sandgate-{self.created_at:%Y%m%d-%H%M%S}-{self.id[-6:]}"


def last_expiry(before: datetime | None = None) -> datetime | None:
    """Of the key backups that may still exist, which include expired ones that could not be pruned."""
    return KeyBackup.objects.filter(pruned_at=None, created_at__lte=before or timezone.now()).aggregate(
        last=models.Max("expires_at")
    )["last"]
