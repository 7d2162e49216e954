"""Sandgate's own harness: it asks the model, runs the calls in the reply, and asks again until a reply has none.

Start at `_plan`, which chooses each next activity (see `loop.py`). A plain step makes two commits:

1. After `_ask_model`: the reply, the gate's ruling on its call, and that call marked as running.
2. After `_run_calls`: the call's result, and the start of the next step.
"""

from functools import partial

from django.utils import timezone

from apps.llm import playbook
from apps.llm.choice import model_for
from apps.llm.conversation import Model, ModelError, Reply, Request
from apps.runs.content import ItemContent, Part
from apps.runs.models import ItemKind, ItemStatus
from apps.runs.turns import requeue
from apps.runs.writer import RunWriter
from apps.worker.harnesses import compaction
from apps.worker.harnesses.billing import RequestBill
from apps.worker.harnesses.history import History
from apps.worker.harnesses.loop import Activity, ModelLoop
from apps.worker.harnesses.lost_replies import counting_lost_replies
from apps.worker.harnesses.metering import record_usage
from apps.worker.harnesses.prompt import instructions_for
from apps.worker.harnesses.replies import ReplyRecorder, SilentRecorder
from apps.worker.host.lease import Lease


class AgentLoop(ModelLoop):
    _history: History  # set by `_take_over`

    def __init__(self, lease: Lease) -> None:
        super().__init__(lease)
        self._model: Model = model_for(self._endpoint, self._model_name)
        self._instructions = ""  # for the current step
        self._has_answered = False  # the model's latest reply has no calls
        self._has_compacted = False  # since the model's latest reply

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
        if not self._toolbox.is_loaded:
            return self._load_tools
        if not self._begin_step(writer):
            return None
        self._prepare_request(writer)
        return self._ask_model

    def _run_calls(self) -> Activity | None:
        self._driver.work()
        return self._plan_again()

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
        """Make the step's request and store the reply. If the history is too long, compact it first."""
        history = self._history
        context_tokens = self._budget.context_tokens or compaction.DEFAULT_CONTEXT_TOKENS
        may_compact = self._may_compact()
        if may_compact and history.estimated_tokens > context_tokens * compaction.FULL_SHARE:
            return partial(self._compact, context_tokens)

        agent = self._lease.run.agent.model_copy(update={"model": self._model_name})
        request = Request(agent, self._instructions, self._toolbox.definitions, history.entries, history.turn_start)
        recorder = ReplyRecorder(self._lease)
        estimated_tokens = max(history.estimated_tokens, len(self._instructions) // compaction.PROSE_CHARS_PER_TOKEN)
        bill = RequestBill(self._lease, self._budget.price, recorder, estimated_tokens)
        try:
            with counting_lost_replies(self._lease), bill.charging_if_abandoned():
                reply = self._model.reply(request, recorder)
                return self._store_reply_and_plan(reply, recorder, bill)
        except ModelError as error:
            if error.code == compaction.CONTEXT_EXCEEDED and may_compact:  # the context is smaller than we assumed
                return partial(self._compact, min(context_tokens, history.estimated_tokens))
            raise

    def _store_reply_and_plan(self, reply: Reply, recorder: ReplyRecorder, bill: RequestBill) -> Activity | None:
        history = self._history
        history.calibrate(reply.usage.input_tokens)
        with self._lease.writing() as writer:
            history.latest_step = recorder.store(writer, reply, history.call_ids)
            self._has_compacted = False
            bill.charge_for(writer, reply)
            self._driver = self._new_driver()
            self._judge_calls(writer, history.latest_calls())
            self._has_answered = not self._driver.all
            return self._plan(writer)

    # Compacting the history

    def _may_compact(self) -> bool:
        if self._has_compacted:  # a history that is still too long would be compacted without end
            return False
        return len(self._history.entries) > 1 and self._model_name != playbook.NAME

    def _compact(self, context_tokens: int) -> Activity:
        with counting_lost_replies(self._lease):
            self._replace_history_with_summary(context_tokens)
        self._has_compacted = True
        return self._ask_model

    def _replace_history_with_summary(self, context_tokens: int) -> None:
        entries = self._history.entries
        recorder = SilentRecorder(self._lease)
        summary, usage = compaction.summarize(self._model, self._model_name, entries, context_tokens, recorder)
        kept_messages = compaction.count_messages_to_keep(entries, context_tokens)
        with self._lease.writing() as writer:
            run = writer.run
            content = ItemContent(parts=[Part(text=summary)], kept_messages=kept_messages)
            item = writer.add_item(ItemKind.SUMMARY, content, step=run.last_step + 1)
            item.status = ItemStatus.COMPLETED
            run.last_step += 2  # the summary has a step of its own, and the reply that follows has the next
            run.model_heard_at = timezone.now()
            record_usage(writer, self._budget.price, usage)
        self._history.add([item])
