"""A run whose executor isn't connected waits for it, without a task."""

from apps.runs.models import EnvironmentState, EventKind, LinkState, RunState, WaitsFor
from apps.runs.states import LinkMove, RunMove, move_link
from apps.runs.turns import activate, requeue, resume_if_waiting, wait
from apps.runs.writer import RunWriter


def await_executor(writer: RunWriter, *, is_away: bool) -> None:
    """End the task of a run that found its executor away. `is_away` is whether it still is."""
    run = writer.run
    if not is_away:
        requeue(writer)
    elif run.active_turn_id or run.environment_state == EnvironmentState.PREPARING:
        mark_disconnected(writer)
        wait(writer, WaitsFor.EXECUTOR)
    else:
        writer.move(RunMove.FIND_NO_TURN)


def mark_connected(writer: RunWriter) -> None:
    run = writer.run
    if run.link_state != LinkState.CONNECTED:
        move_link(run, LinkMove.CONNECT)
        writer.emit(EventKind.ENVIRONMENT_CONNECTED)
    if run.awaits_executor:
        resume_if_waiting(writer)
    elif run.state == RunState.IDLE and run.environment_state == EnvironmentState.PENDING:
        activate(writer)


def mark_disconnected(writer: RunWriter) -> None:
    if writer.run.link_state == LinkState.CONNECTED:
        move_link(writer.run, LinkMove.DISCONNECT)
        writer.emit(EventKind.ENVIRONMENT_DISCONNECTED)
