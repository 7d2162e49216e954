"""Sandgate's own harness: it asks the model, runs the calls, and asks again."""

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
from apps.worker.harnesses.billing import Bill
from apps.worker.harnesses.compaction import CONTEXT_EXCEEDED
from apps.worker.harnesses.history import History
from apps.worker.harnesses.loop import Activity, ModelLoop
from apps.worker.harnesses.lost_replies import counting_lost_replies
from apps.worker.harnesses.metering import record_usage
from apps.worker.harnesses.prompt import instructions_for
from apps.worker.harnesses.replies import ReplyRecorder, SilentRecorder
from apps.worker.host.lease import Lease


class AgentLoop(ModelLoop):
    """A plain step is two commits: the reply with its call marked running, and the call's result."""

    def __init__(self, lease: Lease) -> None:
        super().__init__(lease)
        self._model: Model = model_for(self._endpoint, self._model_name)
        self._has_compacted = False  # since the last reply

    def _take_over(self, writer: RunWriter) -> None:
        self._history = History(writer.run)
        self._has_answered = self._history.ends_with_answer()
        self._driver.take_over(writer, self._history.latest_calls())

    def _plan(self, writer: RunWriter) -> Activity | None:
        self._advance_calls(writer)
        if self._driver.is_busy:
            return self._run_calls
        if self._has_answered and not writer.run.has_unread_input:
            return self._finish
        if self._driver.unanswered and not self._driver.needs_another_task:
            return self._wait(writer)
        if self._driver.needs_another_task or self._lease.is_wanted_back:
            requeue(writer)
        elif not self._toolbox.is_loaded:
            return self._load_tools
        elif self._begin_step(writer):
            self._open_step(writer)
            return self._ask_model
        return None

    def _open_step(self, writer: RunWriter) -> None:
        run = writer.run
        self._history.close_step(self._driver.all)
        if run.has_unread_input or run.has_unread_note:
            self._mark_read(writer, items := self._take_unread(writer))
            self._history.add(items)
        self._instructions = "\n\n".join([instructions_for(run, writer.boundary), *self._toolbox.outages])

    def _ask_model(self) -> Activity | None:
        run, history, recorder = self._lease.run, self._history, ReplyRecorder(self._lease)
        context = (self._budget.price and self._budget.price.context_tokens) or compaction.DEFAULT_CONTEXT_TOKENS
        may_compact = not self._has_compacted and len(history.entries) > 1 and self._model_name != playbook.NAME
        if may_compact and history.estimated_tokens > context * compaction.FULL_SHARE:
            return partial(self._compact, context)
        agent = run.agent.model_copy(update={"model": self._model_name})
        request = Request(agent, self._instructions, self._toolbox.definitions, history.entries, history.turn_start)
        input_tokens = max(history.estimated_tokens, len(self._instructions) // 4)
        bill = Bill(self._lease, self._budget.price, recorder, input_tokens)
        try:
            with counting_lost_replies(self._lease), bill.also_if_abandoned():
                return self._take(self._model.reply(request, recorder), recorder, bill)
        except ModelError as error:
            if error.code == CONTEXT_EXCEEDED and may_compact:
                return partial(self._compact, min(context, history.estimated_tokens))
            raise

    def _take(self, reply: Reply, recorder: ReplyRecorder, bill: Bill) -> Activity | None:
        history = self._history
        history.calibrate(reply.usage.input_tokens)
        with self._lease.writing() as writer:
            history.latest, self._has_compacted = recorder.store(writer, reply, history.call_ids), False
            bill.settle(writer, reply)
            self._driver = self._new_driver()
            self._judge_calls(writer, history.latest_calls())
            self._has_answered = not self._driver.all
            return self._plan(writer)

    def _compact(self, context_tokens: int) -> Activity:
        with counting_lost_replies(self._lease):
            self._replace_history(context_tokens)
        self._has_compacted = True
        return self._ask_model

    def _replace_history(self, context_tokens: int) -> None:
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

    def _run_calls(self) -> Activity | None:
        self._driver.work()
        return self._plan_again()
