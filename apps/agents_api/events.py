"""Translating a run's stored events into the Agents API's. One stored event becomes none, one or several of those."""

from collections.abc import Iterator, Sequence

from apps.agents_api import resources
from apps.agents_api.items import item_resources
from apps.agents_api.resources import Json
from apps.core.text import decode
from apps.runs.models import Event, EventKind, Item, ItemKind, ItemStatus, Run, Turn
from apps.runs.step_queries import api_items

PREFIX = "agent.session."
# Each kind has the name of the API's event, and the status that the session had at that moment.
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
    """A translator for one batch of events. It loads their turns and items in a fixed number of queries."""

    def __init__(self, run: Run, events: Sequence[Event]) -> None:
        self._run = run
        turn_ids = {event.turn_id for event in events if event.kind in TURN_EVENTS}
        self._turns = Turn.objects.in_bulk(turn_ids)
        item_ids = {event.item_id for event in events if event.kind in ITEM_EVENTS}
        self._items = {item.id: item for item in api_items(item_ids)}
        whole_item_ids = {event.item_id for event in events if event.kind in WHOLE_ITEM_EVENTS}
        whole_items = [item for item in self._items.values() if item.id in whole_item_ids]
        self._item_resources = {resource["id"]: resource for resource in item_resources(whole_items)}

    def translate(self, event: Event) -> Iterator[Json]:
        if event.kind in SESSION_EVENTS:
            name, status = SESSION_EVENTS[event.kind]
            yield {"type": PREFIX + name, "session": resources.session(self._run, status)}
            return
        for fields in self._events_within_session(event):
            yield {"session_id": event.run_id, "turn_id": event.turn_id or None, **fields}

    def _events_within_session(self, event: Event) -> Iterator[Json]:
        if event.kind in TURN_EVENTS:
            yield _turn_event(event, resources.turn(self._run, self._turns[event.turn_id]))
        elif event.kind in ENVIRONMENT_EVENTS:
            yield _environment_event(self._run, event.kind.removeprefix("environment."))
        elif event.kind == EventKind.ENVIRONMENT_RESET:
            environment_id = resources.environment_id(event.run_id)
            yield {"type": PREFIX + event.kind, "environment_id": environment_id, "reset_count": int(event.data)}
        elif event.kind in ITEM_EVENTS and event.item_id in self._items:
            item = self._items[event.item_id]
            for fields in self._item_events(event, item):
                yield {"output_index": item.output_index, **fields}

    def _item_events(self, event: Event, item: Item) -> Iterator[Json]:
        if event.kind == EventKind.OUTPUT:
            delta = decode(event.data)
            yield {"type": "agent.output.command_execution_output.delta", "item_id": item.id, "delta": delta}
            return
        text_events = _TextEvents(item)
        if event.kind == EventKind.TEXT:
            yield text_events.delta(decode(event.data))
            return
        resource = self._item_resources[item.id]
        if event.kind == EventKind.ITEM_ADDED and resource["type"] == "function_call":
            return  # the SDKs run a function as soon as they hear of its call, so they hear once the gate allows it
        is_text = item.kind not in (ItemKind.USER, ItemKind.CALL, ItemKind.FUNCTION_RESULT)
        if event.kind == EventKind.ITEM_DONE:
            if is_text:
                yield text_events.done()
                yield text_events.part("done", item.text)
            yield {"type": f"{PREFIX}turn.item.done", "item": resource}
        else:
            yield {"type": f"{PREFIX}turn.item.added", "item": _as_added(item, resource)}
            if is_text:
                yield text_events.part("added", "")


class _TextEvents:
    """The events that stream an item's text. A message and a reasoning summary stream alike, under different names."""

    def __init__(self, item: Item) -> None:
        self._item = item
        if item.kind == ItemKind.REASONING:
            self._text_name = "reasoning_summary_text"
            self._part_name = "reasoning_summary_part"
            self._part_type = "summary_text"
            self._common = {"item_id": item.id, "summary_index": 0}
        else:
            self._text_name = "output_text"
            self._part_name = "content_part"
            self._part_type = "output_text"
            self._common = {"item_id": item.id, "content_index": 0}

    def delta(self, text: str) -> Json:
        return {"type": f"{PREFIX}turn.{self._text_name}.delta", "delta": text, **self._common}

    def done(self) -> Json:
        return {"type": f"{PREFIX}turn.{self._text_name}.done", "text": self._item.text, **self._common}

    def part(self, moment: str, text: str) -> Json:
        part = {"type": self._part_type, "text": text}
        return {"type": f"{PREFIX}turn.{self._part_name}.{moment}", "part": part, **self._common}


def _as_added(item: Item, resource: Json) -> Json:
    """Return the item as it began, however far it has come since."""
    if item.kind in (ItemKind.USER, ItemKind.FUNCTION_RESULT):
        return resource
    blanks: Json = {"content": [], "summary": [], "output": None, "error": None, "exit_code": None, "duration_ms": None}
    emptied = {name: blank for name, blank in blanks.items() if name in resource}
    return {**resource, "status": ItemStatus.IN_PROGRESS, **emptied}


def _turn_event(event: Event, turn: Json) -> Json:
    if event.kind == EventKind.TURN_ENDED:
        return {"type": f"{PREFIX}turn.{turn['status']}", "turn": turn, "usage": turn["usage"]}
    unfinished = {**turn, "completed_at": None, "error": None, "usage": None}
    if event.kind == EventKind.TURN_CREATED:
        return {"type": f"{PREFIX}turn.created", "turn": {**unfinished, "status": "queued", "started_at": None}}
    return {"type": f"{PREFIX}turn.in_progress", "turn": {**unfinished, "status": "in_progress"}}


def _environment_event(run: Run, status: str) -> Json:
    error = None
    if status == "failed":
        error = {"type": "environment_error", "code": "setup_failed", "message": run.error}
    state = {
        "id": resources.environment_id(run.id),
        "type": resources.environment_type(run),
        "status": status,
        "error": error,
    }
    return {"type": f"{PREFIX}environment.{status}", "environment": state}
