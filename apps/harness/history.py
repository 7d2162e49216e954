"""What the model is shown. It is unsealed once for a lease, and then only added to."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from apps.llm.conversation import Call, CallResult, Entry, Text, UserMessage
from apps.runs.models import Item, ItemKind, Run, ToolCall


class History:
    def __init__(self, run: Run) -> None:
        self.entries: list[Entry] = []
        self.call_ids: set[str] = set()
        self.latest: list[Item] = []  # the last step, until its calls are answered
        self._turn_id = run.active_turn_id
        self._turn_start: int | None = None
        items = Item.objects.filter(run=run, step__isnull=False).select_related("call").order_by("step", "position")
        for _, step in groupby(items, key=lambda item: item.step):
            self.close_step(self.latest_calls())
            self.latest = list(step)

    @property
    def turn_start(self) -> int:
        return len(self.entries) if self._turn_start is None else self._turn_start

    def latest_calls(self) -> list[ToolCall]:
        return [item.call for item in self.latest if item.kind == ItemKind.CALL]

    def ends_with_answer(self) -> bool:
        kinds = {item.kind for item in self.latest if item.turn_id == self._turn_id}
        return ItemKind.ASSISTANT in kinds and ItemKind.CALL not in kinds

    def close_step(self, calls: Iterable[ToolCall]) -> None:
        """`calls` are the step's calls with their answers."""
        self.add(self.latest)
        self.entries += [CallResult(call.invocation.call_id, call.result) for call in calls]
        self.latest = []

    def add(self, items: Sequence[Item]) -> None:
        for item in sorted(items, key=lambda item: (item.kind != ItemKind.USER, item.content.order)):
            if self._turn_start is None and item.turn_id == self._turn_id:
                self._turn_start = len(self.entries)
            if item.kind == ItemKind.USER:
                self.entries.append(UserMessage(item.content.parts))
            elif item.kind == ItemKind.CALL:
                self.entries.append(Call(item.call.invocation, item.content.provider))
                self.call_ids.add(item.call.invocation.call_id)
            else:
                self.entries.append(Text(item.text, item.kind == ItemKind.REASONING, item.content.provider))
