"""Storing a model's reply, while it streams and when it is whole.

A reply's outputs are numbered by **slot**. A **draft** is the item that holds a slot's text while it still streams.
"""

import math
import time
from datetime import timedelta

from django.db import connection
from django.utils import timezone

from apps.budgets.meter import meter
from apps.core.ids import new_id
from apps.core.text import format_duration
from apps.lifecycle.end_turn import abandon_drafts
from apps.llm.conversation import Call, Delta, Text
from apps.runs import calls
from apps.runs.content import ItemContent, Part
from apps.runs.models import EventKind, Item, ItemKind, ItemStatus
from apps.runs.writer import RunWriter
from apps.worker.harnesses.outcomes import Outcome
from apps.worker.host.lease import Lease

FLUSH_SECONDS = 0.08
SHOWN_WAIT_SECONDS = 5  # a shorter wait isn't worth a line in the transcript


class ReplyRecorder:
    """The `Watcher` of one request. It writes deltas in batches, so a quick reply is stored by a single commit."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._drafts: dict[int, Item] = {}  # by slot
        self._unwritten: list[Delta] = []
        self._flush_at = 0.0
        self.broken_replies = 0  # attempts that failed after they had begun to stream
        self.streamed_chars = 0
        self._discarded_chars = 0
        self._waits_until = 0.0

    @property
    def is_waiting(self) -> bool:
        return time.monotonic() < self._waits_until

    def add(self, delta: Delta) -> None:
        if not self._unwritten:
            self._flush_at = time.monotonic() + FLUSH_SECONDS
        self._unwritten.append(delta)
        self.streamed_chars += len(delta.text)

    def tick(self) -> None:
        self._lease.check()
        if not self._unwritten or time.monotonic() < self._flush_at:
            return
        with self._lease.writing() as writer:
            writer.run.model_heard_at = timezone.now()
            by_slot: dict[int, list[Delta]] = {}
            for delta in self._unwritten:
                by_slot.setdefault(delta.slot, []).append(delta)
            for slot, deltas in by_slot.items():
                item = self._draft(writer, slot, deltas[-1].is_reasoning)
                _append_text(writer, item, "".join(delta.text for delta in deltas))
        self._unwritten = []

    def discard(self) -> None:
        if self._drafts or self._unwritten or self.streamed_chars > self._discarded_chars:
            self.broken_replies += 1
        self._discarded_chars = self.streamed_chars
        meter(self._lease.run.project_id, self._lease.run.id, retries=1)
        connection.close()  # no connection to Postgres is held while the request is made again
        if self._drafts:
            with self._lease.writing() as writer:
                abandon_drafts(writer)
        self._drafts = {}
        self._unwritten = []

    def expect_wait(self, seconds: float, cause: str) -> None:
        self._waits_until = time.monotonic() + seconds
        if seconds < SHOWN_WAIT_SECONDS:
            return
        with self._lease.writing() as writer:
            writer.run.model_heard_at = timezone.now() + timedelta(seconds=seconds)  # or it would count as silent
            writer.add_notice(f"{cause} Sandgate asks again in {format_duration(math.ceil(seconds))}.")

    def store(self, writer: RunWriter, outcome: Outcome, used_call_ids: set[str] | None) -> list[Item]:
        """Store the reply, and return those of its items that are in the history. Their calls are not yet judged.

        With no `used_call_ids`, the calls are left out.
        """
        items = []
        for order, (slot, output) in enumerate(outcome.reply.outputs.items()):
            content = ItemContent(order=order, provider=output.provider)
            if isinstance(output, Text):
                items.append(self._store_text(writer, slot, output, content, outcome))
            elif used_call_ids is not None:
                items.append(_store_call(writer, output, content, used_call_ids))
        if self._drafts:  # the server streamed text that its whole reply lacks
            abandon_drafts(writer)
        writer.run.model_heard_at = None
        if not outcome.is_in_history:
            return []
        for item in items:
            item.step = writer.run.last_step
            writer.save(item)
        return items

    def _draft(self, writer: RunWriter, slot: int, is_reasoning: bool) -> Item:
        if slot not in self._drafts:
            self._drafts[slot] = writer.add_item(ItemKind.REASONING if is_reasoning else ItemKind.ASSISTANT)
        return self._drafts[slot]

    def _store_text(self, writer: RunWriter, slot: int, text: Text, content: ItemContent, outcome: Outcome) -> Item:
        item = self._draft(writer, slot, text.is_reasoning)
        del self._drafts[slot]
        if text.text.startswith(item.text):
            _append_text(writer, item, text.text[len(item.text) :])
        content.parts = [Part(text=text.text)]
        if not text.is_reasoning:
            is_remark = text.provider is not None and text.provider.fields.get("phase") == "commentary"
            is_only_text = text.text.strip() == outcome.reply.text
            content.phase = "final_answer" if outcome.is_answer and (is_only_text or not is_remark) else "commentary"
        item.content = content
        writer.finish_item(item, ItemStatus.INCOMPLETE if outcome.is_cut_off else ItemStatus.COMPLETED)
        return item


def _append_text(writer: RunWriter, item: Item, more: str) -> None:
    if more:
        item.content = ItemContent(parts=[Part(text=item.text + more)])
        writer.save(item)
        writer.emit(EventKind.TEXT, item, more.encode())


def _store_call(writer: RunWriter, output: Call, content: ItemContent, used_call_ids: set[str]) -> Item:
    invocation = output.invocation
    # Results find their call by its id, and some servers leave it out or repeat it.
    if not invocation.call_id or invocation.call_id in used_call_ids:
        invocation = invocation.model_copy(update={"call_id": new_id("call")})
    used_call_ids.add(invocation.call_id)
    item = writer.add_item(ItemKind.CALL, content)
    calls.add_call(writer, item, invocation)
    return item


class SilentRecorder(ReplyRecorder):
    """The `Watcher` of a request whose reply is no part of the transcript."""

    def add(self, delta: Delta) -> None:
        self.streamed_chars += len(delta.text)
