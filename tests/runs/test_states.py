"""The table of states. These tests need no server, and pytest-django refuses them the database."""

import ast
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from apps.runs import states
from apps.runs.models import (
    RESTING_STATES,
    UNSETTLED_STATES,
    EnvironmentState,
    LinkState,
    PausedProcesses,
    Run,
    RunState,
    Turn,
    TurnStatus,
    WaitsFor,
)
from apps.runs.states import EnvironmentMove, IllegalMove, LinkMove, PlaceMove, RunMove, TurnMove

APPS = Path(states.__file__).parents[1]
# For each table: its states, a row in one of them, the function that moves it, and its column
MACHINES = {
    RunMove: (RunState, Run, states.move_run, "state"),
    TurnMove: (TurnStatus, Turn, states.move_turn, "status"),
    EnvironmentMove: (EnvironmentState, Run, states.move_environment, "environment_state"),
    LinkMove: (LinkState, Run, states.move_link, "link_state"),
}
EVERY_MOVE = [move for table in MACHINES for move in table]


@pytest.mark.parametrize("move", EVERY_MOVE, ids=str)
def test_a_move_is_made_from_its_listed_states_and_from_no_other(move):
    all_states, model, make_move, column = MACHINES[type(move)]
    for state in all_states:
        row = model(**{column: state})
        if state in move.value.from_states:
            make_move(row, move)
            assert getattr(row, column) == move.value.to_state
        else:
            with pytest.raises(IllegalMove, match=f"{move.name} from '{state}'"):
                make_move(row, move)
            assert getattr(row, column) == state


@pytest.mark.parametrize(
    ("table", "first"),
    [
        (RunMove, RunState.IDLE),
        (TurnMove, TurnStatus.QUEUED),
        (EnvironmentMove, EnvironmentState.PENDING),
        (LinkMove, LinkState.PENDING),
    ],
)
def test_every_state_can_be_reached(table, first):
    reached = {first}
    for _ in table:
        reached |= {move.value.to_state for move in table if reached & set(move.value.from_states)}
    assert set(MACHINES[table][0]) - reached <= {EnvironmentState.NONE}


def test_every_state_of_a_run_is_either_resting_or_unsettled():
    assert sorted([*RESTING_STATES, *UNSETTLED_STATES]) == sorted(RunState)


def test_a_run_can_be_stopped_from_every_state_in_which_it_is_not_yet():
    assert set(RunState) - set(RunMove.REQUEST_STOP.value.from_states) == {RunState.STOPPING, RunState.STOPPED}


def test_a_stopped_or_failed_run_is_never_queued_without_being_resumed():
    sources = {state for move in RunMove if move.value.to_state == RunState.QUEUED for state in move.value.from_states}
    assert sources.isdisjoint([RunState.STOPPING, RunState.STOPPED, RunState.FAILED])


def test_an_ended_turn_makes_no_move():
    sources = {state for move in TurnMove for state in move.value.from_states}
    assert sources.isdisjoint([TurnStatus.COMPLETED, TurnStatus.FAILED, TurnStatus.CANCELLED])


def test_a_running_run_keeps_its_fence_only_when_its_own_task_lets_go():
    keeping = set()
    for move in RunMove:
        if RunState.RUNNING in move.value.from_states:
            run = Run(state=RunState.RUNNING, fence=7)
            states.move_run(run, move)
            if run.fence == 7:
                keeping.add(move)
    assert keeping == {RunMove.WAIT, RunMove.FIND_NO_TURN}


def test_a_claim_raises_the_fence():
    run = Run(state=RunState.QUEUED, fence=7)
    states.move_run(run, RunMove.CLAIM)
    assert run.fence == 8


def test_a_refused_move_leaves_the_fence_alone():
    run = Run(state=RunState.STOPPED, fence=7)
    with pytest.raises(IllegalMove):
        states.move_run(run, RunMove.CLAIM)
    assert run.fence == 7


@pytest.mark.parametrize(("state", "counted"), [(RunState.RUNNING, 65), (RunState.WAITING, 5)])
def test_only_time_spent_running_counts_towards_a_turn(state, counted):
    run = Run(state=state, turn_seconds=5, state_since=timezone.now() - timedelta(seconds=60))
    states.move_run(run, RunMove.REQUEUE)
    assert counted <= run.turn_seconds < counted + 50


def test_what_a_run_waited_for_ends_with_the_wait():
    run = Run(state=RunState.WAITING, waits_for=WaitsFor.EXECUTOR)
    states.move_run(run, RunMove.PAUSE)
    assert not run.awaits_executor
    assert not run.needs_results


def test_what_was_known_of_a_pause_ends_with_it():
    run = Run(state=RunState.PAUSED, is_frozen=True, paused_processes=PausedProcesses.FROZEN, pause_cause="disk")
    states.move_run(run, RunMove.REQUEST_STOP)
    assert not run.is_frozen
    assert run.paused_processes == PausedProcesses.NONE
    assert run.pause_cause == ""


@pytest.mark.parametrize(
    ("move", "host_id", "placement"),
    [(PlaceMove.LEAVE, "", 2), (PlaceMove.LEAVE_FOLDER, "host_a", 2), (PlaceMove.FORGET_WORKER, "", 1)],
)
def test_leaving_a_worker(move, host_id, placement):
    run = Run(host_id="host_a", placement=1)
    states.move_place(run, move)
    assert run.host_id == host_id
    assert run.placement == placement


def test_a_run_arrives_at_a_worker_only_after_it_has_left_the_last():
    run = Run()
    states.move_place(run, PlaceMove.ARRIVE, "host_a")
    with pytest.raises(IllegalMove):
        states.move_place(run, PlaceMove.ARRIVE, "host_b")
    assert run.host_id == "host_a"


RUN_COLUMNS = {"state", "fence", "environment_state", "link_state", "host_id", "placement"}


def changes_of_state(source):
    """The lines that assign a state of something called `run` or `turn`, or update one in a query."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            owner = ast.unparse(node.value)
            if (owner.endswith("run") and node.attr in RUN_COLUMNS) or (
                owner.endswith("turn") and node.attr == "status"
            ):
                yield node.lineno
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "update":
            query = ast.unparse(node.func.value)
            columns = {keyword.arg for keyword in node.keywords}
            if (query.startswith("Run.") and columns & RUN_COLUMNS) or (
                query.startswith("Turn.") and "status" in columns
            ):
                yield node.lineno


@pytest.mark.parametrize(
    "line",
    [
        "writer.run.fence += 1",
        "run.error, run.state = '', 'idle'",
        "turn.status = 'failed'",
        "Run.objects.filter(id=1).update(host_id='')",
        "Turn.objects.update(status='failed')",
    ],
)
def test_the_search_for_changes_of_state_finds_them(line):
    assert list(changes_of_state(line)) == [1]


def test_only_the_table_changes_a_state():
    files = [path for path in APPS.rglob("*.py") if list(changes_of_state(path.read_text()))]
    assert files == [Path(states.__file__)]
