from django.db import models
from django.utils import timezone

from apps.accounts.models import Project, User
from apps.backends.catalog import KINDS, Control, Kind
from apps.core.ids import Identified
from apps.runs.models import Run


class ProjectBackend(models.Model):
    """An admin's settings for one backend. A backend without a row has the catalog's defaults."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    name = models.CharField(max_length=30)
    is_on = models.BooleanField(default=False)
    is_default = models.BooleanField(default=False)
    options = models.JSONField(default=dict)  # a provider's include "credential_id", which names its key in a vault
    region = models.CharField(max_length=50, blank=True)
    hourly_dollars = models.DecimalField(max_digits=12, decimal_places=6, null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_row_for_a_backend")]

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]


class Waiver(Identified):
    """An admin's permission for a project's runs to use a backend without one of the controls that they need."""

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
    """The link to a self-hosted run's executor. It outlives the run, so that a late executor is told to erase."""

    run_id = models.CharField(primary_key=True, max_length=40)
    credential_hash = models.CharField(max_length=64, blank=True)  # empty if there is none, or it was revoked
    connection = models.PositiveIntegerField(default=0)  # the number of the latest connection, the only one that counts
    seen_at = models.DateTimeField(null=True)
    workspace_id = models.CharField(max_length=64, blank=True)  # the first connection binds it to one folder
    has_project_folder = models.BooleanField(default=False)
    may_have_processes = models.BooleanField(default=False)
    has_erased = models.BooleanField(default=False)


class CopyState(models.TextChoices):
    LIVE = "live"
    DOOMED = "doomed"  # it is waiting to be deleted
    DELETED = "deleted"  # the provider says that it is gone
    UNCONFIRMED = "unconfirmed"  # Sandgate has stopped trying, and doesn't know that it is gone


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
    """The outcome of the five checks of a backend, which use only made-up data."""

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
        return self._count("could not run")

    @property
    def failed(self) -> int:
        return self._count("failed")

    @property
    def passed(self) -> int:
        return self._count("passed")

    @property
    def has_passed(self) -> bool:
        if self.finished_at is None or not self.checks:
            return False
        return self.passed == len(self.checks)

    def _count(self, outcome: str) -> int:
        return sum(1 for check in self.checks if check["outcome"] == outcome)


class Comparison(Identified):
    """One task on several environments. The task and its check are only in the runs, which seal them."""

    id_prefix = "comparison"
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)


class Contestant(models.Model):
    """One of the runs of a comparison."""

    comparison = models.ForeignKey(Comparison, models.CASCADE, related_name="contestants")
    run = models.OneToOneField(Run, models.CASCADE, related_name="+")
    task_turn_id = models.CharField(max_length=40)
    check_turn_id = models.CharField(max_length=40, blank=True)
    outcome = models.CharField(max_length=20, blank=True, db_index=True)  # "succeeded", "failed" or "unchecked"
