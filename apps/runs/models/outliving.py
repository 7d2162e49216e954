"""Rows about runs that belong to none, and outlive any."""

from django.db import models
from django.utils import timezone

from apps.accounts.models import Project
from apps.audit.models import INSTALLATION_KEY
from apps.core.ids import Identified
from apps.sealing.fields import Sealed


class Happening(Identified):
    """Something that webhooks tell of. It holds ids only, and the outbox deletes it once it has queued them."""

    id_prefix = "evt"
    project_id = models.CharField(max_length=40)
    type = models.CharField(max_length=60)
    data = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)


class Halt(Identified):
    """The switch that stops a project's runs, or with no project all runs, and refuses new ones."""

    id_prefix = "halt"
    key_id = INSTALLATION_KEY

    project = models.OneToOneField(Project, models.CASCADE, null=True, related_name="+")
    actor_id = models.CharField(max_length=40)
    actor_name = models.CharField(max_length=150)
    created_at = models.DateTimeField(default=timezone.now)
    sealed_reason = models.BinaryField()

    reason = Sealed[str](str)


class Tombstone(models.Model):
    """What remains of a deleted run. It tracks the steps that a transaction can't take."""

    run_id = models.CharField(primary_key=True, max_length=40)
    project_id = models.CharField(max_length=40)
    host_id = models.CharField(max_length=40, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    key_destroyed = models.BooleanField(default=False, db_index=True)
    workspace_removed = models.BooleanField(default=False, db_index=True)
