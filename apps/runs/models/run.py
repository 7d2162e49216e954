"""A run, and what its parts have in common."""

from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from apps.accounts.models import Project, User
from apps.budgets.limits import ContainerSize, Persistence
from apps.budgets.prices import MICROS_IN_A_CENT
from apps.core.ids import Identified
from apps.runs.content import AgentConfig, EnvironmentConfig, Stop
from apps.runs.models.choices import (
    ACTIVE_STATES,
    EnvironmentState,
    Harness,
    LinkState,
    PausedProcesses,
    RunState,
    WaitsFor,
)
from apps.sealing.fields import Sealed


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
    """Change a run only through `apps.runs.writer`, which holds its row lock, and its states only by `states.py`."""

    id_prefix = "run"

    project = models.ForeignKey(Project, models.PROTECT, related_name="runs", db_index=False)
    owner = models.ForeignKey(User, models.PROTECT, related_name="runs", db_index=False)
    state = models.CharField(max_length=20, choices=RunState, default=RunState.IDLE)
    waits_for = models.CharField(max_length=20, choices=WaitsFor, blank=True)  # empty unless it is waiting
    is_tour = models.BooleanField(default=False)
    harness = models.CharField(max_length=20, choices=Harness, default=Harness.SANDGATE)
    is_released = models.BooleanField(default=False)  # the program that drives it is done with this turn
    saved_agent_id = models.CharField(max_length=40, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    active_at = models.DateTimeField(default=timezone.now)  # the time of its latest event
    state_since = models.DateTimeField(default=timezone.now)
    used_at = models.DateTimeField(default=timezone.now)  # expiry and retention count from here
    # When someone who only looked last needed its workspace. That puts off suspension, and nothing else.
    viewed_at = models.DateTimeField(null=True)
    expiry_minutes = models.PositiveIntegerField(null=True)
    is_expired = models.BooleanField(default=False)
    is_held = models.BooleanField(default=False)  # by a legal hold, so nothing of it is deleted
    is_erased = models.BooleanField(default=False)  # it is hidden, and its rows are about to go
    model_recipients = models.JSONField(default=list)  # each endpoint that was sent its content, with its terms then
    model_memory = models.JSONField(default=dict)  # an `apps.llm.memory.ModelMemory`
    context_tokens = models.PositiveIntegerField(null=True)  # the size of its model's context, if that is known
    context_used_tokens = models.BigIntegerField(default=0)  # by the latest request and its reply
    plan_call_id = models.CharField(max_length=40, blank=True)  # the call that has the agent's latest plan
    forked_from = models.CharField(max_length=40, blank=True, db_index=True)

    sandbox_mode = models.CharField(max_length=20)
    approval_policy = models.CharField(max_length=20)
    # The first and the latest version of the policy that judged it
    first_policy_version = models.PositiveIntegerField(null=True)
    policy_version = models.PositiveIntegerField(null=True)
    vault_ids = ArrayField(models.CharField(max_length=40), default=list)
    auto_review = models.BooleanField(default=False)
    has_direct_folder = models.BooleanField(default=False)
    may_load_skills = models.BooleanField(default=False)  # a program drives it, and its setup left no `.agents`
    has_scratch_executor = models.BooleanField(default=False)  # its executor has connected, and lends no `--folder`
    environment_state = models.CharField(max_length=20, choices=EnvironmentState)
    backend = models.CharField(max_length=30, default="bubblewrap")
    backend_options = models.JSONField(default=dict)  # the project's, as they were at its start
    waivers = models.JSONField(default=list)  # that it has relied on: `id`, `control`, `admin` and `reason`
    link_state = models.CharField(max_length=20, choices=LinkState, blank=True)  # only with an executor
    isolation = models.CharField(max_length=200, blank=True)  # what its sandbox really was, once one has run
    limits_by = models.CharField(max_length=20, blank=True)  # what enforced them, once a sandbox has run
    container_size = models.CharField(max_length=20, default=ContainerSize.MEDIUM.value)
    placeholder_epoch = models.PositiveIntegerField(default=0)  # raised to revoke its credentials' placeholders

    host_id = models.CharField(max_length=40, blank=True)
    # Raised whenever it leaves a worker. A folder with another number is not its workspace.
    placement = models.PositiveIntegerField(default=1)
    persistence = models.CharField(max_length=20, default=Persistence.RESUMABLE.value)
    is_pinned = models.BooleanField(default=False)  # it mounts a folder of its worker, so it can't move
    # Whether the agent has used a sandbox and not been told of its end. `RunSandboxes.is_warm` is whether it is alive.
    is_warm = models.BooleanField(default=False)
    is_frozen = models.BooleanField(default=False)  # its worker has confirmed the pause
    paused_processes = models.CharField(max_length=10, choices=PausedProcesses, default=PausedProcesses.NONE)
    pause_cause = models.CharField(max_length=20, blank=True)  # empty if an operator paused it
    halted_at = models.DateTimeField(null=True)  # when Stop everything was used, if that is what stopped it
    changes = models.PositiveIntegerField(default=0)  # how often something may have written to its files
    saved_changes = models.PositiveIntegerField(default=0)  # that number at the latest snapshot
    had_processes = models.BooleanField(default=False)  # at the latest snapshot, so they may have written since
    ever_had_processes = models.BooleanField(default=False)  # at any snapshot
    snapshot_failed = models.BooleanField(default=False)
    reset_count = models.PositiveIntegerField(default=0)
    setup_from = models.PositiveIntegerField(
        default=0
    )  # an event's number; earlier setup made a workspace that is gone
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
    # A task that holds an older number can't write. `states.py` says which moves raise it.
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
    hidden = Sealed[list[str]](list[str], empty=[])  # the paths left out when a server's folder was copied in
    error = Sealed[str | None](str | None)  # why the last turn failed
    stop = Sealed[Stop | None](Stop | None)

    objects = RunManager()
    with_erased = models.Manager["Run"]()

    class Meta:
        indexes = [
            models.Index(fields=["project", "id"]),
            models.Index(fields=["owner", "id"]),
            models.Index(fields=["project", "used_at"]),
            models.Index(fields=["state", "host_id"]),
            models.Index(fields=["environment_state", "host_id"]),
            models.Index(fields=["owner"], condition=models.Q(is_tour=True), name="tours"),
            models.Index(fields=["saved_agent_id"], condition=~models.Q(saved_agent_id=""), name="saved_agents_runs"),
            models.Index(fields=["state_since"], condition=models.Q(state="stopped"), name="stopped_runs"),
            models.Index(fields=["state_since"], condition=~models.Q(trouble=""), name="troubled_runs"),
            models.Index(fields=["halted_at"], condition=models.Q(halted_at__isnull=False), name="halted_runs"),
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
    def can_start_again(self) -> bool:
        """Whether its setup failed, and New run can start another like it. A program's run needs its program."""
        has_failed_setup = self.state == RunState.FAILED and not self.is_expired
        return has_failed_setup and self.harness != Harness.CLIENT and not self.is_self_hosted and not self.is_tour

    @property
    def start_again_advice(self) -> str:
        return (
            f"Use Start again, which keeps its inputs for you to correct: {settings.PUBLIC_URL}/runs/{self.id}/again/"
        )

    @property
    def has_sandbox(self) -> bool:
        return self.environment_state != EnvironmentState.NONE

    @property
    def is_unprepared(self) -> bool:
        return self.environment_state in (EnvironmentState.PENDING, EnvironmentState.PREPARING)

    @property
    def is_self_hosted(self) -> bool:
        """Whether its files are on an executor's machine, so that no worker has them, saves them or can lose them."""
        return bool(self.link_state)

    @property
    def has_own_workspace(self) -> bool:
        """Whether none of its commands, escalated or not, can write to a person's real folder.

        One real folder makes the whole workspace count as real. An escalated command can write to all of it, and would
        run any git hook that the agent had left in the rest.
        """
        if self.is_self_hosted:
            return self.has_scratch_executor
        return not self.has_direct_folder

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE_STATES

    @property
    def needs_results(self) -> bool:
        """Whether it waits for the application, which the Agents API calls `requires_action`."""
        return self.waits_for in (WaitsFor.RESULTS, WaitsFor.EXECUTOR)

    @property
    def awaits_executor(self) -> bool:
        return self.waits_for == WaitsFor.EXECUTOR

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

    def forget_unsaved_changes(self) -> None:
        """Call this when the workspace is made anew, from a snapshot or by setup."""
        self.saved_changes = self.changes
        self.had_processes = False
        self.snapshot_failed = False

    @property
    def can_move_whole(self) -> bool:
        """Whether it can go to another worker without losing files."""
        return self.is_resumable and not self.is_pinned and not self.snapshot_failed

    @property
    def idle_since(self) -> datetime:
        return max(self.used_at, self.viewed_at or self.used_at)

    @property
    def expires_at(self) -> datetime | None:
        if not self.expiry_minutes or self.is_held:
            return None
        return self.used_at + timedelta(minutes=self.expiry_minutes)

    @property
    def has_reached_budget(self) -> bool:
        return self.spend_limit_cents is not None and self.spent_micros >= self.spend_limit_cents * MICROS_IN_A_CENT

    @property
    def shown_state(self) -> RunState:
        """The state that people see. A run with no turn, whose setup hasn't begun, counts as idle."""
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
