from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from apps.accounts.models import Project
from apps.core.ids import Identified
from apps.sealing.fields import Sealed
from apps.sealing.owners import KeyOwner


class Channel(KeyOwner):
    """A chat room, a mailbox or another destination for a project's notices."""

    id_prefix = "channel"

    project = models.ForeignKey(Project, models.CASCADE, related_name="channels")
    label = models.CharField(max_length=100)
    service = models.CharField(max_length=100)
    hears_requests = models.BooleanField(default=True)
    hears_alerts = models.BooleanField(default=True)
    # This is set only on a channel that is sent the audit log's checkpoints.
    checkpoint_due_at = models.DateTimeField(null=True)
    checkpoint_size = models.BigIntegerField(default=0)
    delivered_at = models.DateTimeField(null=True)
    failed_at = models.DateTimeField(null=True)  # of the latest attempt, if that failed
    given_up = models.PositiveIntegerField(default=0)  # how many notices failed their last attempt
    sealed_url = models.BinaryField()

    url = Sealed[str](str)


class Topic(models.TextChoices):
    REQUEST = "request"
    REMINDER = "reminder"
    ALERT = "alert"
    CHECKPOINT = "checkpoint"
    TEST = "test"


class Notice(Identified):
    """A message that waits to be sent to a channel. It holds ids only, and is deleted after it is sent."""

    id_prefix = "notice"

    channel = models.ForeignKey(Channel, models.CASCADE, related_name="notices")
    topic = models.CharField(max_length=20, choices=Topic)
    subject_id = models.CharField(max_length=40, blank=True)  # a request's id, an alert's cause or a checkpoint's size
    attempts = models.PositiveSmallIntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now, db_index=True)


class Webhook(KeyOwner):
    id_prefix = "webhook"
    project = models.ForeignKey(Project, models.CASCADE, related_name="webhooks")
    name = models.CharField(max_length=256)
    event_types = ArrayField(models.CharField(max_length=60))
    former_secret_until = models.DateTimeField(null=True)
    delivered_at = models.DateTimeField(null=True)
    failed_at = models.DateTimeField(null=True)  # of the latest attempt, if that failed
    given_up = models.PositiveIntegerField(default=0)  # how many events failed their last attempt
    sealed_url = models.BinaryField()
    sealed_secrets = models.BinaryField()
    sealed_failure = models.BinaryField()

    url = Sealed[str](str)
    secrets = Sealed[list[str]](list[str])  # the current one, and perhaps the one before
    failure = Sealed[str](str, empty="")


class Delivery(Identified):
    """An event that waits to be sent to a webhook. The event holds ids only."""

    id_prefix = "delivery"
    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries")
    event = models.JSONField()
    attempts = models.PositiveSmallIntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now, db_index=True)
