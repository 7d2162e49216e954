from django.db import models
from django.utils import timezone
from pydantic import BaseModel

from apps.core.host_names import authority
from apps.policy.actions import Action
from apps.runs.models import Run, RunPart
from apps.sealing.fields import Sealed


class Outcome(models.TextChoices):
    HELD = "held"
    ALLOWED = "allowed"
    REFUSED = "refused"
    FAILED = "failed"


class Cause(models.TextChoices):
    POLICY = "policy", "Policy"
    REVIEW = "review", "Review"
    NO_DECISION = "no_decision", "No decision in time"
    WITHDRAWN = "withdrawn", "No longer allowed"
    PRIVATE_ADDRESS = "private_address", "Private address"
    OTHER_NAME = "other_name", "Another host's name"
    CREDENTIAL = "credential", "Credential"
    BAD_REQUEST = "bad_request", "Malformed request"
    LIMIT = "limit", "Limit"
    MOVED = "moved", "A ref has moved"
    DECLINED = "declined", "The forge declined it"
    LOOKUP = "lookup", "Look-up failed"
    UNREACHABLE = "unreachable", "No answer"
    CERTIFICATE = "certificate", "Bad certificate"
    BAD_RESPONSE = "bad_response", "Bad response"


# With these causes a connection was allowed but failed. With the others it was refused.
FAILURES = (Cause.LOOKUP, Cause.UNREACHABLE, Cause.CERTIFICATE, Cause.BAD_RESPONSE)


class Details(BaseModel):
    host: str = ""
    port: int | None = None
    is_registry: bool | None = None
    is_writable_registry: bool | None = None  # After setup, the policy allowed more than reading it.
    server: str | None = None  # the MCP server that Sandgate made it for
    because: str = ""
    remedy: str = ""
    credentials: list[str] = []  # the names of the credentials that were used on it

    @property
    def destination(self) -> str:
        return authority(self.host, self.port) or "an unreadable address"


class Connection(RunPart):
    """The record of one connection that a run made, or tried to make, through the proxy."""

    id_prefix = "conn"

    verdict = models.CharField(max_length=20, choices=Outcome, default=Outcome.REFUSED)
    cause = models.CharField(max_length=20, choices=Cause, default=Cause.POLICY)
    in_setup = models.BooleanField(default=False)
    approval_id = models.CharField(max_length=40, blank=True)
    grant_id = models.CharField(max_length=40, blank=True)
    policy_version = models.PositiveIntegerField(null=True)
    sent_bytes = models.BigIntegerField(default=0)
    received_bytes = models.BigIntegerField(default=0)
    ended_at = models.DateTimeField(null=True)
    sealed_details = models.BinaryField()

    details = Sealed[Details](Details, empty=Details())

    class Meta:
        indexes = [models.Index(fields=["run"], condition=models.Q(ended_at=None), name="open_connections")]


class RequestRecord(RunPart):
    """The record of one HTTP request, or one push, on a connection that the proxy reads."""

    id_prefix = "req"

    connection_id = models.CharField(max_length=40)
    verdict = models.CharField(max_length=20, choices=Outcome, default=Outcome.REFUSED)
    cause = models.CharField(max_length=20, choices=Cause, default=Cause.POLICY)
    approval_id = models.CharField(max_length=40, blank=True)
    policy_version = models.PositiveIntegerField(null=True)
    is_read = models.BooleanField(default=False)  # It can't change anything at its host.
    is_git = models.BooleanField(default=False)  # It starts a fetch or is part of a push, so its host is a forge.
    status = models.PositiveSmallIntegerField(null=True)  # of the host's answer, once there is one
    sealed_action = models.BinaryField()
    sealed_because = models.BinaryField(default=b"")
    sealed_remedy = models.BinaryField(default=b"")

    action = Sealed[Action](Action)
    because = Sealed[str](str, empty="")
    remedy = Sealed[str](str, empty="")

    class Meta:
        indexes = [models.Index(fields=["connection_id"], condition=models.Q(verdict="held"), name="held_requests")]


class CredentialUse(models.Model):
    """How often a run has used a credential."""

    pk = models.CompositePrimaryKey("credential_id", "run_id")
    credential_id = models.CharField(max_length=40)
    run = models.ForeignKey(Run, models.CASCADE)
    requests = models.PositiveIntegerField(default=0)
    last_used_at = models.DateTimeField(default=timezone.now)
