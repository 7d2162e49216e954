from django.conf import settings
from django.db import models

from apps.accounts.models import User
from apps.policy.actions import Action
from apps.runs.models import Item, RunPart
from apps.sealing.fields import Sealed


class ApprovalStatus(models.TextChoices):
    PENDING = "pending"
    APPROVED = "approved"
    DENIED = "denied"
    EXPIRED = "expired"
    STALE = "stale"
    CANCELLED = "cancelled"


class Choice(models.TextChoices):
    APPROVE = "approve"
    DENY = "deny"


class Approval(RunPart):
    id_prefix = "approval"

    item = models.ForeignKey(Item, models.CASCADE, related_name="approvals")
    kind = models.CharField(max_length=20)
    status = models.CharField(max_length=20, choices=ApprovalStatus, default=ApprovalStatus.PENDING)
    digest = models.CharField(max_length=64)
    expires_at = models.DateTimeField()
    closed_at = models.DateTimeField(null=True)
    used_at = models.DateTimeField(null=True)  # for a connection, when the decision lapsed
    sealed_action = models.BinaryField()
    sealed_because = models.BinaryField()

    action = Sealed[Action](Action)
    because = Sealed[str](str)

    class Meta:
        indexes = [models.Index(fields=["status", "expires_at"])]

    @property
    def is_pending(self) -> bool:
        return self.status == ApprovalStatus.PENDING

    @property
    def url(self) -> str:
        return f"{settings.PUBLIC_URL}/approvals/{self.id}/"


class Decision(RunPart):
    id_prefix = "decision"

    approval = models.ForeignKey(Approval, models.CASCADE, related_name="decisions")
    reviewer = models.ForeignKey(User, models.PROTECT, related_name="+")
    choice = models.CharField(max_length=20, choices=Choice)
    digest = models.CharField(max_length=64)
    sealed_reason = models.BinaryField()

    reason = Sealed[str](str, empty="")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["approval", "reviewer"], name="one_decision_each")]
