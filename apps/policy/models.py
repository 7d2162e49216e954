from django.db import models
from django.utils import timezone

from apps.accounts.models import Project
from apps.core.ids import Identified


class PolicyVersion(models.Model):
    """One version of a project's policy. It is never changed: saving a policy adds the next version."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="policy_versions")
    number = models.PositiveIntegerField()
    document = models.JSONField()
    author = models.CharField(max_length=150, blank=True)
    seconded_by = models.CharField(max_length=150, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "number"], name="one_policy_version")]


class ProposalStatus(models.TextChoices):
    PENDING = "pending"
    APPROVED = "approved"
    DENIED = "denied"
    STALE = "stale"


class Proposal(Identified):
    """A change of policy that waits for a second admin."""

    id_prefix = "proposal"

    project = models.ForeignKey(Project, models.CASCADE, related_name="proposals")
    based_on = models.PositiveIntegerField()
    document = models.JSONField()
    author_id = models.CharField(max_length=40)
    author = models.CharField(max_length=150)
    status = models.CharField(max_length=20, choices=ProposalStatus, default=ProposalStatus.PENDING)
    decided_by = models.CharField(max_length=150, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
