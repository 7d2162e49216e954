"""The states and kinds of a run and its parts."""

from django.db import models


# `apps.runs.states` lists the moves between these.
class RunState(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    IDLE = "idle"
    PAUSED = "paused"
    STOPPING = "stopping"
    STOPPED = "stopped"
    FAILED = "failed"


# Groups of states, which most code asks about in place of single states
ACTIVE_STATES = (RunState.QUEUED, RunState.RUNNING, RunState.WAITING, RunState.PAUSED)  # not at rest, nor being stopped
UNSETTLED_STATES = (*ACTIVE_STATES, RunState.STOPPING)  # every state that isn't a resting one
RESTING_STATES = (
    RunState.IDLE,
    RunState.STOPPED,
    RunState.FAILED,
)  # no work is due; it can expire or be erased for age
CLOSED_STATES = (RunState.STOPPING, RunState.STOPPED, RunState.FAILED)  # it takes no input


class WaitsFor(models.TextChoices):
    """What a waiting run waits for."""

    REVIEWER = "reviewer"
    RESULTS = "results"  # of the application's functions
    EXECUTOR = "executor"
    NEXT_CALL = "next_call"  # of the program that drives it


class PausedProcesses(models.TextChoices):
    """What has become of a paused run's processes."""

    NONE = "none"  # it had none to freeze
    FROZEN = "frozen"
    UNKNOWN = "unknown"  # they were frozen, and their worker has stopped answering
    LOST = "lost"  # their sandbox or their worker has ended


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
    """Whether a self-hosted run's executor is connected."""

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


# Why a snapshot was taken
class Occasion(models.TextChoices):
    SETUP = "setup", "After setup"
    TURN = "turn", "At the end of a turn"
    WAIT = "wait", "Before a wait"
    REST = "rest", "While no turn ran"
    SUSPENSION = "suspension", "Before suspension"
    FORK = "fork", "From the run that it is a fork of"


# Pages show these, and the Agents API never returns them.
PAGE_ONLY_KINDS = (ItemKind.SETUP, ItemKind.TURN_END, ItemKind.REQUEST, ItemKind.ASIDE, ItemKind.NOTE, ItemKind.SUMMARY)
OUTPUT_KINDS = (EventKind.OUTPUT, EventKind.LATE_OUTPUT)
OPEN_CALL_STATUSES = (CallStatus.QUEUED, CallStatus.WAITING, CallStatus.RUNNING)
