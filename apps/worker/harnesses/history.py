"""The conversation that Sandgate's own harness shows the model. A task reads it once, and then adds to it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from apps.llm.conversation import SUMMARIZED, Call, CallResult, Entry, Guidance, Note, Summary, Text, UserMessage
from apps.runs.models import Item, ItemKind, Run, ToolCall
from apps.worker.harnesses.compaction import unread_entries, user_messages

# Within a step, notes come first, then the user's messages, and then the model's reply.
KIND_RANKS: dict[str, int] = {ItemKind.NOTE: 0, ItemKind.USER: 1}
REPLY_RANK = 2


class History:
    def __init__(self, run: Run) -> None:
        self.entries: list[Entry] = []
        self.call_ids: set[str] = set()  # the ids that the model has given its calls
        self.latest_step: list[Item] = []  # its items join `entries` once its calls are answered
        # Where in `entries` the latest turn with a message of the user's begins. A retried turn goes on with that task.
        self.turn_start = 0
        self._task_turn_id = ""  # that turn's id
        self._active_turn_id = run.active_turn_id
        self._key_counts: Counter[str] = Counter()

        items = Item.objects.filter(run_id=run.id, step__isnull=False).select_related("call")
        for _, step_items in groupby(items.order_by("step", "position"), key=lambda item: item.step):
            self.close_step(self.latest_calls())
            self.latest_step = list(step_items)

    def latest_calls(self) -> list[ToolCall]:
        return [item.call for item in self.latest_step if item.kind == ItemKind.CALL]

    def ends_with_answer(self) -> bool:
        """Return whether the latest step is the model's final answer in the active turn."""
        texts = [item for item in self.latest_step if item.kind == ItemKind.ASSISTANT]
        return any(item.turn_id == self._active_turn_id and item.content.phase == "final_answer" for item in texts)

    def close_step(self, answered_calls: Iterable[ToolCall]) -> None:
        """Add the latest step to the entries, followed by the results of its calls."""
        self.add(self.latest_step)
        for call in answered_calls:
            key = self._next_key(call.item.step, "result")
            self.entries.append(CallResult(call.invocation.call_id, call.result, key=key))
        self.latest_step = []

    def add(self, items: Sequence[Item]) -> None:
        """Add items that belong to one step."""
        for item in sorted(items, key=_order_in_step):
            key = self._next_key(item.step, item.kind)
            if item.kind == ItemKind.USER:
                if item.turn_id != self._task_turn_id:
                    self.turn_start = len(self.entries)
                    self._task_turn_id = item.turn_id or ""
                self.entries.append(UserMessage(item.content.parts, key=key))
            elif item.kind == ItemKind.NOTE and item.content.guidance_paths is not None:
                self.entries.append(Guidance(item.content.parts, key=key))
            elif item.kind == ItemKind.NOTE:
                self.entries.append(Note.saying(item.text, key))
            elif item.kind == ItemKind.SUMMARY:
                self._replace_with_summary(item, key)
            elif item.kind == ItemKind.CALL:
                self.entries.append(Call(item.call.invocation, item.content.provider, key=key))
                self.call_ids.add(item.call.invocation.call_id)
            else:
                is_reasoning = item.kind == ItemKind.REASONING
                self.entries.append(Text(item.text, is_reasoning, item.content.provider, key=key))

    def _next_key(self, step: int | None, kind: str) -> str:
        """A key begins with its step, and has no id in it, so that it also holds in a fork."""
        start = f"{step}.{kind}"
        self._key_counts[start] += 1
        return f"{start}.{self._key_counts[start]}"

    def _replace_with_summary(self, summary: Item, key: str) -> None:
        """Drop every entry but the repository's guidance, the user's latest messages and the unread notes."""
        guidance = [entry for entry in self.entries if isinstance(entry, Guidance)][-1:]
        messages = user_messages(self.entries)
        kept_messages = messages[len(messages) - summary.content.kept_messages :]
        unread_notes = [entry for entry in unread_entries(self.entries) if type(entry) is Note]
        self.entries = [
            *guidance,
            *kept_messages,
            Summary.saying(f"{SUMMARIZED}\n\n{summary.text}", key),
            *unread_notes,
        ]
        self.turn_start = 0


def _order_in_step(item: Item) -> tuple[int, int]:
    return KIND_RANKS.get(item.kind, REPLY_RANK), item.content.order
