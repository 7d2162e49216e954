"""Sandgate's events as the Agents API's. One of ours becomes none, one or several of theirs."""

from collections.abc import Iterator, Sequence

from apps.agents_api import resources
from apps.agents_api.resources import Json
from apps.core.text import decode
from apps.runs.models import Event, EventKind, Item, ItemKind, ItemStatus, Run, Turn
from apps.runs.step_queries import api_items

PREFIX = "agent.session."
SESSION_EVENTS: dict[str, tuple[str, str | None]] = {
    EventKind.RUN_CREATED: ("created", None),
    EventKind.RUN_WORKING: ("in_progress", "in_progress"),
    EventKind.RUN_NEEDS_RESULTS: ("requires_action", "requires_action"),
    EventKind.RUN_IDLE: ("idle", "idle"),
    EventKind.RUN_HALTED: ("failed", "failed"),
    EventKind.RUN_BUDGET_REACHED: ("budget_reached", "budget_reached"),
    EventKind.RUN_EXPIRED: ("expired", "failed"),
}
ENVIRONMENT_EVENTS = (
    EventKind.ENVIRONMENT_READY,
    EventKind.ENVIRONMENT_FAILED,
    EventKind.ENVIRONMENT_SUSPENDED,
    EventKind.ENVIRONMENT_CONNECTED,
    EventKind.ENVIRONMENT_DISCONNECTED,
    EventKind.ENVIRONMENT_EXPIRED,
)
TURN_EVENTS = (EventKind.TURN_CREATED, EventKind.TURN_STARTED, EventKind.TURN_ENDED)
WHOLE_ITEM_EVENTS = (EventKind.ITEM_ADDED, EventKind.CALL_HANDED_OVER, EventKind.ITEM_DONE)
ITEM_EVENTS = (*WHOLE_ITEM_EVENTS, EventKind.TEXT, EventKind.OUTPUT)


class Translator:
    """Loads what a batch of events names, in a fixed number of queries."""

    def __init__(self, run: Run, events: Sequence[Event]) -> None:
        self._run = run
        self._turns = Turn.objects.in_bulk({event.turn_id for event in events if event.kind in TURN_EVENTS})
        named = {event.item_id for event in events if event.kind in ITEM_EVENTS}
        self._items = {item.id: item for item in api_items(named)}
        whole = {event.item_id for event in events if event.kind in WHOLE_ITEM_EVENTS}
        shapes = resources.items([item for item in self._items.values() if item.id in whole])
        self._shapes = {shape["id"]: shape for shape in shapes}

    def translate(self, event: Event) -> Iterator[Json]:
        if event.kind in SESSION_EVENTS:
            name, status = SESSION_EVENTS[event.kind]
            yield {"type": PREFIX + name, "session": resources.session(self._run, status)}
            return
        for shape in self._of_turn(event):
            yield {"session_id": event.run_id, "turn_id": event.turn_id or None, **shape}

    def _of_turn(self, event: Event) -> Iterator[Json]:
        if event.kind in TURN_EVENTS:
            yield _turn_event(event, resources.turn(self._run, self._turns[event.turn_id]))
        elif event.kind in ENVIRONMENT_EVENTS:
            yield _environment_event(self._run, event.kind.removeprefix("environment."))
        elif event.kind == EventKind.ENVIRONMENT_RESET:
            environment_id = resources.environment_id(event.run_id)
            yield {"type": PREFIX + event.kind, "environment_id": environment_id, "reset_count": int(event.data)}
        elif event.kind in ITEM_EVENTS and (item := self._items.get(event.item_id)):
            for shape in self._of_item(event, item):
                yield {"output_index": item.output_index, **shape}

    def _of_item(self, event: Event, item: Item) -> Iterator[Json]:
        if event.kind == EventKind.OUTPUT:
            delta = decode(event.data)
            yield {"type": "agent.output.command_execution_output.delta", "item_id": item.id, "delta": delta}
            return
        if event.kind == EventKind.ITEM_ADDED and self._shapes[item.id]["type"] == "function_call":
            return  # the SDKs run a function as soon as they hear of its call, so that waits for the gate
        text = _TextEvents(item)
        is_text = item.kind not in (ItemKind.USER, ItemKind.CALL, ItemKind.FUNCTION_RESULT)
        if event.kind == EventKind.TEXT:
            yield text.delta(decode(event.data))
        elif event.kind != EventKind.ITEM_DONE:
            yield {"type": f"{PREFIX}turn.item.added", "item": _as_added(item, self._shapes[item.id])}
            if is_text:
                yield text.part("added", "")
        else:
            if is_text:
                yield text.done()
                yield text.part("done", item.text)
            yield {"type": f"{PREFIX}turn.item.done", "item": self._shapes[item.id]}


class _TextEvents:
    """A message and a reasoning summary stream alike, under different names."""

    def __init__(self, item: Item) -> None:
        self._item = item
        if item.kind == ItemKind.REASONING:
            names = ("reasoning_summary_text", "reasoning_summary_part", "summary_text", "summary_index")
        else:
            names = ("output_text", "content_part", "output_text", "content_index")
        self._text_name, self._part_name, self._part_type, index = names
        self._common = {"item_id": item.id, index: 0}

    def delta(self, text: str) -> Json:
        return {"type": f"{PREFIX}turn.{self._text_name}.delta", "delta": text, **self._common}

    def done(self) -> Json:
        return {"type": f"{PREFIX}turn.{self._text_name}.done", "text": self._item.text, **self._common}

    def part(self, moment: str, text: str) -> Json:
        part = {"type": self._part_type, "text": text}
        return {"type": f"{PREFIX}turn.{self._part_name}.{moment}", "part": part, **self._common}


def _as_added(item: Item, shape: Json) -> Json:
    """The item as it began, however far it has come since."""
    if item.kind in (ItemKind.USER, ItemKind.FUNCTION_RESULT):
        return shape
    blanks: Json = {"content": [], "summary": [], "output": None, "error": None, "exit_code": None, "duration_ms": None}
    return {**shape, "status": ItemStatus.IN_PROGRESS, **{name: blanks[name] for name in blanks if name in shape}}


def _turn_event(event: Event, turn: Json) -> Json:
    if event.kind == EventKind.TURN_ENDED:
        return {"type": f"{PREFIX}turn.{turn['status']}", "turn": turn, "usage": turn["usage"]}
    unfinished = {**turn, "completed_at": None, "error": None, "usage": None}
    if event.kind == EventKind.TURN_CREATED:
        return {"type": f"{PREFIX}turn.created", "turn": {**unfinished, "status": "queued", "started_at": None}}
    return {"type": f"{PREFIX}turn.in_progress", "turn": {**unfinished, "status": "in_progress"}}


def _environment_event(run: Run, status: str) -> Json:
    error = {"type": "environment_error", "code": "setup_failed", "message": run.error} if status == "failed" else None
    state = {
        "id": resources.environment_id(run.id),
        "type": resources.environment_type(run),
        "status": status,
        "error": error,
    }
    return {"type": f"{PREFIX}environment.{status}", "environment": state}
