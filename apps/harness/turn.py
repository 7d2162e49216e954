"""The agent loop. A task claims a turn, drives it until it ends or must wait, and returns."""

import logging
from collections.abc import Callable

from django.db import InterfaceError, OperationalError

from apps.audit.log import AuditFailed
from apps.core.errors import NotFound
from apps.execution.artifacts import publish_artifacts
from apps.execution.endings import abandon_drafts, complete_turn, fail_setup, fail_turn
from apps.execution.host import LocalHost
from apps.execution.lease import Lease, LeaseLost
from apps.execution.running import SandboxError
from apps.execution.setup import SetupFailed, prepare_environment
from apps.harness.history import History
from apps.harness.prompt import instructions_for
from apps.harness.replies import ReplyRecorder
from apps.harness.step_calls import StepCalls
from apps.harness.tools import tools_for
from apps.llm.choice import model_for
from apps.llm.conversation import Model, ModelError, Request
from apps.runs.models import EventKind, Item, ItemKind, RunState
from apps.runs.selectors import is_function_call
from apps.runs.turns import mark_started, park, wake
from apps.runs.writer import RunWriter, writing

logger = logging.getLogger(__name__)
# What to do next, outside a transaction. It returns the one after, or None to give the worker back.
Move = Callable[[], "Move | None"]


def drive(host: LocalHost, run_id: str) -> None:
    lease = None
    try:
        with writing(run_id) as writer:
            lease = _claim(host, writer)
        if lease:
            if lease.run.has_direct_folder:
                host.end_resting_runs()  # a run whose turn was just cancelled may still be in them
            _drive_or_fail(lease)
    except (NotFound, LeaseLost):
        pass
    finally:
        if lease:
            host.return_lease(lease)


def _claim(host: LocalHost, writer: RunWriter) -> Lease | None:
    run = writer.run
    if run.state != RunState.QUEUED or host.is_closing:  # a wake can come twice
        return None
    if run.has_sandbox and run.host_id not in ("", host.id):
        wake(writer)
        return None
    if run.active_turn_id and not mark_started(writer):
        abandon_drafts(writer)
    writer.set_state(RunState.RUNNING)
    return host.grant_lease(writer)


def _drive_or_fail(lease: Lease) -> None:
    try:
        if prepare_environment(lease):
            AgentLoop(lease).run()
        return
    except LeaseLost:
        raise
    except ModelError as error:
        code, message = error.code, error.message
    except SetupFailed as error:
        with lease.writing() as writer:
            fail_setup(writer, str(error))
        return
    except SandboxError as error:
        code, message = "sandbox_error", f"There is no working sandbox, so nothing ran: {error}."
    except (OperationalError, InterfaceError):
        raise  # Postgres is away. The lease will run out, and the sweep will requeue the turn.
    except Exception as error:
        cause = f"Sandgate failed with {type(error).__name__}"
        if isinstance(error, AuditFailed):
            cause = "The audit log could not be written, so the turn went no further"
        code, message = "internal_error", f"{cause}. See the worker's log."
        with lease.writing():  # a deleted run explains any error
            logger.exception("A turn of %s failed", lease.run.id)
    with lease.writing() as writer:
        fail_turn(writer, code=code, message=message)


class AgentLoop:
    """A plain step is two commits: the reply with its call marked running, and the call's result."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._model_name = lease.run.agent.model  # a change applies from the next turn or wait
        self._model: Model = model_for(lease.run.project_id, self._model_name)

    def run(self) -> None:
        with self._lease.writing() as writer:
            self._history = History(writer.run)
            self._has_answered = self._history.ends_with_answer()
            self._calls = StepCalls(self._lease, self._history.latest_calls())
            self._calls.recover(writer)
            move = self._plan(writer)
        while move:
            move = move()

    def _plan(self, writer: RunWriter) -> Move | None:
        self._calls.advance(writer)
        if self._calls.is_busy:
            return self._run_calls
        if self._calls.unanswered:
            park(writer, needs_results=any(map(is_function_call, self._calls.unanswered)))
            return None
        if self._has_answered and not writer.run.has_unread_input:
            return self._finish
        self._request = self._next_request(writer)
        return self._ask_model

    def _next_request(self, writer: RunWriter) -> Request:
        run, history = writer.run, self._history
        history.close_step(self._calls.all)
        run.last_step += 1
        if run.has_unread_input:
            run.has_unread_input = False
            unread = list(Item.objects.filter(run=run, kind=ItemKind.USER, step=None).order_by("position"))
            for item in unread:
                item.step = run.last_step
                writer.save(item)
                writer.emit(EventKind.ITEM_ADDED, item)
            history.add(unread)
        agent = run.agent.model_copy(update={"model": self._model_name})
        instructions = instructions_for(run, writer.boundary)
        return Request(agent, instructions, tools_for(run), history.entries, history.turn_start)

    def _ask_model(self) -> Move | None:
        recorder = ReplyRecorder(self._lease)
        reply = self._model.reply(self._request, recorder)
        with self._lease.writing() as writer:
            self._history.latest = recorder.store(writer, reply, self._history.call_ids)
            self._calls = StepCalls(self._lease, self._history.latest_calls())
            self._calls.judge(writer)
            self._has_answered = not self._calls.all
            return self._plan(writer)

    def _run_calls(self) -> Move | None:
        self._calls.work()
        with self._lease.writing() as writer:
            return self._plan(writer)

    def _finish(self) -> Move | None:
        run, sandboxes = self._lease.run, self._lease.sandboxes
        if run.has_direct_folder:  # the folder is free, and as its owner had it, by the time the turn ends
            sandboxes.end_all()
            sandboxes.backend.kill_all(run.id)
        if run.has_sandbox:
            publish_artifacts(self._lease)
        with self._lease.writing() as writer:
            if writer.run.has_unread_input:
                return self._plan(writer)
            complete_turn(writer)
            return None
