"""Sandgate's own harness: it asks the model, runs the calls in the reply, and asks again until it has an answer.

Start at `_plan`, which chooses each next activity (see `loop.py`). A plain step makes two commits:

1. After `_ask_model`: the reply, the gate's ruling on its call, and that call marked as running.
2. After `_run_calls`: the call's result, and the start of the next step.
"""

from dataclasses import replace

from django.utils import timezone

from apps.llm.conversation import Request
from apps.llm.server_facts import MIN_CONTEXT_TOKENS
from apps.runs.content import ItemContent, Part
from apps.runs.models import ItemKind, ItemStatus, ToolCall
from apps.runs.turns import requeue
from apps.runs.writer import RunWriter
from apps.worker.calls.running_call import WaitLimits
from apps.worker.harnesses import guidance
from apps.worker.harnesses.history import History
from apps.worker.harnesses.loop import Activity
from apps.worker.harnesses.model_loop import ModelLoop
from apps.worker.harnesses.outcomes import Outcome
from apps.worker.harnesses.prompt import instructions_for
from apps.worker.harnesses.replies import ReplyRecorder
from apps.worker.harnesses.sandbox_tools import FREEFORM_PATCH
from apps.worker.host.lease import Lease


class AgentLoop(ModelLoop):
    least_context_tokens = MIN_CONTEXT_TOKENS
    _history: History  # set by `_take_over`

    def __init__(self, lease: Lease) -> None:
        super().__init__(lease)
        self._instructions = ""  # for the current step
        self._has_answered = False  # the model's latest reply is its final answer

    def _take_over(self, writer: RunWriter) -> None:
        self._history = History(writer.run)
        self._has_answered = self._history.ends_with_answer()
        self._driver.take_over(writer, self._history.latest_calls())

    def _plan(self, writer: RunWriter) -> Activity | None:
        # First see the calls of the latest reply to their end.
        self._advance_calls(writer)
        if self._driver.is_busy:
            return self._run_calls
        if self._has_answered and not writer.run.has_unread_input:
            return self._finish
        if self._driver.unanswered and not self._driver.needs_another_task:
            return self._wait(writer)
        if self._driver.needs_another_task or self._lease.is_wanted_back:
            requeue(writer)
            return None

        # Every call has its answer, so the model is asked again.
        if self._model.has_other_endpoint_now():
            requeue(writer)
            return None
        if not self._toolbox.is_loaded:
            return self._load_tools
        if not self._model.is_prepared:
            return self._prepare_turn
        if not self._begin_step(writer):
            return None
        self._prepare_request(writer)
        return self._ask_model

    def _run_calls(self) -> Activity | None:
        self._driver.work()
        return self._plan_again()

    def _wait_limits(self, call: ToolCall) -> WaitLimits:
        """A byte for each token of the context is about a quarter of it, which is all that one result may take."""
        limits = super()._wait_limits(call)
        if context_tokens := self._model.context.known_tokens:
            return replace(limits, output_bytes=min(limits.output_bytes, context_tokens))
        return limits

    def _add_guidance(self, writer: RunWriter, found: guidance.Found) -> None:
        guidance.add_item(writer, found)
        writer.run.has_unread_note = True

    # Asking the model

    def _prepare_request(self, writer: RunWriter) -> None:
        """Add the calls' results and any new messages to the history, and write this step's instructions."""
        run = writer.run
        self._history.close_step(self._driver.all)
        if run.has_unread_input or run.has_unread_note:
            unread = self._take_unread(writer)
            self._mark_read(writer, unread)
            self._history.add(unread)
        self._instructions = "\n\n".join([instructions_for(run, writer.boundary), *self._toolbox.outages])

    def _ask_model(self) -> Activity | None:
        run = self._lease.run
        request = Request(
            agent=run.agent.model_copy(update={"model": self._model.name}),
            instructions=self._instructions,
            tools=self._toolbox.definitions,
            history=list(self._history.entries),
            turn_start=self._history.turn_start,
            freeform_tools=[FREEFORM_PATCH] if run.has_sandbox and self._model.takes_freeform else [],
        )
        return self._ask(request)

    def _store_reply(self, writer: RunWriter, recorder: ReplyRecorder, outcome: Outcome) -> None:
        self._history.latest_step = recorder.store(writer, outcome, self._history.call_ids)

    def _after_reply(self, writer: RunWriter, outcome: Outcome) -> Activity | None:
        self._driver = self._new_driver()
        self._judge_calls(writer, self._history.latest_calls())
        self._has_answered = outcome.is_answer
        return self._plan(writer)

    # Compacting the history

    def _compact(self, request: Request) -> Activity | None:
        kept_messages = self._count_messages_to_keep(request)

        def store(writer: RunWriter, summary: str) -> Activity:
            run = writer.run
            content = ItemContent(parts=[Part(text=summary)], kept_messages=kept_messages)
            item = writer.add_item(ItemKind.SUMMARY, content, step=run.last_step + 1)
            item.status = ItemStatus.COMPLETED
            run.last_step += 2  # the summary has a step of its own, and the reply that follows has the next
            run.model_heard_at = timezone.now()
            self._history.add([item])
            return self._ask_model

        return self._summarize(request, store)
