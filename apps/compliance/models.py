from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Project, Role, User
from apps.audit.models import INSTALLATION_KEY
from apps.compliance.counting import ids_in_words
from apps.compliance.search.results import Found, Gap, MatchKind
from apps.core.errors import Forbidden
from apps.core.ids import Identified
from apps.environments.models import Template, Upload
from apps.runs.models import Run, RunPart, SavedAgent
from apps.sealing.fields import Sealed

HOLDER_ID_LENGTH = 80


def _id_list(max_length: int = 40) -> ArrayField:
    return ArrayField(models.CharField(max_length=max_length), default=list)


def officers_projects(access: Access) -> list[str]:
    """Return the ids of the projects in which the caller has the role compliance. Refuse a caller with none."""
    if project_ids := access.project_ids(Role.COMPLIANCE):
        return project_ids
    raise Forbidden("This needs the role compliance.")


class Casework(Identified):
    """A row that can span projects, and is shown to those who have the role compliance in all of them."""

    project_ids = _id_list()
    actor_id = models.CharField(max_length=40)
    actor_name = models.CharField(max_length=150)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True


class DeletionRequest(Casework):
    """Someone's request to have their data deleted. It groups the traces and erasures that answer it."""

    id_prefix = "request"
    key_id = INSTALLATION_KEY

    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    due_on = models.DateField()
    closed_at = models.DateTimeField(null=True)
    closed_by = models.CharField(max_length=150, blank=True)
    sealed_reference = models.BinaryField()
    sealed_note = models.BinaryField()
    sealed_receipt = models.BinaryField(default=b"")

    reference = Sealed[str](str)
    note = Sealed[str](str, empty="")  # given on closing
    receipt = Sealed[dict[str, Any] | None](dict[str, Any] | None)  # signed on closing

    @property
    def is_open(self) -> bool:
        return self.closed_at is None

    @property
    def is_overdue(self) -> bool:
        return self.closed_at is None and self.due_on < timezone.now().date()


class Trace(Casework):
    """A search for values in every store. The values are sealed under the trace's own key."""

    id_prefix = "trace"

    request = models.ForeignKey(DeletionRequest, models.PROTECT, null=True, related_name="traces")
    finished_at = models.DateTimeField(null=True)
    was_cut_short = models.BooleanField(default=False)
    forgotten_at = models.DateTimeField(null=True)
    last_run_id = models.CharField(max_length=40, blank=True)  # where it goes on after a restart
    total_runs = models.PositiveIntegerField(default=0)
    searched_runs = models.PositiveIntegerField(default=0)
    searched_bytes = models.BigIntegerField(default=0)
    total_others = models.PositiveIntegerField(default=0)  # uploads, templates and all else that is not a run
    searched_others = models.PositiveIntegerField(default=0)
    current_id = models.CharField(max_length=HOLDER_ID_LENGTH, blank=True)  # of what it is searching now
    current_share = models.FloatField(default=0)  # an estimate of how much of that is done, from 0 to 1
    passed_over = models.PositiveIntegerField(default=0)  # the runs and others that lack its metadata
    passed_over_digest = models.CharField(max_length=64, blank=True)  # of their ids
    value_digests = models.JSONField(default=list)  # under its request's key, until that is closed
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

    @property
    def progress(self) -> float:
        """Return an estimate of how much of the search is done, from 0 to 1."""
        if self.finished_at:
            return 1
        done = self.searched_runs + self.searched_others + self.current_share
        return min(done / max(self.total_runs + self.total_others, 1), 1)


class Clearing(Identified):
    """An officer's word that some of what a request's traces could not search needs no erasing."""

    id_prefix = "clearing"
    key_id = INSTALLATION_KEY

    request = models.ForeignKey(DeletionRequest, models.PROTECT, related_name="clearings")
    actor_name = models.CharField(max_length=150)
    created_at = models.DateTimeField(default=timezone.now)
    counts = models.JSONField(default=dict)  # how many gaps it cleared, by the id of what they are in
    sealed_note = models.BinaryField()

    note = Sealed[str](str)

    @property
    def count(self) -> int:
        return sum(self.counts.values())


class Hit(Identified):
    """A place where a trace found a value (`found`), or could not search (`gap`).

    It is sealed under the key of what it is in, so that it is erased with that. A record's text has no key, so a hit
    in one is sealed under the trace's.
    """

    id_prefix = "hit"

    trace = models.ForeignKey(Trace, models.CASCADE, related_name="findings")
    run = models.ForeignKey(Run, models.CASCADE, null=True, related_name="+")
    upload = models.ForeignKey(Upload, models.CASCADE, null=True, related_name="+")
    template = models.ForeignKey(Template, models.CASCADE, null=True, related_name="+")
    saved_agent = models.ForeignKey(SavedAgent, models.CASCADE, null=True, related_name="+")
    holder_id = models.CharField(max_length=HOLDER_ID_LENGTH, db_collation="C", db_index=True, default="")
    store = models.CharField(max_length=40)
    item_id = models.CharField(max_length=40, blank=True)
    match = models.CharField(max_length=20, default=MatchKind.EXACT.value)  # the `kind` of `found`
    gap_count = models.PositiveIntegerField(default=0)  # how many places the gap stands for
    cause = models.CharField(max_length=40, blank=True)  # the same for a holder's gaps that have one `why`
    fingerprint = models.CharField(max_length=40, blank=True, db_index=True)  # the same for this gap in any trace
    clearing = models.ForeignKey(Clearing, models.SET_NULL, null=True, related_name="+")
    sealed_found = models.BinaryField()
    sealed_gap = models.BinaryField()

    found = Sealed[Found | None](Found | None)
    gap = Sealed[Gap | None](Gap | None)

    @property
    def key_id(self) -> str:
        return self.run_id or self.upload_id or self.template_id or self.saved_agent_id or self.trace_id


class GapTally(Identified):
    """How many places a trace could not search in one holder. It outlives the holder, for the request's receipt."""

    id_prefix = "tally"

    trace = models.ForeignKey(Trace, models.CASCADE, related_name="tallies")
    holder_id = models.CharField(max_length=HOLDER_ID_LENGTH)
    count = models.PositiveIntegerField()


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
    """The destruction of some runs, uploads and other holders. It outlives them, and holds the receipt."""

    id_prefix = "erasure"
    key_id = INSTALLATION_KEY

    request = models.ForeignKey(DeletionRequest, models.PROTECT, null=True, related_name="erasures")
    run_ids = _id_list()
    file_ids = _id_list()
    other_ids = _id_list(HOLDER_ID_LENGTH)  # of templates, saved agents and texts in records
    key_ids = _id_list()  # of those that have a key, and of the grants and traces that go with them
    oldest_at = models.DateTimeField()  # when the oldest of them was made
    status = models.CharField(max_length=20, choices=ErasureStatus, default=ErasureStatus.RUNNING)
    keys_destroyed_at = models.DateTimeField(null=True)
    is_listed = models.BooleanField(default=False)  # on the list of erasures that a restore repeats
    attempts = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(null=True, db_index=True)  # of the next attempt, and empty once it is complete
    receipt = models.JSONField(null=True)
    sealed_reason = models.BinaryField()

    reason = Sealed[str](str)

    @property
    def ids(self) -> list[str]:
        return [*self.run_ids, *self.file_ids, *self.other_ids]

    @property
    def in_words(self) -> str:
        """Return what it covers, such as "2 runs and 1 saved agent"."""
        return ids_in_words(self.ids)

    @property
    def blanked_ids(self) -> list[str]:
        """Return the ids of the texts that it blanks, which have no key to destroy."""
        return [holder_id for holder_id in self.other_ids if holder_id not in self.key_ids]


class OutsideCopy(Identified):
    """A copy that an erasure could not reach. It outlives the runs, so its text must not quote them."""

    id_prefix = "copy"
    key_id = INSTALLATION_KEY

    erasure = models.ForeignKey(Erasure, models.CASCADE, related_name="outside_copies")
    store = models.CharField(max_length=40)
    label = models.TextField()
    owner = models.TextField()
    advice = models.TextField()
    run_ids = _id_list()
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
