from datetime import timedelta

from django.db import models
from django.utils import timezone

SILENCE_LIMIT = timedelta(seconds=5)


class Host(models.Model):
    """A worker, with the sandboxes and workspaces on its machine."""

    id = models.CharField(primary_key=True, max_length=40)
    seen_at = models.DateTimeField(null=True)  # empty after an orderly exit


def answering_hosts() -> models.QuerySet[Host]:
    return Host.objects.filter(seen_at__gt=timezone.now() - SILENCE_LIMIT)
