from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from apps.accounts.models import Project, User
from apps.audit.models import INSTALLATION_KEY
from apps.budgets.limits import ContainerSize, Persistence
from apps.budgets.prices import MICROS_IN_A_CENT
from apps.core.ids import Identified
from apps.policy.actions import Action
from apps.runs.content import AgentConfig, EnvironmentConfig, Invocation, ItemContent, Part, Stop, text_of
from apps.sealing.fields import Sealed
from apps.sealing.owners import KeyOwner


class RunState(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    IDLE = "idle"
    PAUSED = "paused"
    STOPPING = "stopping"
    STOPPED = "stopped"
    FAILED = "failed"


class Harness(models.TextChoices):
    """What runs the agent's loop."""

    SANDGATE = "sandgate", "Sandgate's own"
    CODEX = "codex", "Codex"
    CLIENT = "client", "Its owner's program"


class EnvironmentState(models.TextChoices):
    NONE = "none"
    PENDING = "pending"
    PREPARING = "preparing"
    READY = "ready"
    SUSPENDED = "suspended"  # it is only a snapshot now
    EXPIRED = "expired"  # its files were deleted
    FAILED = "failed"


class LinkState(models.TextChoices):
    """Of a self-hosted environment's executor."""

    PENDING = "pending"
    CONNECTED = "connected"
    DISCONNECTED = "disconnected"


class TurnStatus(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class ItemKind(models.TextChoices):
    USER = "user"
    ASSISTANT = "assistant"
    REASONING = "reasoning"
    CALL = "call"
    SETUP = "setup"
    FUNCTION_RESULT = "function_result"
    # Sandgate's own words to the caller, which the model doesn't see
    NOTICE = "notice"
    APPROVAL_NOTICE = "approval_notice"
    TURN_END = "turn_end"
    REQUEST = "request"  # the place of an approval that belongs to no call
    ASIDE = "aside"  # a notice between turns
    # Sandgate's own words to the model
    NOTE = "note"
    SUMMARY = "summary"  # it stands for all that came before


class ItemStatus(models.TextChoices):
    IN_PROGRESS = "in_progress"
    COMPLETED = "completed"
    INCOMPLETE = "incomplete"


class CallStatus(models.TextChoices):
    QUEUED = "queued"
    WAITING = "waiting"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    DENIED = "denied"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


class EventKind(models.TextChoices):
    RUN_CREATED = "run.created"
    RUN_CHANGED = "run.changed"
    RUN_WORKING = "run.working"
    RUN_NEEDS_RESULTS = "run.needs_results"
    RUN_IDLE = "run.idle"
    RUN_HALTED = "run.halted"
    RUN_BUDGET_REACHED = "run.budget_reached"
    RUN_EXPIRED = "run.expired"
    ENVIRONMENT_SUSPENDED = "environment.suspended"
    ENVIRONMENT_CONNECTED = "environment.connected"
    ENVIRONMENT_DISCONNECTED = "environment.disconnected"
    ENVIRONMENT_EXPIRED = "environment.expired"
    ENVIRONMENT_RESET = "environment.reset"
    ENVIRONMENT_READY = "environment.ready"
    ENVIRONMENT_FAILED = "environment.failed"
    TURN_CREATED = "turn.created"
    TURN_STARTED = "turn.started"
    TURN_ENDED = "turn.ended"
    ITEM_ADDED = "item.added"
    ITEM_CHANGED = "item.changed"
    ITEM_DONE = "item.done"
    CALL_HANDED_OVER = "call.handed_over"  # a function's, to the application
    TEXT = "text"
    OUTPUT = "output"
    LATE_OUTPUT = "late_output"  # from what a command left running


# Pages show these, and the Agents API never returns them.
PAGE_ONLY_KINDS = (ItemKind.SETUP, ItemKind.TURN_END, ItemKind.REQUEST, ItemKind.ASIDE, ItemKind.NOTE, ItemKind.SUMMARY)
ACTIVE_STATES = (RunState.QUEUED, RunState.RUNNING, RunState.WAITING, RunState.PAUSED)
RESTING_STATES = (RunState.IDLE, RunState.STOPPED, RunState.FAILED)
HALTED_STATES = (RunState.STOPPING, RunState.STOPPED, RunState.FAILED)
OPEN_CALL_STATUSES = (CallStatus.QUEUED, CallStatus.WAITING, CallStatus.RUNNING)


class Metered(models.Model):
    input_tokens = models.BigIntegerField(default=0)
    cached_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    reasoning_tokens = models.BigIntegerField(default=0)

    class Meta:
        abstract = True

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class RunManager(models.Manager["Run"]):
    def get_queryset(self) -> models.QuerySet["Run"]:
        return super().get_queryset().filter(is_erased=False)


class Run(Identified, Metered):
    """Change one only through `apps.runs.writer`, which holds its row lock."""

    id_prefix = "run"

    project = models.ForeignKey(Project, models.PROTECT, related_name="runs", db_index=False)
    owner = models.ForeignKey(User, models.PROTECT, related_name="runs")
    state = models.CharField(max_length=20, choices=RunState, default=RunState.IDLE)
    needs_results = models.BooleanField(default=False)
    is_tour = models.BooleanField(default=False)
    harness = models.CharField(max_length=20, choices=Harness, default=Harness.SANDGATE)
    is_released = models.BooleanField(default=False)  # the program that drives it is done with this turn
    saved_agent_id = models.CharField(max_length=40, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    active_at = models.DateTimeField(default=timezone.now)  # of its latest event
    state_since = models.DateTimeField(default=timezone.now)
    used_at = models.DateTimeField(default=timezone.now)  # suspension and expiry count from here
    expiry_minutes = models.PositiveIntegerField(null=True)
    is_expired = models.BooleanField(default=False)
    is_held = models.BooleanField(default=False)  # by a legal hold, so nothing of it is deleted
    is_erased = models.BooleanField(default=False)  # it is hidden, and its rows are about to go
    model_recipients = models.JSONField(default=list)  # each endpoint that was sent its content, with its terms then
    forked_from = models.CharField(max_length=40, blank=True, db_index=True)

    sandbox_mode = models.CharField(max_length=20)
    approval_policy = models.CharField(max_length=20)
    # The first and the latest version of the policy that judged it
    first_policy_version = models.PositiveIntegerField(null=True)
    policy_version = models.PositiveIntegerField(null=True)
    vault_ids = ArrayField(models.CharField(max_length=40), default=list)
    auto_review = models.BooleanField(default=False)
    has_direct_folder = models.BooleanField(default=False)
    environment_state = models.CharField(max_length=20, choices=EnvironmentState)
    backend = models.CharField(max_length=30, default="bubblewrap")
    backend_options = models.JSONField(default=dict)  # the project's, as they were at its start
    waivers = models.JSONField(default=list)  # that it has relied on: `id`, `control`, `admin` and `reason`
    link_state = models.CharField(max_length=20, choices=LinkState, blank=True)  # only with an executor
    awaits_executor = models.BooleanField(default=False)
    isolation = models.CharField(max_length=200, blank=True)  # what its sandbox really was, once one has run
    limits_by = models.CharField(max_length=20, blank=True)  # what enforced them, once a sandbox has run
    container_size = models.CharField(max_length=20, default=ContainerSize.MEDIUM.value)
    placeholder_epoch = models.PositiveIntegerField(default=0)  # raised to revoke them

    host_id = models.CharField(max_length=40, blank=True)
    # Raised whenever it leaves a host. A folder with another number is not its workspace.
    placement = models.PositiveIntegerField(default=1)
    persistence = models.CharField(max_length=20, default=Persistence.RESUMABLE.value)
    is_pinned = models.BooleanField(default=False)  # to its host, by a mounted folder
    is_warm = models.BooleanField(default=False)  # the model believes that its sandbox is still there
    is_frozen = models.BooleanField(default=False)  # its host has confirmed the pause
    changes = models.PositiveIntegerField(default=0)  # how often something may have written to its files
    saved_changes = models.PositiveIntegerField(default=0)  # that number at the latest snapshot
    had_processes = models.BooleanField(default=False)  # at the latest snapshot, so they may have written since
    snapshot_failed = models.BooleanField(default=False)
    reset_count = models.PositiveIntegerField(default=0)
    setup_from = models.PositiveIntegerField(default=0)  # earlier setup steps made a workspace that is gone
    disk_bytes = models.BigIntegerField(default=0)

    spend_limit_cents = models.BigIntegerField(null=True)
    spent_micros = models.BigIntegerField(default=0)
    has_unpriced_usage = models.BooleanField(default=False)

    # What the limits and the diagnosis know of the active turn
    turn_steps = models.PositiveIntegerField(default=0)
    turn_seconds = models.FloatField(default=0)  # spent running, before `state_since`
    model_heard_at = models.DateTimeField(null=True)  # set while a request is open
    awaited_call_id = models.CharField(max_length=40, blank=True)
    last_calls_digest = models.CharField(max_length=64, blank=True)
    repeats = models.PositiveIntegerField(default=0)
    trouble = models.CharField(max_length=40, blank=True)  # the error code with which it came to rest

    active_turn_id = models.CharField(max_length=40, blank=True)
    # Raised at each claim, cancel and stop. A task that holds an older number can't write.
    fence = models.PositiveIntegerField(default=0)
    # Running: when the lease ends. Queued: when the sweep wakes a worker again.
    due_at = models.DateTimeField(null=True)
    has_unread_input = models.BooleanField(default=False)
    has_unread_note = models.BooleanField(default=False)
    last_event = models.PositiveIntegerField(default=0)
    last_step = models.PositiveIntegerField(default=0)
    next_output_index = models.PositiveIntegerField(default=0)
    stored_output_bytes = models.BigIntegerField(default=0)

    sealed_title = models.BinaryField()
    sealed_metadata = models.BinaryField()
    sealed_agent = models.BinaryField()
    sealed_environment = models.BinaryField()
    sealed_repositories = models.BinaryField()
    sealed_protected = models.BinaryField()
    sealed_hidden = models.BinaryField(default=b"")
    sealed_error = models.BinaryField()
    sealed_stop = models.BinaryField()

    title = Sealed[str](str, empty="")
    metadata = Sealed[dict[str, str]](dict[str, str])
    agent = Sealed[AgentConfig](AgentConfig)
    environment = Sealed[EnvironmentConfig](EnvironmentConfig)
    repositories = Sealed[list[str]](list[str], empty=[])
    protected = Sealed[list[str] | None](list[str] | None)  # in its latest sandbox
    hidden = Sealed[list[str]](list[str], empty=[])  # what clone mode left out
    error = Sealed[str | None](str | None)  # why the last turn failed
    stop = Sealed[Stop | None](Stop | None)

    objects = RunManager()
    with_erased = models.Manager["Run"]()

    class Meta:
        indexes = [
            models.Index(fields=["project", "id"]),
            models.Index(fields=["state", "host_id"]),
            models.Index(fields=["host_id", "environment_state"]),
            models.Index(fields=["state_since"], condition=~models.Q(trouble=""), name="troubled_runs"),
            models.Index(
                fields=["used_at"],
                condition=models.Q(expiry_minutes__isnull=False, is_expired=False),
                name="expiring_runs",
            ),
        ]

    @property
    def key_id(self) -> str:
        return self.id

    @property
    def url(self) -> str:
        return f"{settings.PUBLIC_URL}/runs/{self.id}/"

    @property
    def has_sandbox(self) -> bool:
        return self.environment_state != EnvironmentState.NONE

    @property
    def is_self_hosted(self) -> bool:
        """Its files are on its executor's machine, so no worker has, saves or can lose them."""
        return bool(self.link_state)

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE_STATES

    @property
    def size(self) -> ContainerSize:
        return ContainerSize(self.container_size)

    @property
    def is_resumable(self) -> bool:
        return self.has_sandbox and self.persistence == Persistence.RESUMABLE

    @property
    def has_snapshots(self) -> bool:
        return self.is_resumable and not self.is_self_hosted

    @property
    def needs_snapshot(self) -> bool:
        is_ready = self.environment_state == EnvironmentState.READY
        return self.has_snapshots and is_ready and self.changes != self.saved_changes

    @property
    def may_have_unsaved_files(self) -> bool:
        is_behind = self.changes != self.saved_changes or self.had_processes or self.snapshot_failed
        return is_behind and not self.is_self_hosted

    @property
    def can_move_whole(self) -> bool:
        return self.is_resumable and not self.is_pinned and not self.snapshot_failed

    @property
    def expires_at(self) -> datetime | None:
        return (
            self.used_at + timedelta(minutes=self.expiry_minutes) if self.expiry_minutes and not self.is_held else None
        )

    @property
    def has_reached_budget(self) -> bool:
        return self.spend_limit_cents is not None and self.spent_micros >= self.spend_limit_cents * MICROS_IN_A_CENT

    @property
    def shown_state(self) -> RunState:
        """Making an empty workspace takes a worker, but isn't work that anyone asked for."""
        is_unasked = self.is_active and not self.active_turn_id and self.environment_state == EnvironmentState.PENDING
        return RunState.IDLE if is_unasked and self.state != RunState.PAUSED else RunState(self.state)


class RunPart(Identified):
    """A row that is sealed under its run's key, and deleted with the run."""

    run = models.ForeignKey(Run, models.CASCADE)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True

    @property
    def key_id(self) -> str:
        return self.run_id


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
        """Of the application, whose function it is."""
        return self.status == CallStatus.WAITING and self.started_at is not None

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


class Artifact(RunPart):
    """Its content is the blob with the same id."""

    id_prefix = "artifact"

    turn = models.ForeignKey(Turn, models.CASCADE, null=True, related_name="artifacts")
    is_patch = models.BooleanField(default=False)  # the workspace's changes as they were put up for review
    approval_id = models.CharField(max_length=40, blank=True)
    size = models.BigIntegerField()
    version = models.CharField(max_length=64)  # a digest that changes whenever the file is written
    content_version = models.CharField(max_length=64, blank=True)  # one that survives a snapshot's restoring
    # A deleted artifact keeps its row, or the next turn would publish the unchanged file again.
    is_deleted = models.BooleanField(default=False)
    sealed_path = models.BinaryField()

    path = Sealed[str](str)


class CodexHistory(RunPart):
    """What Codex last sent its model in a turn, and got back. A new Codex process goes on from the latest."""

    id_prefix = "history"
    turn = models.OneToOneField(Turn, models.CASCADE, related_name="+")
    step = models.PositiveIntegerField()
    sealed_items = models.BinaryField()

    items = Sealed[list[dict[str, Any]]](list[dict[str, Any]], empty=[])


class Happening(Identified):
    """Something that webhooks tell of. It holds ids only, and the outbox deletes it once it has queued them."""

    id_prefix = "evt"
    project_id = models.CharField(max_length=40)
    type = models.CharField(max_length=60)
    data = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)


class Occasion(models.TextChoices):
    SETUP = "setup", "After setup"
    TURN = "turn", "At the end of a turn"
    WAIT = "wait", "Before a wait"
    REST = "rest", "While no turn ran"
    SUSPENSION = "suspension", "Before suspension"
    FORK = "fork", "From the run that it is a fork of"


class Snapshot(RunPart):
    """A run's files at one moment. Its index is the blob with the same id, and points into packs."""

    id_prefix = "snapshot"

    position = models.PositiveIntegerField()  # the run's latest event when it was taken
    occasion = models.CharField(max_length=20, choices=Occasion)
    pack_ids = ArrayField(models.CharField(max_length=40), default=list)
    file_count = models.PositiveIntegerField(default=0)
    size = models.BigIntegerField(default=0)  # of its files
    added_bytes = models.BigIntegerField(default=0)  # in Postgres, beyond what earlier ones hold
    has_files = models.BooleanField(default=True)  # without any, it only records that none could be saved
    sealed_problem = models.BinaryField()

    problem = Sealed[str](str, empty="")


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


class Submission(models.Model):
    """Input that came with an idempotency key."""

    pk = models.CompositePrimaryKey("run_id", "key_digest")
    run = models.ForeignKey(Run, models.CASCADE, db_index=False)
    key_digest = models.CharField(max_length=64)
    body_digest = models.CharField(max_length=64)
    call_id = models.CharField(max_length=40, blank=True)  # that it made


class Tombstone(models.Model):
    """What remains of a deleted run. It tracks the steps that a transaction can't take."""

    run_id = models.CharField(primary_key=True, max_length=40)
    project_id = models.CharField(max_length=40)
    host_id = models.CharField(max_length=40, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    key_destroyed = models.BooleanField(default=False, db_index=True)
    workspace_removed = models.BooleanField(default=False, db_index=True)


class SavedAgent(KeyOwner):
    id_prefix = "agent"
    project = models.ForeignKey(Project, models.CASCADE, related_name="saved_agents")
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    sealed_fields = models.BinaryField()

    fields = Sealed[dict[str, Any]](dict[str, Any])  # as the Agents API spells them
