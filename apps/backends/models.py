from django.db import models
from django.utils import timezone

from apps.accounts.models import Project, User
from apps.backends.catalog import KINDS, Control, Kind
from apps.core.ids import Identified
from apps.runs.models import Run


class ProjectBackend(models.Model):
    """An admin's settings for one backend. Without a row, it is as the catalog has it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    name = models.CharField(max_length=30)
    is_on = models.BooleanField(default=False)
    is_default = models.BooleanField(default=False)
    options = models.JSONField(default=dict)  # for a provider also "credential_id", which names its key
    region = models.CharField(max_length=50, blank=True)
    hourly_dollars = models.DecimalField(max_digits=12, decimal_places=6, null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_row_for_a_backend")]

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]


class Waiver(Identified):
    id_prefix = "waiver"
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    backend = models.CharField(max_length=30)
    control = models.CharField(max_length=30, choices=Control)
    reason = models.CharField(max_length=500)
    admin = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "backend", "control"], name="one_waiver_each")]


class Executor(models.Model):
    """A self-hosted environment's link. It outlives the run, so that a late executor is still told to erase."""

    run_id = models.CharField(primary_key=True, max_length=40)
    credential_hash = models.CharField(max_length=64, blank=True)  # empty if there is none, or it was revoked
    connection = models.PositiveIntegerField(default=0)  # raised at each one, and only the latest counts
    seen_at = models.DateTimeField(null=True)
    workspace_id = models.CharField(max_length=64, blank=True)  # the first connection binds it to one folder
    has_project_folder = models.BooleanField(default=False)
    may_have_processes = models.BooleanField(default=False)
    has_erased = models.BooleanField(default=False)


class CopyState(models.TextChoices):
    LIVE = "live"
    DOOMED = "doomed"
    DELETED = "deleted"  # the provider says that it is gone
    UNCONFIRMED = "unconfirmed"


class RemoteCopy(models.Model):
    """A sandbox at a provider. It outlives the run, until its deletion is accounted for."""

    run_id = models.CharField(max_length=40, db_index=True)
    host_id = models.CharField(max_length=40)
    backend = models.CharField(max_length=30)
    options = models.JSONField()
    reference = models.CharField(max_length=200)  # the provider's id for it
    state = models.CharField(max_length=20, choices=CopyState, default=CopyState.LIVE, db_index=True)
    is_quiet = models.BooleanField(default=True)  # no process was left in it at the last look
    attempts = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now)
    problem = models.CharField(max_length=500, blank=True)

    @property
    def kind(self) -> Kind:
        return KINDS[self.backend]


class Report(Identified):
    """The outcome of the five checks. They use only made-up data."""

    id_prefix = "report"
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    backend = models.CharField(max_length=30)
    requested_by = models.CharField(max_length=150)
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)
    checks = models.JSONField(default=list)  # each with its `name`, `title`, `outcome` and `findings`
    isolation = models.CharField(max_length=200, blank=True)
    start_ms = models.PositiveIntegerField(null=True)
    options = models.JSONField(null=True)  # the backend's settings as they were checked, if that is known

    @property
    def not_run(self) -> int:
        return sum(check["outcome"] == "could not run" for check in self.checks)

    @property
    def failed(self) -> int:
        return sum(check["outcome"] == "failed" for check in self.checks)

    @property
    def passed(self) -> int:
        return sum(check["outcome"] == "passed" for check in self.checks)

    @property
    def has_passed(self) -> bool:
        return self.finished_at is not None and 0 < self.passed == len(self.checks)


class Comparison(Identified):
    """One task on several environments. The task and its check are only in the runs, which seal them."""

    id_prefix = "comparison"
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)


class Contestant(models.Model):
    comparison = models.ForeignKey(Comparison, models.CASCADE, related_name="contestants")
    run = models.OneToOneField(Run, models.CASCADE, related_name="+")
    task_turn_id = models.CharField(max_length=40)
    check_turn_id = models.CharField(max_length=40, blank=True)
    outcome = models.CharField(max_length=20, blank=True, db_index=True)  # "succeeded", "failed" or "unchecked"
