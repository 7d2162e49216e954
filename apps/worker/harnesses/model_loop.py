"""What the two harnesses whose model requests Sandgate makes have in common: a step, from its request to its end."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

from django.utils import timezone

from apps.lifecycle.end_turn import fail_turn
from apps.llm.adapting import unanswered
from apps.llm.conversation import Reply, Request, UserMessage
from apps.llm.errors import CONTEXT_EXCEEDED, ModelError, Remedy
from apps.llm.residency import check_and_note_recipient
from apps.runs.models import EventKind, Item, ItemKind
from apps.runs.writer import RunWriter
from apps.worker.harnesses import compaction, guidance
from apps.worker.harnesses.billing import RequestBill
from apps.worker.harnesses.budget import Budget
from apps.worker.harnesses.loop import Activity, Loop
from apps.worker.harnesses.lost_replies import counting_lost_replies
from apps.worker.harnesses.outcomes import Outcome, outcome_of
from apps.worker.harnesses.replies import ReplyRecorder, SilentRecorder
from apps.worker.harnesses.run_model import RunModel
from apps.worker.host.lease import Lease

MAX_COMPACTIONS = 3  # for one step. Each aims at half the size of the one before.
TOO_LONG = "A message is too long for the model's context, so it is left out. Send a shorter one, or give it as a file."


class ModelLoop(Loop):
    """A **step** is one request to the model, with the calls in its reply."""

    least_context_tokens: int

    def __init__(self, lease: Lease) -> None:
        super().__init__(lease)
        self._budget = Budget(lease.run, lease.run.agent.model)
        self._model = RunModel(lease, self._budget)
        self._compactions = 0  # since the model's latest reply
        self._new_message_keys: set[str] = set()  # those that it hadn't read at the first of them

    @abstractmethod
    def _store_reply(self, writer: RunWriter, recorder: ReplyRecorder, outcome: Outcome) -> None: ...

    @abstractmethod
    def _after_reply(self, writer: RunWriter, outcome: Outcome) -> Activity | None: ...

    @abstractmethod
    def _compact(self, request: Request) -> Activity | None:
        """Make the history shorter, and return the activity that goes on with the step."""

    @abstractmethod
    def _add_guidance(self, writer: RunWriter, found: guidance.Found) -> None: ...

    def _before_failing(self, writer: RunWriter, request: Request, error: ModelError) -> None:
        """A harness that keeps a conversation of its own makes it fit for the next turn."""

    # Before a turn's first step

    def _prepare_turn(self) -> Activity | None:
        run = self._lease.run
        self._model.prepare(self.least_context_tokens if run.has_sandbox else 0)
        found = guidance.find_changed(self._lease, self._model.context.tokens) if run.has_sandbox else None
        with self._lease.writing() as writer:
            self._model.remember(writer)
            if found:
                self._add_guidance(writer, found)
            return self._plan(writer)

    def _load_tools(self) -> Activity | None:
        self._toolbox.load()
        return self._plan_again()

    # A step

    def _begin_step(self, writer: RunWriter) -> bool:
        """Count a new step. If the run may make no further request, fail its turn and return False."""
        run = writer.run
        if refusal := self._budget.refusal(run):
            code, message = refusal
            fail_turn(writer, code=code, message=message)
            return False
        if why_not := check_and_note_recipient(run, self._model.endpoint):
            fail_turn(writer, code="invalid_request", message=why_not)
            return False
        run.last_step += 1
        run.turn_steps += 1
        run.model_heard_at = timezone.now()
        return True

    def _ask(self, request: Request) -> Activity | None:
        """Make the step's request and store the reply. If the history is too long, compact it first."""
        if not self._compactions and self._may_compact(request) and self._model.context.is_nearly_filled_by(request):
            return partial(self._count_and_compact, request)
        recorder = ReplyRecorder(self._lease)
        bill = RequestBill(self._lease, self._budget.price, recorder, self._model.context.estimate(request))
        try:
            with counting_lost_replies(self._lease), bill.charging_if_abandoned():
                reply = self._model.reply(request, recorder)
                outcome = outcome_of(reply, request)
                with self._lease.writing() as writer:
                    bill.charge_for(writer, reply)
                    self._model.remember_reply(writer, request, reply)
                    self._store_reply(writer, recorder, outcome)
                    if outcome.error:
                        return self._after_error(writer, request, outcome.error)
                    if outcome.note:
                        writer.add_note(outcome.note)
                    self._compactions = 0
                    return self._after_reply(writer, outcome)
        except ModelError as error:
            with self._lease.writing() as writer:
                return self._after_error(writer, request, error)

    def _after_error(
        self, writer: RunWriter, request: Request, error: ModelError, *, in_summary: bool = False
    ) -> Activity | None:
        """Compact, or fail the turn in the same commit that stores what must not be sent again."""
        self._model.remember_error(writer, request, error, in_summary=in_summary)
        if error.remedy is Remedy.COMPACT and self._may_compact(request):
            return partial(self._count_and_compact, request)
        if error.code == CONTEXT_EXCEEDED and not self._compactions:  # there is only a first message
            self._fail_over_length(writer, request, compaction.user_messages(request.history), error.message)
            return None
        self._fail(writer, request, error)
        return None

    def _fail(self, writer: RunWriter, request: Request, error: ModelError) -> None:
        self._before_failing(writer, request, error)
        fail_turn(writer, code=error.code, message=error.message)

    def _fail_over_length(self, writer: RunWriter, request: Request, messages: list[UserMessage], cause: str) -> None:
        self._model.leave_out_as_too_long(message.key for message in messages)
        self._model.remember(writer)
        self._fail(writer, request, ModelError(CONTEXT_EXCEEDED, f"{TOO_LONG} {cause}".strip(), Remedy.COMPACT))

    # Compacting

    def _may_compact(self, request: Request) -> bool:
        if self._model.is_playbook or self._compactions >= MAX_COMPACTIONS:
            return False
        return bool(self._compactions) or compaction.can_shrink(request.history)

    def _count_and_compact(self, request: Request) -> Activity | None:
        """A message that the model hasn't read is never summarized, since the turn would then do half a task."""
        if not self._compactions:
            self._new_message_keys = {entry.key for entry in unanswered(request.history)}
        self._compactions += 1
        messages = compaction.user_messages(request.history)
        dropped = messages[: len(messages) - self._count_messages_to_keep(request)]
        if too_long := [message for message in dropped if message.key in self._new_message_keys][-1:]:
            with self._lease.writing() as writer:
                self._fail_over_length(writer, request, too_long, cause="")
            return None
        return self._compact(request)

    def _count_messages_to_keep(self, request: Request) -> int:
        entries = self._model.context.as_sent(request.history)
        is_last_try = self._compactions == MAX_COMPACTIONS
        return compaction.count_messages_to_keep(entries, self._target_tokens(request), must_fit=is_last_try)

    def _target_tokens(self, request: Request) -> int:
        """Return the context that a compaction is to fit. An overflow can show that it is smaller than we thought."""
        size = min(self._model.context.tokens, max(self._model.context.estimate(request), self.least_context_tokens))
        return size >> max(0, self._compactions - 1)

    def _summarize(self, request: Request, store: Callable[[RunWriter, str], Activity]) -> Activity | None:
        """Ask for a summary of the request's history, and have `store` put it in that history's place."""
        entries = self._model.context.as_sent(request.history)
        try:
            with counting_lost_replies(self._lease):
                target = self._target_tokens(request)
                summary = compaction.summarize(self._ask_unseen, self._model.name, entries, target)
                with self._lease.writing() as writer:
                    self._model.remember(writer)
                    return store(writer, summary)
        except ModelError as error:
            with self._lease.writing() as writer:
                return self._after_error(writer, request, error, in_summary=True)

    def _ask_unseen(self, request: Request) -> Reply:
        """Make a request whose reply is no part of the transcript, and charge for it."""
        recorder = SilentRecorder(self._lease)
        bill = RequestBill(self._lease, self._budget.price, recorder, self._model.context.estimate(request))
        with bill.charging_if_abandoned():
            reply = self._model.reply(request, recorder)
            with self._lease.writing() as writer:
                bill.charge_for(writer, reply)
        return reply

    # Messages and notes

    def _take_unread(self, writer: RunWriter) -> list[Item]:
        """Return the messages and notes that the model hasn't read."""
        writer.run.has_unread_input = False
        writer.run.has_unread_note = False
        writer.flush()
        unread = Item.objects.filter(run=writer.run, kind__in=[ItemKind.USER, ItemKind.NOTE], step=None)
        return list(unread.order_by("position"))

    def _mark_read(self, writer: RunWriter, items: list[Item]) -> None:
        for item in items:
            item.step = writer.run.last_step
            writer.save(item)
            writer.emit(EventKind.ITEM_ADDED, item)
