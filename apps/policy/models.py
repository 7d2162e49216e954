from django.db import models
from django.utils import timezone

from apps.accounts.models import Project


class PolicyVersion(models.Model):
    """Never changed: saving a policy adds the next version."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="policy_versions")
    number = models.PositiveIntegerField()
    document = models.JSONField()
    author = models.CharField(max_length=150, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "number"], name="one_policy_version")]
