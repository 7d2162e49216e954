"""The agent loop. A task claims a turn, drives it until it ends or must wait, and returns."""

import logging
from collections.abc import Callable
from functools import partial

from django.utils import timezone

from apps.audit.log import AuditFailed
from apps.core.errors import NotFound
from apps.execution.artifacts import publish_artifacts
from apps.execution.duties import OUTAGES
from apps.execution.endings import complete_turn, fail_setup, fail_turn
from apps.execution.host import LocalHost
from apps.execution.lease import Lease, LeaseLost
from apps.execution.metering import record_usage
from apps.execution.placement import PROCESSES_LOST, tell_of_reset
from apps.execution.running import SandboxError
from apps.execution.setup import SetupFailed, prepare_environment
from apps.execution.snapshots.saving import take_snapshot
from apps.harness import compaction
from apps.harness.billing import Bill
from apps.harness.budget import Budget
from apps.harness.claiming import claim, wake_next
from apps.harness.compaction import CONTEXT_EXCEEDED
from apps.harness.history import History
from apps.harness.prompt import instructions_for
from apps.harness.replies import ReplyRecorder, SilentRecorder
from apps.harness.step_calls import StepCalls
from apps.harness.tools import tools_for
from apps.llm import playbook
from apps.llm.choice import model_for
from apps.llm.conversation import Model, ModelError, Reply, Request
from apps.llm.residency import clear_for_sending, endpoint_of
from apps.runs.content import ItemContent, Part
from apps.runs.models import EventKind, Item, ItemKind, ItemStatus, Occasion
from apps.runs.selectors import is_function_call
from apps.runs.turns import park, requeue
from apps.runs.writer import RunWriter, writing

logger = logging.getLogger(__name__)
# What to do next, outside a transaction. It returns the one after, or None to give the worker back.
Move = Callable[[], "Move | None"]


def drive(host: LocalHost, run_id: str) -> None:
    lease = None
    try:
        with writing(run_id) as writer:
            lease = claim(host, writer)
        if lease:
            if lease.run.has_direct_folder:
                host.end_resting_runs()  # a run whose turn was just cancelled may still be in them
            _drive_or_fail(lease)
    except (NotFound, LeaseLost):
        pass
    finally:
        if lease:
            host.return_lease(lease)
    if lease:
        wake_next(lease.run.project_id)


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
    except OUTAGES:
        raise  # the host requeues the turn once Postgres and the keys are back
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
        self._endpoint = endpoint_of(lease.run.project_id, self._model_name)
        self._model: Model = model_for(self._endpoint, self._model_name)
        self._budget = Budget(lease.run, self._model_name)
        self._has_compacted = False  # since the last reply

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
        run = writer.run
        if run.is_warm and not self._lease.sandboxes.is_warm:
            tell_of_reset(writer, PROCESSES_LOST)
        self._calls.advance(writer)
        if self._calls.is_busy:
            return self._run_calls
        must_wait = bool(self._calls.unanswered) and not self._calls.is_cut_short
        if self._has_answered and not run.has_unread_input:
            return self._finish
        if must_wait and run.needs_snapshot:
            return self._save_and_plan
        if must_wait:
            park(writer, needs_results=any(map(is_function_call, self._calls.unanswered)))
        elif self._calls.is_cut_short or self._lease.is_wanted_back:
            requeue(writer)
        elif refusal := self._budget.refusal(run):
            fail_turn(writer, code=refusal[0], message=refusal[1])
        elif why_not := clear_for_sending(run, self._endpoint):
            fail_turn(writer, code="invalid_request", message=why_not)
        else:
            self._open_step(writer)
            return self._ask_model
        return None

    def _open_step(self, writer: RunWriter) -> None:
        run, history = writer.run, self._history
        history.close_step(self._calls.all)
        run.last_step, run.turn_steps, run.model_heard_at = run.last_step + 1, run.turn_steps + 1, timezone.now()
        if run.has_unread_input or run.has_unread_note:
            run.has_unread_input = run.has_unread_note = False
            writer.flush()
            unread = Item.objects.filter(run=run, kind__in=[ItemKind.USER, ItemKind.NOTE], step=None)
            for item in (items := list(unread.order_by("position"))):
                item.step = run.last_step
                writer.save(item)
                writer.emit(EventKind.ITEM_ADDED, item)
            history.add(items)
        self._instructions = instructions_for(run, writer.boundary)

    def _ask_model(self) -> Move | None:
        run, history, recorder = self._lease.run, self._history, ReplyRecorder(self._lease)
        context = (self._budget.price and self._budget.price.context_tokens) or compaction.DEFAULT_CONTEXT_TOKENS
        may_compact = not self._has_compacted and len(history.entries) > 1 and self._model_name != playbook.NAME
        if may_compact and history.estimated_tokens > context * compaction.FULL_SHARE:
            return partial(self._compact, context)
        agent = run.agent.model_copy(update={"model": self._model_name})
        request = Request(agent, self._instructions, tools_for(run), history.entries, history.turn_start)
        input_tokens = max(history.estimated_tokens, len(self._instructions) // 4)
        bill = Bill(self._lease, self._budget.price, recorder, input_tokens)
        try:
            with bill.also_if_abandoned():
                return self._take(self._model.reply(request, recorder), recorder, bill)
        except ModelError as error:
            if error.code == CONTEXT_EXCEEDED and may_compact:
                return partial(self._compact, min(context, history.estimated_tokens))
            raise

    def _take(self, reply: Reply, recorder: ReplyRecorder, bill: Bill) -> Move | None:
        history = self._history
        history.calibrate(reply.usage.input_tokens)
        with self._lease.writing() as writer:
            history.latest, self._has_compacted = recorder.store(writer, reply, history.call_ids), False
            bill.settle(writer, reply)
            self._calls = StepCalls(self._lease, history.latest_calls())
            self._calls.judge(writer)
            self._has_answered = not self._calls.all
            return self._plan(writer)

    def _compact(self, context_tokens: int) -> Move:
        summary, usage = compaction.summarize(
            self._model, self._model_name, self._history.entries, context_tokens, SilentRecorder(self._lease)
        )
        kept = compaction.messages_to_keep(self._history.entries, context_tokens)
        with self._lease.writing() as writer:
            run, content = writer.run, ItemContent(parts=[Part(text=summary)], kept_messages=kept)
            item = writer.add_item(ItemKind.SUMMARY, content, step=run.last_step + 1)
            item.status, run.last_step, run.model_heard_at = ItemStatus.COMPLETED, run.last_step + 2, timezone.now()
            record_usage(writer, self._budget.price, usage)
        self._history.add([item])
        self._has_compacted = True
        return self._ask_model

    def _run_calls(self) -> Move | None:
        self._calls.work()
        with self._lease.writing() as writer:
            return self._plan(writer)

    def _save_and_plan(self) -> Move | None:
        take_snapshot(self._lease, Occasion.WAIT)
        with self._lease.writing() as writer:
            return self._plan(writer)

    def _finish(self) -> Move | None:
        run, sandboxes = self._lease.run, self._lease.sandboxes
        if run.has_direct_folder:  # the folder is free, and as its owner had it, by the time the turn ends
            sandboxes.end_all()
            sandboxes.backend.kill_all(run.id)
        if run.needs_snapshot or (run.is_resumable and run.had_processes):
            take_snapshot(self._lease, Occasion.TURN)
        if run.has_sandbox:
            publish_artifacts(self._lease)
        with self._lease.writing() as writer:
            if writer.run.has_unread_input:
                return self._plan(writer)
            complete_turn(writer)
            return None
