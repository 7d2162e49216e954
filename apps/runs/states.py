"""Every move that a run, its turn, its environment, its executor's link and its place may make.

Only this file assigns those states, or raises a run's fence. A move from a state that its row doesn't list is an
error. Nothing here touches the database: callers hold the run's lock, and `RunWriter` stores the result.

The **fence** is a number on the run. A task remembers it when it claims the run, and each of the task's writes checks
it. So a move that raises the fence takes the run away from whichever task has it.

docs/architecture.md draws these tables, and lists what a new state needs.
"""

from dataclasses import dataclass
from enum import Enum, StrEnum

from django.utils import timezone

from apps.runs.models import EnvironmentState, LinkState, PausedProcesses, Run, RunState, Turn, TurnStatus


class IllegalMove(Exception):
    """The code tried a move that the table doesn't list. Check the state first, and refuse the user in words."""


class RunPlace(StrEnum):
    """Where a run's files and processes are. It follows from `Run.host_id`."""

    NOWHERE = "nowhere"
    ON_WORKER = "on_worker"


@dataclass(frozen=True, eq=False)  # or two moves with the same row would be one member of their enum
class Row:
    from_states: tuple[str, ...]
    to_state: str
    raises_fence: bool = False
    # Raising `Run.placement` disowns the run's present folder: one that is marked with another number is never used.
    raises_placement: bool = False


QUEUED = RunState.QUEUED
RUNNING = RunState.RUNNING
WAITING = RunState.WAITING
IDLE = RunState.IDLE
PAUSED = RunState.PAUSED
STOPPING = RunState.STOPPING
STOPPED = RunState.STOPPED
FAILED = RunState.FAILED


class RunMove(Enum):
    # A message, a call or a setup gives an idle run something to do.
    ACTIVATE = Row((IDLE,), QUEUED)
    # A worker's task takes it.
    CLAIM = Row((QUEUED,), RUNNING, raises_fence=True)
    # The task returns, since it needs a reviewer, the application or an executor.
    WAIT = Row((RUNNING,), WAITING)
    # The wait is over, or the task was lost, so a new task is to go on.
    REQUEUE = Row((RUNNING, WAITING), QUEUED, raises_fence=True)
    # The task has seen to the workspace, and there is no turn to run.
    FIND_NO_TURN = Row((RUNNING,), IDLE)
    # Its turn or its setup completed, failed or was cancelled.
    END_WORK = Row((QUEUED, RUNNING, WAITING), IDLE, raises_fence=True)
    # Its setup failed or it expired, so it will never take input again.
    FAIL = Row((QUEUED, RUNNING, WAITING, IDLE, PAUSED, STOPPED), FAILED, raises_fence=True)

    PAUSE = Row((QUEUED, RUNNING, WAITING, IDLE), PAUSED, raises_fence=True)
    RESUME_WORK = Row((PAUSED,), QUEUED, raises_fence=True)
    RESUME_IDLE = Row((PAUSED, STOPPED), IDLE)
    REQUEST_STOP = Row((QUEUED, RUNNING, WAITING, IDLE, PAUSED, FAILED), STOPPING, raises_fence=True)
    # Its worker found no process left, or will never answer.
    CONFIRM_STOP = Row((STOPPING,), STOPPED)
    # An erasure hides the run at once, whatever it was doing.
    ERASE = Row(tuple(RunState), STOPPED, raises_fence=True)


class TurnMove(Enum):
    # A task starts the turn, or is sent to go on with it.
    RUN = Row((TurnStatus.QUEUED, TurnStatus.WAITING, TurnStatus.RUNNING), TurnStatus.RUNNING)
    # A turn that hasn't started yet waits if the run's setup does.
    WAIT = Row((TurnStatus.QUEUED, TurnStatus.RUNNING), TurnStatus.WAITING)
    COMPLETE = Row((TurnStatus.RUNNING,), TurnStatus.COMPLETED)
    FAIL = Row((TurnStatus.QUEUED, TurnStatus.RUNNING, TurnStatus.WAITING), TurnStatus.FAILED)
    CANCEL = Row((TurnStatus.QUEUED, TurnStatus.RUNNING, TurnStatus.WAITING), TurnStatus.CANCELLED)


class EnvironmentMove(Enum):
    """A run without a sandbox has the state NONE, which makes no move."""

    # Its first setup step has reached the gate.
    BEGIN_SETUP = Row((EnvironmentState.PENDING,), EnvironmentState.PREPARING)
    FINISH_SETUP = Row((EnvironmentState.PENDING, EnvironmentState.PREPARING), EnvironmentState.READY)
    FAIL_SETUP = Row((EnvironmentState.PREPARING,), EnvironmentState.FAILED)
    # A stop had cut its setup short, and the run is resumed.
    RESUME_SETUP = Row((EnvironmentState.FAILED,), EnvironmentState.PREPARING)
    # Its files are gone and there is no snapshot, so setup runs again.
    START_OVER = Row(
        (
            EnvironmentState.PREPARING,
            EnvironmentState.READY,
            EnvironmentState.SUSPENDED,
            EnvironmentState.EXPIRED,
            EnvironmentState.FAILED,  # a client program released it during setup, and its turn has yet to end
        ),
        EnvironmentState.PENDING,
    )
    SUSPEND = Row((EnvironmentState.READY,), EnvironmentState.SUSPENDED)
    # A fork starts as a copy of a snapshot, and needs no setup.
    COPY_SNAPSHOT = Row((EnvironmentState.PENDING,), EnvironmentState.SUSPENDED)
    RESTORE = Row((EnvironmentState.SUSPENDED,), EnvironmentState.READY)
    # An idle workspace that is ephemeral, or any workspace of a run that expires.
    DELETE_FILES = Row(
        tuple(state for state in EnvironmentState if state != EnvironmentState.NONE), EnvironmentState.EXPIRED
    )


class LinkMove(Enum):
    """Only a self-hosted run has a link, which is to its executor."""

    CONNECT = Row((LinkState.PENDING, LinkState.DISCONNECTED), LinkState.CONNECTED)
    DISCONNECT = Row((LinkState.CONNECTED,), LinkState.DISCONNECTED)


class PlaceMove(Enum):
    ARRIVE = Row((RunPlace.NOWHERE,), RunPlace.ON_WORKER)
    LEAVE = Row((RunPlace.ON_WORKER,), RunPlace.NOWHERE, raises_placement=True)
    # A run that mounts one of its worker's own folders stays with that worker, and gets a new workspace there.
    LEAVE_FOLDER = Row((RunPlace.ON_WORKER,), RunPlace.ON_WORKER, raises_placement=True)
    # The run has no folder on that worker: it has no sandbox, or has left its folder already.
    FORGET_WORKER = Row((RunPlace.ON_WORKER,), RunPlace.NOWHERE)


def move_run(run: Run, move: RunMove) -> None:
    """Also resets whatever belongs to the state that the run leaves. Most callers use `RunWriter.move`."""
    _require_listed(move, run.state, run.id)
    if run.state == RUNNING:
        run.turn_seconds += (timezone.now() - run.state_since).total_seconds()
    if run.state == PAUSED:
        run.is_frozen = False
        run.paused_processes = PausedProcesses.NONE
        run.pause_cause = ""
    run.state = move.value.to_state
    if move.value.raises_fence:
        run.fence += 1
    run.due_at = None
    run.model_heard_at = None
    run.waits_for = ""
    restart_clocks(run)


def restart_clocks(run: Run) -> None:
    run.state_since = timezone.now()
    run.used_at = run.state_since


def move_turn(turn: Turn, move: TurnMove) -> None:
    _require_listed(move, turn.status, turn.id)
    turn.status = move.value.to_state


def move_environment(run: Run, move: EnvironmentMove) -> None:
    _require_listed(move, run.environment_state, run.id)
    run.environment_state = move.value.to_state


def move_link(run: Run, move: LinkMove) -> None:
    _require_listed(move, run.link_state, run.id)
    run.link_state = move.value.to_state


def move_place(run: Run, move: PlaceMove, host_id: str = "") -> None:
    """`host_id` is for ARRIVE."""
    _require_listed(move, place_of(run), run.id)
    if move.value.raises_placement:
        run.placement += 1
    if move is PlaceMove.ARRIVE:
        run.host_id = host_id
    elif move.value.to_state == RunPlace.NOWHERE:
        run.host_id = ""


def place_of(run: Run) -> RunPlace:
    return RunPlace.ON_WORKER if run.host_id else RunPlace.NOWHERE


def _require_listed(move: Enum, state: str, row_id: str) -> None:
    if state not in move.value.from_states:
        raise IllegalMove(f"{row_id} can't make {type(move).__name__}.{move.name} from '{state}'.")
