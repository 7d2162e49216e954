"""The conversation that Sandgate's own harness shows the model. A task reads it once, and then adds to it."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from apps.llm.conversation import Call, CallResult, Entry, Note, Text, UserMessage
from apps.runs.models import Item, ItemKind, Run, ToolCall
from apps.worker.harnesses.compaction import (
    CHARS_PER_TOKEN,
    PROSE_CHARS_PER_TOKEN,
    size_of,
    unread_entries,
    user_messages,
)

# Within a step, notes come first, then the user's messages, and then the model's reply.
KIND_RANKS: dict[str, int] = {ItemKind.NOTE: 0, ItemKind.USER: 1}
REPLY_RANK = 2
SUMMARIZED = "The conversation grew too long, and this summary replaces it. Carry on from where it ends."


class History:
    def __init__(self, run: Run) -> None:
        self.entries: list[Entry] = []
        self.call_ids: set[str] = set()  # the ids that the model has given its calls
        self.latest_step: list[Item] = []  # its items join `entries` once its calls are answered
        # Where in `entries` the latest turn with a message of the user's begins. A retried turn goes on with that task.
        self.turn_start = 0
        self._task_turn_id = ""  # that turn's id
        self._active_turn_id = run.active_turn_id
        self._chars = 0  # the size of `entries`
        self._reported_tokens = 0  # that size, as the model last reported it
        self._chars_when_reported = 0

        items = Item.objects.filter(run_id=run.id, step__isnull=False).select_related("call")
        for _, step_items in groupby(items.order_by("step", "position"), key=lambda item: item.step):
            self.close_step(self.latest_calls())
            self.latest_step = list(step_items)

    @property
    def estimated_tokens(self) -> int:
        """The history's size in tokens. Some servers report no usage, or too little, so its length sets a floor."""
        added_tokens = (self._chars - self._chars_when_reported) // CHARS_PER_TOKEN
        return max(self._reported_tokens + added_tokens, self._chars // PROSE_CHARS_PER_TOKEN)

    def calibrate(self, input_tokens: int) -> None:
        """Base later estimates on the size that the model has reported for the current entries."""
        if input_tokens:
            self._reported_tokens = input_tokens
            self._chars_when_reported = self._chars

    def latest_calls(self) -> list[ToolCall]:
        return [item.call for item in self.latest_step if item.kind == ItemKind.CALL]

    def ends_with_answer(self) -> bool:
        """Return whether the latest step is a reply in the active turn that has text and no calls."""
        kinds = {item.kind for item in self.latest_step if item.turn_id == self._active_turn_id}
        return ItemKind.ASSISTANT in kinds and ItemKind.CALL not in kinds

    def close_step(self, answered_calls: Iterable[ToolCall]) -> None:
        """Add the latest step to the entries, followed by the results of its calls."""
        self.add(self.latest_step)
        for call in answered_calls:
            self._append(CallResult(call.invocation.call_id, call.result))
        self.latest_step = []

    def add(self, items: Sequence[Item]) -> None:
        """Add items that belong to one step."""
        for item in sorted(items, key=_order_in_step):
            if item.kind == ItemKind.USER:
                if item.turn_id != self._task_turn_id:
                    self.turn_start = len(self.entries)
                    self._task_turn_id = item.turn_id or ""
                self._append(UserMessage(item.content.parts))
            elif item.kind == ItemKind.NOTE:
                self._append(Note.saying(item.text))
            elif item.kind == ItemKind.SUMMARY:
                self._replace_with_summary(item)
            elif item.kind == ItemKind.CALL:
                self._append(Call(item.call.invocation, item.content.provider))
                self.call_ids.add(item.call.invocation.call_id)
            else:
                is_reasoning = item.kind == ItemKind.REASONING
                self._append(Text(item.text, is_reasoning, item.content.provider))

    def _append(self, *entries: Entry) -> None:
        self.entries += entries
        self._chars += sum(map(size_of, entries))

    def _replace_with_summary(self, summary: Item) -> None:
        """Drop every entry but the user's latest messages and the notes that the model hasn't read."""
        messages = user_messages(self.entries)
        kept_messages = messages[len(messages) - summary.content.kept_messages :]
        unread_notes = [entry for entry in unread_entries(self.entries) if isinstance(entry, Note)]
        self.entries = []
        self.turn_start = 0
        self._chars = 0
        self._reported_tokens = 0
        self._chars_when_reported = 0
        self._append(*kept_messages, Note.saying(f"{SUMMARIZED}\n\n{summary.text}"), *unread_notes)


def _order_in_step(item: Item) -> tuple[int, int]:
    return KIND_RANKS.get(item.kind, REPLY_RANK), item.content.order
