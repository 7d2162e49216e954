"""Storing a model's reply, while it streams and when it is whole.

A reply's outputs are numbered by **slot**. A **draft** is the item that holds a slot's text while it still streams.
"""

import time

from django.db import connection
from django.utils import timezone

from apps.budgets.meter import meter
from apps.core.ids import new_id
from apps.lifecycle.end_turn import abandon_drafts
from apps.llm.conversation import Call, Delta, Reply, Text
from apps.runs import calls
from apps.runs.content import ItemContent, Part
from apps.runs.models import EventKind, Item, ItemKind
from apps.runs.writer import RunWriter
from apps.worker.host.lease import Lease

FLUSH_SECONDS = 0.08


class ReplyRecorder:
    """The `Watcher` of one request. It writes deltas in batches, so a quick reply is stored by a single commit."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._drafts: dict[int, Item] = {}  # by slot
        self._unwritten: list[Delta] = []
        self._flush_at = 0.0
        self.broken_replies = 0  # attempts that failed after they had begun to stream
        self.streamed_chars = 0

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
        if self._drafts or self._unwritten:
            self.broken_replies += 1
        meter(self._lease.run.project_id, self._lease.run.id, retries=1)
        connection.close()  # no connection to Postgres is held while the request is made again
        if self._drafts:
            with self._lease.writing() as writer:
                abandon_drafts(writer)
        self._drafts = {}
        self._unwritten = []

    def store(
        self, writer: RunWriter, reply: Reply, used_call_ids: set[str], *, has_omitted_calls: bool = False
    ) -> list[Item]:
        """Store the whole reply and return its items, whose calls are not yet judged.

        Pass `has_omitted_calls` if the model made calls that `reply` leaves out, so that its text is no final answer.
        """
        has_calls = has_omitted_calls or any(isinstance(output, Call) for output in reply.outputs.values())
        items = []
        for order, (slot, output) in enumerate(reply.outputs.items()):
            content = ItemContent(order=order, provider=output.provider)
            if isinstance(output, Call):
                item = _store_call(writer, output, content, used_call_ids)
            else:
                item = self._store_text(writer, slot, output, content, has_calls)
            item.step = writer.run.last_step
            items.append(item)
        if self._drafts:  # the server streamed text that its whole reply lacks
            abandon_drafts(writer)
        writer.run.model_heard_at = None
        return items

    def _draft(self, writer: RunWriter, slot: int, is_reasoning: bool) -> Item:
        if slot not in self._drafts:
            self._drafts[slot] = writer.add_item(ItemKind.REASONING if is_reasoning else ItemKind.ASSISTANT)
        return self._drafts[slot]

    def _store_text(self, writer: RunWriter, slot: int, text: Text, content: ItemContent, has_calls: bool) -> Item:
        item = self._draft(writer, slot, text.is_reasoning)
        del self._drafts[slot]
        if text.text.startswith(item.text):
            _append_text(writer, item, text.text[len(item.text) :])
        content.parts = [Part(text=text.text)]
        if not text.is_reasoning:
            is_marked_commentary = text.provider and text.provider.fields.get("phase") == "commentary"
            content.phase = "commentary" if has_calls or is_marked_commentary else "final_answer"
        item.content = content
        writer.finish_item(item)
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
        pass
