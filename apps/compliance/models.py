from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Project, Role, User
from apps.audit.models import INSTALLATION_KEY
from apps.compliance.search.results import Found, Gap
from apps.core.errors import Forbidden
from apps.core.ids import Identified
from apps.environments.models import Template, Upload
from apps.runs.models import Run, RunPart
from apps.sealing.fields import Sealed


def _ids() -> ArrayField:
    return ArrayField(models.CharField(max_length=40), default=list)


def officers_projects(access: Access) -> list[str]:
    if project_ids := access.project_ids(Role.COMPLIANCE):
        return project_ids
    raise Forbidden("This needs the role compliance.")


class Casework(Identified):
    """It can span projects, and is for those who have the role compliance in all of them."""

    project_ids = _ids()
    actor_id = models.CharField(max_length=40)
    actor_name = models.CharField(max_length=150)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True


class DeletionRequest(Casework):
    id_prefix = "request"
    key_id = INSTALLATION_KEY

    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    due_on = models.DateField()
    closed_at = models.DateTimeField(null=True)
    closed_by = models.CharField(max_length=150, blank=True)
    sealed_reference = models.BinaryField()
    sealed_note = models.BinaryField()

    reference = Sealed[str](str)
    note = Sealed[str](str, empty="")  # given on closing

    @property
    def is_overdue(self) -> bool:
        return self.closed_at is None and self.due_on < timezone.now().date()


class Trace(Casework):
    """What it looks for is under its own key. Each hit is under the key of what it was found in."""

    id_prefix = "trace"

    request = models.ForeignKey(DeletionRequest, models.PROTECT, null=True, related_name="traces")
    finished_at = models.DateTimeField(null=True)
    was_cut_short = models.BooleanField(default=False)
    forgotten_at = models.DateTimeField(null=True)
    last_run_id = models.CharField(max_length=40, blank=True)  # where it goes on after a restart
    total_runs = models.PositiveIntegerField(default=0)
    searched_runs = models.PositiveIntegerField(default=0)
    searched_bytes = models.BigIntegerField(default=0)
    sealed_values = models.BinaryField()
    sealed_metadata = models.BinaryField()

    values = Sealed[list[str]](list[str], empty=[])
    metadata = Sealed[dict[str, str]](dict[str, str], empty={})

    @property
    def key_id(self) -> str:
        return self.id

    @property
    def status(self) -> str:
        return "complete" if self.finished_at else "running"


class Hit(Identified):
    """Where a trace found a value, or could not search. It is in a run, an upload or a template."""

    id_prefix = "hit"

    trace = models.ForeignKey(Trace, models.CASCADE, related_name="findings")
    run = models.ForeignKey(Run, models.CASCADE, null=True, related_name="+")
    upload = models.ForeignKey(Upload, models.CASCADE, null=True, related_name="+")
    template = models.ForeignKey(Template, models.CASCADE, null=True, related_name="+")
    store = models.CharField(max_length=40)
    item_id = models.CharField(max_length=40, blank=True)
    gap_count = models.PositiveIntegerField(default=0)  # of places with this gap's cause
    sealed_found = models.BinaryField()
    sealed_gap = models.BinaryField()

    found = Sealed[Found | None](Found | None)
    gap = Sealed[Gap | None](Gap | None)

    @property
    def key_id(self) -> str:
        return self.run_id or self.upload_id or self.template_id or ""


class Hold(RunPart):
    id_prefix = "hold"

    actor_name = models.CharField(max_length=150)
    sealed_reason = models.BinaryField()

    reason = Sealed[str](str)


class ErasureStatus(models.TextChoices):
    RUNNING = "running"
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"


class Erasure(Casework):
    id_prefix = "erasure"
    key_id = INSTALLATION_KEY

    request = models.ForeignKey(DeletionRequest, models.PROTECT, null=True, related_name="erasures")
    run_ids = _ids()
    file_ids = _ids()
    key_ids = _ids()  # of those, and of the grants and traces that go with them
    oldest_at = models.DateTimeField()  # when the first of them was made
    status = models.CharField(max_length=20, choices=ErasureStatus, default=ErasureStatus.RUNNING)
    keys_destroyed_at = models.DateTimeField(null=True)
    is_listed = models.BooleanField(default=False)
    attempts = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(null=True, db_index=True)
    receipt = models.JSONField(null=True)
    sealed_reason = models.BinaryField()

    reason = Sealed[str](str)


class OutsideCopy(Identified):
    """A copy that an erasure could not reach. Its words hold nothing of the runs."""

    id_prefix = "copy"
    key_id = INSTALLATION_KEY

    erasure = models.ForeignKey(Erasure, models.CASCADE, related_name="outside_copies")
    store = models.CharField(max_length=40)
    label = models.TextField()
    owner = models.TextField()
    advice = models.TextField()
    run_ids = _ids()
    signed_off_at = models.DateTimeField(null=True)
    signed_off_by = models.CharField(max_length=150, blank=True)
    sealed_note = models.BinaryField()

    note = Sealed[str](str, empty="")


class OutsideStore(Identified):
    """A place that a project says its runs' data also goes to."""

    id_prefix = "store"

    project = models.ForeignKey(Project, models.CASCADE, related_name="outside_stores")
    name = models.CharField(max_length=200)
    categories = models.CharField(max_length=200)
    readers = models.CharField(max_length=200)
    region = models.CharField(max_length=200)
    retention = models.CharField(max_length=200)
    owner = models.CharField(max_length=200)
    advice = models.CharField(max_length=200)
