import shlex
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from apps.accounts.models import Project, User
from apps.approvals.shapes import GrantMatch, Opinion, PinnedFiles, Rehearsal
from apps.core.text import format_duration
from apps.policy.actions import Action, ActionKind
from apps.runs.models import Item, RunPart
from apps.sealing.fields import Sealed
from apps.sealing.owners import KeyOwner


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


# How far an approval reaches. The docstring is published in the API's schema.
class Scope(models.TextChoices):
    """From the narrowest to the widest."""

    ONCE = "once"
    RUN = "run"
    PROJECT = "project"


class RehearsalState(models.TextChoices):
    NONE = "none"  # the action isn't one of the agent's commands
    OFF = "off"
    PENDING = "pending"
    READY = "ready"
    UNAVAILABLE = "unavailable"
    SKIPPED = "skipped"  # the request closed first


def kind_of_request(action: Action) -> ActionKind:
    """A setup step is shown, filtered and decided as any other command."""
    return ActionKind.COMMAND if action.kind is ActionKind.SETUP else action.kind


class Approval(RunPart):
    """A request that reviewers allow one action."""

    id_prefix = "approval"

    item = models.ForeignKey(Item, models.CASCADE, related_name="approvals")
    kind = models.CharField(max_length=20)
    status = models.CharField(max_length=20, choices=ApprovalStatus, default=ApprovalStatus.PENDING)
    digest = models.CharField(max_length=64)
    expires_at = models.DateTimeField()
    closed_at = models.DateTimeField(null=True)
    used_at = models.DateTimeField(null=True)  # when a call spent it; for a connection, when it lapsed
    replaces_id = models.CharField(max_length=40, blank=True)  # the stale request that this one replaces
    grant_id = models.CharField(max_length=40, blank=True)  # the grant that answered it while it waited
    rehearsal_state = models.CharField(max_length=20, choices=RehearsalState, default=RehearsalState.NONE)
    # This is set while the run's worker has yet to rehearse the action or to get a model's opinion.
    examination_due = models.DateTimeField(null=True)
    notices_queued = models.PositiveSmallIntegerField(default=0)  # 1 once announced, and 2 once reminded of
    sealed_action = models.BinaryField()
    sealed_because = models.BinaryField()
    sealed_risks = models.BinaryField(default=b"")
    sealed_opinion = models.BinaryField(default=b"")

    action = Sealed[Action](Action)
    because = Sealed[str](str)
    risks = Sealed[list[str]](list[str], empty=[])
    opinion = Sealed[Opinion | None](Opinion | None)

    class Meta:
        indexes = [models.Index(fields=["status", "id"]), models.Index(fields=["kind"])]

    @property
    def is_standalone(self) -> bool:
        return self.action.is_standalone

    @property
    def is_pending(self) -> bool:
        return self.status == ApprovalStatus.PENDING

    @property
    def url(self) -> str:
        return f"{settings.PUBLIC_URL}/approvals/{self.id}/"


class Evidence(RunPart):
    """A request's large parts. They come from the workspace, so they are shown only through `apps.exports`."""

    id_prefix = "evidence"

    approval = models.OneToOneField(Approval, models.CASCADE, related_name="evidence")
    sealed_files = models.BinaryField()
    sealed_rehearsal = models.BinaryField()

    files = Sealed[PinnedFiles](PinnedFiles, empty=PinnedFiles())
    rehearsal = Sealed[Rehearsal | None](Rehearsal | None)


class Decision(RunPart):
    """One reviewer's answer to a request, with the grant that they asked for."""

    id_prefix = "decision"

    approval = models.ForeignKey(Approval, models.CASCADE, related_name="decisions")
    reviewer = models.ForeignKey(User, models.PROTECT, related_name="+")
    choice = models.CharField(max_length=20, choices=Choice)
    digest = models.CharField(max_length=64)
    is_question = models.BooleanField(default=False)
    ends_turn = models.BooleanField(default=False)
    scope = models.CharField(max_length=20, choices=Scope, default=Scope.ONCE)
    grant_seconds = models.PositiveIntegerField(default=0)
    sealed_reason = models.BinaryField()
    sealed_prefix = models.BinaryField(default=b"")

    reason = Sealed[str](str, empty="")
    prefix = Sealed[list[str] | None](list[str] | None)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["approval", "reviewer"], name="one_decision_each")]

    @property
    def prefix_text(self) -> str:
        return shlex.join(self.prefix or [])

    @property
    def grant_duration(self) -> str:
        days, rest = divmod(self.grant_seconds, 86400)
        return f"{days} days" if days > 1 and not rest else format_duration(self.grant_seconds)


class Grant(KeyOwner):
    """An approval given in advance, for the later requests that match `cover`."""

    id_prefix = "grant"

    project = models.ForeignKey(Project, models.CASCADE, related_name="grants")
    scope = models.CharField(max_length=20, choices=Scope)
    # The run in which the grant was made. Deleting that run erases the grant.
    run_id = models.CharField(max_length=40, db_index=True)
    approval_id = models.CharField(max_length=40)
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    approver_ids = ArrayField(models.CharField(max_length=40))  # the owner, and whoever else approved
    expires_at = models.DateTimeField()
    revoked_at = models.DateTimeField(null=True)
    revoked_by = models.CharField(max_length=150, blank=True)
    use_count = models.PositiveIntegerField(default=0)
    sealed_cover = models.BinaryField()

    cover = Sealed[GrantMatch](GrantMatch)

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at <= timezone.now() else "active"

    @property
    def summary(self) -> str:
        return f"{shlex.join(self.cover.prefix)} …" if self.cover.prefix else self.cover.action.summary


class Preview(RunPart):
    """A port of the sandbox that browsers may open, once its approval has come."""

    id_prefix = "port"

    approval = models.OneToOneField(Approval, models.CASCADE, related_name="preview")
    port = models.PositiveIntegerField()
    minutes = models.PositiveIntegerField()
    epoch = models.PositiveIntegerField()  # the run's `placeholder_epoch`. A stop raises that, which closes this port
    is_closed = models.BooleanField(default=False)

    @property
    def expires_at(self) -> datetime | None:
        approved_at = self.approval.closed_at if self.approval.status == ApprovalStatus.APPROVED else None
        if approved_at is None:
            return None
        return approved_at + timedelta(minutes=self.minutes)

    @property
    def state(self) -> str:
        if self.is_closed or self.epoch != self.run.placeholder_epoch:
            return "closed"
        if self.expires_at is None:
            return self.approval.status
        return "open" if self.expires_at > timezone.now() else "expired"
