"""A run whose executor isn't connected holds no worker."""

from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from apps.core.threads import log_and_continue
from apps.lifecycle.end_turn import fail_turn
from apps.runs.models import EnvironmentState, EventKind, LinkState, Run, RunState
from apps.runs.turns import activate, park, requeue, resume_if_waiting
from apps.runs.writer import RunWriter, writing


def await_executor(writer: RunWriter, *, is_away: bool) -> None:
    run = writer.run
    if not is_away:
        requeue(writer)
    elif run.active_turn_id or run.environment_state == EnvironmentState.PREPARING:
        mark_disconnected(writer)
        park(writer, needs_results=True)
        run.awaits_executor = True
    else:
        run.due_at = None
        writer.set_state(RunState.IDLE)


def mark_connected(writer: RunWriter) -> None:
    run = writer.run
    if run.link_state != LinkState.CONNECTED:
        run.link_state = LinkState.CONNECTED
        writer.emit(EventKind.ENVIRONMENT_CONNECTED)
    if run.awaits_executor:
        resume_if_waiting(writer)
    elif run.state == RunState.IDLE and run.environment_state == EnvironmentState.PENDING:
        activate(writer)


def mark_disconnected(writer: RunWriter) -> None:
    if writer.run.link_state == LinkState.CONNECTED:
        writer.run.link_state = LinkState.DISCONNECTED
        writer.emit(EventKind.ENVIRONMENT_DISCONNECTED)


def give_up_on_executors() -> None:
    since = timezone.now() - timedelta(seconds=settings.REMOTE_SECONDS)
    overdue = Run.objects.filter(state=RunState.WAITING, awaits_executor=True, state_since__lt=since)
    for run_id in overdue.values_list("id", flat=True):
        with log_and_continue("giving up on an executor"), writing(run_id) as writer:
            if writer.run.awaits_executor:
                message = f"No executor connected in {settings.REMOTE_SECONDS} seconds. Connect one, and try again."
                fail_turn(writer, code="sandbox_error", message=message)
