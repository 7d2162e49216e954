from django.db import models
from django.utils import timezone

from apps.accounts.models import Project
from apps.core.ids import Identified
from apps.runs.models import Run


class Cause(models.TextChoices):
    WORKER_LOST = "worker_lost", "Worker lost"
    NO_WORKER = "no_worker", "No worker"
    MODEL_SILENT = "model_silent", "Model not answering"
    COMMAND_SILENT = "command_silent", "Silent command"
    REPEATING = "repeating", "Repeating itself"
    APPROVAL_OVERDUE = "approval_overdue", "Approval overdue"
    RESULT_OVERDUE = "result_overdue", "Function result overdue"
    STOP_UNCONFIRMED = "stop_unconfirmed", "Stop unconfirmed"
    BUDGET = "budget", "Budget reached"
    TURN_FAILED = "turn_failed", "Turn failed"
    LOW_DISK = "low_disk", "Low disk"
    DISK_FULL = "disk_full", "Disk full"
    BACKUP_STALE = "backup_stale", "Backup stale"


# These need an operator too, but don't mark a run as stuck.
CAUSES_OTHER_THAN_STUCK = (Cause.BUDGET, Cause.TURN_FAILED, Cause.LOW_DISK, Cause.DISK_FULL, Cause.BACKUP_STALE)


class Alert(Identified):
    """A problem that needs an operator. It is open while its cause lasts, and its message quotes no run's content."""

    id_prefix = "alert"

    cause = models.CharField(max_length=20, choices=Cause)
    # An alert about a worker or the backups has neither a project nor a run.
    project = models.ForeignKey(Project, models.CASCADE, null=True, related_name="+")
    run = models.ForeignKey(Run, models.CASCADE, null=True, related_name="alerts")
    subject_id = models.CharField(max_length=40, blank=True)  # a worker or an approval
    message = models.CharField(max_length=500)
    created_at = models.DateTimeField(default=timezone.now)
    acknowledged_by = models.CharField(max_length=150, blank=True)
    resolved_at = models.DateTimeField(null=True, db_index=True)
