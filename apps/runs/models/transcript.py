"""What was said and done in a run."""

from typing import Any

from django.db import models

from apps.policy.actions import Action
from apps.runs.content import Invocation, ItemContent, Part, text_of
from apps.runs.models.choices import (
    OPEN_CALL_STATUSES,
    CallStatus,
    EventKind,
    ItemKind,
    ItemStatus,
    TurnStatus,
)
from apps.runs.models.run import Metered, Run, RunPart
from apps.sealing.fields import Sealed


class Turn(RunPart, Metered):
    id_prefix = "turn"

    status = models.CharField(max_length=20, choices=TurnStatus, default=TurnStatus.QUEUED)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    error_code = models.CharField(max_length=40, blank=True)
    sealed_error = models.BinaryField()

    error = Sealed[str | None](str | None)


class Item(RunPart):
    """One entry of the transcript."""

    id_prefix = "item"

    turn = models.ForeignKey(Turn, models.CASCADE, null=True, related_name="items")  # only page-only kinds lack one
    kind = models.CharField(max_length=20, choices=ItemKind)
    status = models.CharField(max_length=20, choices=ItemStatus, default=ItemStatus.IN_PROGRESS)
    position = models.PositiveIntegerField()  # the number of its first event
    output_index = models.PositiveIntegerField(null=True)
    # The model request that first read it, or that wrote it. Without one, the model doesn't see it.
    step = models.PositiveIntegerField(null=True)
    sealed_content = models.BinaryField()

    content = Sealed[ItemContent](ItemContent, empty=ItemContent())

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "position"], name="one_item_per_position")]

    @property
    def text(self) -> str:
        return text_of(self.content.parts)


class ToolCall(RunPart):
    """A call by the model, or a setup command."""

    id_prefix = "call"

    item = models.OneToOneField(Item, models.CASCADE, related_name="call")
    status = models.CharField(max_length=20, choices=CallStatus, default=CallStatus.QUEUED)
    # A command that outlasts its wait is answered while it is still running.
    is_answered = models.BooleanField(default=False)
    approval_id = models.CharField(max_length=40, blank=True)
    grant_id = models.CharField(max_length=40, blank=True)
    rate_rule = models.CharField(max_length=200, blank=True)  # the policy's entry whose rate limit it counts towards
    policy_version = models.PositiveIntegerField(null=True)
    started_at = models.DateTimeField(null=True)
    heard_at = models.DateTimeField(null=True)  # its start, or its latest output
    duration_ms = models.PositiveIntegerField(null=True)
    exit_code = models.IntegerField(null=True)
    output_bytes = models.BigIntegerField(default=0)  # all that it wrote
    head_bytes = models.BigIntegerField(default=0)  # the start of that, stored in events

    sealed_invocation = models.BinaryField()
    sealed_action = models.BinaryField()
    sealed_result = models.BinaryField()
    sealed_note = models.BinaryField()
    sealed_tail = models.BinaryField()

    invocation = Sealed[Invocation](Invocation)
    action = Sealed[Action | None](Action | None)  # None if the call was malformed
    result = Sealed[list[Part]](list[Part], empty=[])  # what the model was told
    note = Sealed[str](str, empty="")  # why it didn't run, or didn't finish
    tail = Sealed[bytes](bytes, empty=b"")  # the end of an output that was too long to store whole

    class Meta:
        indexes = [models.Index(fields=["rate_rule", "started_at"], condition=~models.Q(rate_rule=""), name="rated")]

    @property
    def awaits_reviewer(self) -> bool:
        return self.status == CallStatus.WAITING and self.started_at is None

    @property
    def awaits_result(self) -> bool:
        """Whether it was handed to the application, which has yet to send its function's result."""
        return self.status == CallStatus.WAITING and self.started_at is not None

    @property
    def is_setup(self) -> bool:
        return self.item.kind == ItemKind.SETUP

    @property
    def is_open(self) -> bool:
        return self.status in OPEN_CALL_STATUSES


class Event(models.Model):
    """Says what changed. Only text and output carry data; the rest is read from the row that it names."""

    pk = models.CompositePrimaryKey("run_id", "number")
    run = models.ForeignKey(Run, models.CASCADE, db_index=False)
    number = models.PositiveIntegerField()
    kind = models.CharField(max_length=24, choices=EventKind)
    turn_id = models.CharField(max_length=40, blank=True)
    item_id = models.CharField(max_length=40, blank=True)
    sealed_data = models.BinaryField()

    data = Sealed[bytes](bytes, empty=b"")

    class Meta:
        indexes = [
            models.Index(
                fields=["item_id", "number"],
                condition=models.Q(kind__in=["output", "late_output"]),
                name="event_output",
            )
        ]

    @property
    def key_id(self) -> str:
        return self.run_id


class CodexHistory(RunPart):
    """What Codex last sent its model in a turn, and got back. A new Codex process goes on from the latest."""

    id_prefix = "history"
    turn = models.OneToOneField(Turn, models.CASCADE, related_name="+")
    step = models.PositiveIntegerField()
    sealed_items = models.BinaryField()

    items = Sealed[list[dict[str, Any]]](list[dict[str, Any]], empty=[])


class Submission(models.Model):
    """Remembers input that came with an idempotency key, so that a repeat of it does nothing."""

    pk = models.CompositePrimaryKey("run_id", "key_digest")
    run = models.ForeignKey(Run, models.CASCADE, db_index=False)
    key_digest = models.CharField(max_length=64)
    body_digest = models.CharField(max_length=64)
    call_id = models.CharField(max_length=40, blank=True)  # that it made
