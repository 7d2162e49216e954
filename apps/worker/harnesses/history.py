"""What the model is shown. It is unsealed once for a lease."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from apps.llm.conversation import Call, CallResult, Entry, Note, Text, UserMessage
from apps.runs.models import Item, ItemKind, Run, ToolCall
from apps.worker.harnesses.compaction import CHARS_PER_TOKEN, size_of, unread, user_messages

ORDER: dict[str, int] = {ItemKind.NOTE: 0, ItemKind.USER: 1}  # within a step, before the model's reply
SUMMARIZED = "The conversation grew too long, and this summary replaces it. Carry on from where it ends."


class History:
    def __init__(self, run: Run) -> None:
        self.entries: list[Entry] = []
        self.call_ids: set[str] = set()
        self.latest: list[Item] = []  # the last step, until its calls are answered
        self._turn_id = run.active_turn_id
        # Where the latest turn with a message of the user's begins. A retried turn goes on with that task.
        self.turn_start, self._task_turn_id = 0, ""
        self._chars = 0
        self._measured = (0, 0)  # the tokens that the model last reported, and our characters at that time
        for _, step in groupby(
            list(
                Item.objects.filter(run_id=run.id, step__isnull=False)
                .select_related("call")
                .order_by("step", "position")
            ),
            key=lambda item: item.step,
        ):
            self.close_step(self.latest_calls())
            self.latest = list(step)

    @property
    def estimated_tokens(self) -> int:
        """Some servers report no usage, or too little, so the size sets a floor."""
        tokens, chars = self._measured
        return max(tokens + (self._chars - chars) // CHARS_PER_TOKEN, self._chars // 4)

    def calibrate(self, input_tokens: int) -> None:
        if input_tokens:
            self._measured = (input_tokens, self._chars)

    def latest_calls(self) -> list[ToolCall]:
        return [item.call for item in self.latest if item.kind == ItemKind.CALL]

    def ends_with_answer(self) -> bool:
        kinds = {item.kind for item in self.latest if item.turn_id == self._turn_id}
        return ItemKind.ASSISTANT in kinds and ItemKind.CALL not in kinds

    def close_step(self, calls: Iterable[ToolCall]) -> None:
        """`calls` are the step's calls with their answers."""
        self.add(self.latest)
        self._append(*(CallResult(call.invocation.call_id, call.result) for call in calls))
        self.latest = []

    def add(self, items: Sequence[Item]) -> None:
        for item in sorted(items, key=lambda item: (ORDER.get(item.kind, len(ORDER)), item.content.order)):
            if item.kind == ItemKind.USER:
                if item.turn_id != self._task_turn_id:
                    self.turn_start, self._task_turn_id = len(self.entries), item.turn_id or ""
                self._append(UserMessage(item.content.parts))
            elif item.kind == ItemKind.NOTE:
                self._append(Note.saying(item.text))
            elif item.kind == ItemKind.SUMMARY:
                self._start_from(item)
            elif item.kind == ItemKind.CALL:
                self._append(Call(item.call.invocation, item.content.provider))
                self.call_ids.add(item.call.invocation.call_id)
            else:
                self._append(Text(item.text, item.kind == ItemKind.REASONING, item.content.provider))

    def _append(self, *entries: Entry) -> None:
        self.entries += entries
        self._chars += sum(map(size_of, entries))

    def _start_from(self, summary: Item) -> None:
        messages = user_messages(self.entries)
        unread_notes = [entry for entry in unread(self.entries) if isinstance(entry, Note)]
        self.entries, self.turn_start, self._chars, self._measured = [], 0, 0, (0, 0)
        kept = messages[len(messages) - summary.content.kept_messages :]
        self._append(*kept, Note.saying(f"{SUMMARIZED}\n\n{summary.text}"), *unread_notes)
