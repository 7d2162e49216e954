from django.db import models
from pydantic import BaseModel

from apps.approvals.models import Approval, ApprovalStatus
from apps.policy.actions import Action
from apps.runs.models import RunPart
from apps.sealing.fields import Sealed


class Stage(models.TextChoices):
    ASKED = "asked"  # its approval says more
    SENDING = "sending"
    OPEN = "open"
    FAILED = "failed"  # it can be sent again, with the approval that it has
    CANCELLED = "cancelled"
    UNAPPROVED = "unapproved"  # its approval says why


class Arrival(models.TextChoices):
    """What is known of a commit on the forge."""

    UNSENT = "unsent"
    UNKNOWN = "unknown"  # its push has begun
    ARRIVED = "arrived"
    REFUSED = "refused"
    REMOVED = "removed"  # the forge would open no pull request, so its branch was deleted again


class Build(BaseModel):
    """How a request's commit was made. This is stored, so a change must still open older values."""

    start: str  # the newest commit of the base branch that the workspace had
    workspace_commit: str  # the workspace's files on top of `start`. It is never pushed
    tree: str
    parents: list[str]
    base_commit: str  # the commit that the base branch must still have when this is pushed


class PullRequest(RunPart):
    """One request to push a commit, which opens a pull request or updates one.

    The blob with this row's id is a git pack, with the commit and `build.workspace_commit`.
    """

    id_prefix = "pull"

    approval = models.OneToOneField(Approval, models.CASCADE, related_name="pull_request")
    call_id = models.CharField(max_length=40, blank=True)  # of the agent's tool call, unless the owner asked
    epoch = models.PositiveIntegerField()  # the run's `placeholder_epoch`. A stop raises that, which cancels this
    stage = models.CharField(max_length=20, choices=Stage, default=Stage.ASKED, db_index=True)
    sender_id = models.CharField(max_length=40, blank=True)  # the worker that is sending it
    arrival = models.CharField(max_length=20, choices=Arrival, default=Arrival.UNSENT)
    is_update = models.BooleanField(default=False)
    number = models.PositiveIntegerField(null=True)  # on the forge
    sealed_build = models.BinaryField()
    sealed_url = models.BinaryField(default=b"")
    sealed_message = models.BinaryField(default=b"")

    build = Sealed[Build](Build)
    url = Sealed[str](str, empty="")
    message = Sealed[str](str, empty="")  # why it failed or was cancelled, or what else to know

    @property
    def action(self) -> Action:
        return self.approval.action

    @property
    def has_left(self) -> bool:
        """Whether the forge may have seen the commit."""
        return self.arrival != Arrival.UNSENT

    @property
    def is_pushed(self) -> bool:
        return self.arrival == Arrival.ARRIVED

    @property
    def was_stopped(self) -> bool:
        return self.epoch != self.run.placeholder_epoch

    @property
    def status(self) -> str:
        """What people and programs are told. It doesn't wait for a worker to notice a decision or a stop."""
        is_approved = self.approval.status == ApprovalStatus.APPROVED
        if self.stage in (Stage.ASKED, Stage.UNAPPROVED) and not is_approved:
            return self.approval.status
        if self.stage in (Stage.ASKED, Stage.FAILED) and self.was_stopped:
            return Stage.CANCELLED.value
        return Stage.SENDING.value if self.stage == Stage.ASKED else self.stage
