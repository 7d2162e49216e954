"""What each step of a turn reads about its run: in the worker, and for the stream that follows the turn."""

from collections.abc import Iterable

from apps.core.prepared import ListSlot, Prepared, Slot
from apps.runs.models import OUTPUT_KINDS, PAGE_ONLY_KINDS, Event, Item, ItemKind, Run, ToolCall

EVENTS_AT_ONCE = 100

_run = Prepared(lambda: Run.objects.filter(id=Slot("id")).select_related("owner", "project"))
_call = Prepared(lambda: ToolCall.objects.filter(id=Slot("id"), run_id=Slot("run_id")).select_related("item"))
_unanswered_calls = Prepared(
    lambda: (
        ToolCall.objects.filter(run_id=Slot("run_id"), item__kind=ItemKind.CALL, is_answered=False)
        .select_related("item")
        .order_by("item__position")
    )
)
_events = Prepared(
    lambda: Event.objects.filter(run_id=Slot("run_id"), number__gt=Slot("after"), number__lte=Slot("last")).order_by(
        "number"
    )[:EVENTS_AT_ONCE]
)
_api_items = Prepared(
    lambda: Item.objects.filter(id__in=ListSlot("ids")).exclude(kind__in=PAGE_ONLY_KINDS).select_related("call")
)
_output_events = Prepared(
    lambda: Event.objects.filter(kind__in=OUTPUT_KINDS, item_id__in=ListSlot("ids")).order_by("number")
)


def find_run(run_id: str) -> Run | None:
    return _run.first(id=run_id) if run_id.isidentifier() else None


def find_call(run_id: str, call_id: str) -> ToolCall | None:
    return _call.first(id=call_id, run_id=run_id) if call_id.isidentifier() else None


def call_of(run_id: str, call_id: str) -> ToolCall:
    """Like `find_call`, for a call that must exist."""
    if call := find_call(run_id, call_id):
        return call
    raise ToolCall.DoesNotExist


def unanswered_calls(run_id: str) -> list[ToolCall]:
    return _unanswered_calls.all(run_id=run_id)


def events_between(run_id: str, *, after: int, last: int) -> list[Event]:
    """The first EVENTS_AT_ONCE of them."""
    return _events.all(run_id=run_id, after=after, last=last) if last > after else []


def api_items(item_ids: Iterable[str]) -> list[Item]:
    """Those of the items that the Agents API shows, with their calls."""
    ids = list(item_ids)
    return _api_items.all(ids=ids) if ids else []


def output_events(item_ids: Iterable[str]) -> list[Event]:
    return _output_events.all(ids=list(item_ids))
