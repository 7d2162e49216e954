"""The sweep's duties for runs: those whose task or worker was lost, and those whose time is up."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from django.conf import settings
from django.db.models import DurationField, Exists, ExpressionWrapper, F, OuterRef, Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from apps.approvals.decisions import expire_overdue
from apps.approvals.models import Approval, ApprovalStatus
from apps.audit.log import SYSTEM
from apps.budgets.limits import Limits
from apps.core.text import format_duration
from apps.core.threads import log_and_continue
from apps.lifecycle.client_inputs import release_if_deserted
from apps.lifecycle.end_turn import fail_turn
from apps.lifecycle.expiry import expire
from apps.lifecycle.models import answering_hosts, serving_hosts
from apps.lifecycle.pause import frozen_on_silent_hosts, record_silent_host
from apps.lifecycle.placement import find_host_for_files, host_of, leave_host, may_leave
from apps.lifecycle.stop import finish_stop_unchecked, may_run_elsewhere, record_checks
from apps.runs.models import RESTING_STATES, EnvironmentState, Harness, Run, RunState, WaitsFor
from apps.runs.turns import SHARED_QUEUE, requeue, wake
from apps.runs.writer import RunWriter, writing


def expire_approvals() -> None:
    overdue = Approval.objects.filter(status=ApprovalStatus.PENDING, expires_at__lte=timezone.now())
    _change_each(Run.objects.filter(id__in=overdue.values("run_id")), expire_overdue)


def wake_stalled_runs() -> None:
    """Send a task again for each run whose task was lost, or whose lease ran out."""

    def revive(writer: RunWriter) -> None:
        run = writer.run
        if run.state == RunState.RUNNING:
            writer.audit("turn.requeued", actor=SYSTEM, subject_id=run.active_turn_id, cause="its lease ran out")
            requeue(writer)
        else:
            wake(writer)

    _change_each(Run.objects.filter(state__in=[RunState.QUEUED, RunState.RUNNING], due_at__lte=timezone.now()), revive)


def move_runs_off_absent_workers() -> None:
    """Offer their runs to the other workers. One that waits and would lose files stays, in case its own returns."""

    def offer(writer: RunWriter) -> None:
        run = writer.run
        if may_leave(run, host_of(run)) and (run.state == RunState.QUEUED or not run.may_have_unsaved_files):
            if run.state == RunState.WAITING:
                requeue(writer)
            wake(writer, SHARED_QUEUE)

    if serving_hosts().exists():
        is_saved = Q(state=RunState.WAITING, changes=F("saved_changes"), had_processes=False)
        _change_each(_on_absent_hosts().filter(Q(state=RunState.QUEUED) | is_saved, is_pinned=False), offer)


def settle_stops_on_absent_workers() -> None:
    """Finish the stops that no worker will confirm. A worker that exited cleanly has checked that it left nothing."""

    def settle(writer: RunWriter) -> None:
        if may_run_elsewhere(writer.run):
            return  # its executor gets another host when it next connects
        if (host := host_of(writer.run)) is None:
            finish_stop_unchecked(writer, SYSTEM)
        elif host.has_exited:
            record_checks(writer, processes_are_gone=True, connections_are_closed=True)

    _change_each(_on_absent_hosts().filter(state=RunState.STOPPING), settle)


def record_pauses_on_silent_workers() -> None:
    _change_each(frozen_on_silent_hosts(), record_silent_host)


def end_overlong_turns() -> None:
    running = Run.objects.filter(state=RunState.RUNNING).exclude(active_turn_id="")
    for project_id, limits in Limits.of_all().items():
        if seconds := limits.turn_seconds:
            _change_each(running.filter(project_id=project_id), partial(_end_if_over, seconds))


def release_deserted_runs() -> None:
    """End the turns of client programs that have gone quiet, since one that crashed never says that it is done."""
    asking = Approval.objects.filter(run=OuterRef("pk"), status=ApprovalStatus.PENDING)
    waiting = Run.objects.filter(~Exists(asking), harness=Harness.CLIENT, state=RunState.WAITING)
    for project_id in set(waiting.values_list("project_id", flat=True)):
        since = timezone.now() - timedelta(seconds=Limits.of(project_id).idle_seconds)
        deserted = waiting.filter(project_id=project_id, used_at__lte=since, active_at__lte=since)
        _change_each(deserted, release_if_deserted)


def expire_unused_runs() -> None:
    """A worker that holds a run's files expires that run itself, once it has stored the outputs."""

    def expire_or_pass_on(writer: RunWriter) -> None:
        run = writer.run
        if not run.host_id or run.environment_state not in (EnvironmentState.READY, EnvironmentState.FAILED):
            if run.has_sandbox and run.host_id:
                leave_host(writer)
            expire(writer)
        elif serving_hosts().exists():
            if host_of(run) is None and run.may_have_unsaved_files:
                leave_host(writer)
                expire(writer)
            else:
                find_host_for_files(writer)

    _change_each(_unused_runs(), expire_or_pass_on)


def give_up_on_executors() -> None:
    since = timezone.now() - timedelta(seconds=settings.REMOTE_SECONDS)
    overdue = Run.objects.filter(state=RunState.WAITING, waits_for=WaitsFor.EXECUTOR, state_since__lt=since)
    message = f"No executor connected in {settings.REMOTE_SECONDS} seconds. Connect one, and try again."
    _change_each(overdue, partial(fail_turn, code="sandbox_error", message=message))


def _unused_runs() -> QuerySet[Run]:
    lifetime = ExpressionWrapper(F("expiry_minutes") * timedelta(minutes=1), DurationField())
    asking = Approval.objects.filter(run=OuterRef("pk"), status=ApprovalStatus.PENDING)
    expiring = Run.objects.filter(
        ~Exists(asking), expiry_minutes__isnull=False, is_expired=False, is_held=False, state__in=RESTING_STATES
    )
    return expiring.filter(used_at__lte=Now() - lifetime)


def _end_if_over(seconds: int, writer: RunWriter) -> None:
    run = writer.run
    if run.turn_seconds + (timezone.now() - run.state_since).total_seconds() > seconds:
        message = f"The turn has reached the project's time limit of {format_duration(seconds)}."
        fail_turn(writer, code="usage_limit_exceeded", message=message, background_too=True)


def _on_absent_hosts() -> QuerySet[Run]:
    needs_its_host = ~Q(environment_state=EnvironmentState.NONE) | Q(state=RunState.STOPPING)
    placed = Run.objects.filter(needs_its_host).exclude(host_id="")
    return placed.exclude(host_id__in=answering_hosts().values("id"))


def _change_each(runs: QuerySet[Run], change: Callable[[RunWriter], None]) -> None:
    """Change each run that still matches once it is locked. A run that is locked now waits for the next sweep."""
    for run_id in runs.values_list("id", flat=True):
        with log_and_continue("sweeping a run"), writing(run_id, skip_locked=True) as writer:
            if runs.filter(id=run_id).exists():
                change(writer)
