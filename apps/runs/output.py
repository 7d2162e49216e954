"""Reading a command's stored output.

Its **head** is stored in events, as it comes. If the output outgrows its limit, only its **tail** is kept of the rest.
"""

from collections.abc import Iterable, Iterator, Sequence

from django.db.models import F, Q, QuerySet, Sum, Window
from django.db.models.functions import Length

from apps.core.text import omission_marker
from apps.runs.models import OUTPUT_KINDS, Event, ToolCall
from apps.runs.step_queries import output_events
from apps.sealing.values import overhead

EXCERPT_BYTES = 32 * 1024


def stored_output(call: ToolCall) -> bytes:
    """Return all the output that was kept. If that isn't everything, a mark stands at the cut."""
    chunks = _chunks([call]).order_by("number")
    head = b"".join(event.data for event in chunks)[: call.head_bytes]
    return _joined(head, call.tail, call.output_bytes)


def excerpts(calls: Sequence[ToolCall]) -> dict[str, bytes]:
    """Return each call's whole output if it is short, and else its two ends, by the call's id. It takes one query."""
    chunks: dict[str, list[Event]] = {call.item_id: [] for call in calls}
    for event in _chunks_to_show([call for call in calls if call.head_bytes]):
        chunks[event.item_id].append(event)
    return {call.id: _excerpt(call, chunks[call.item_id]) for call in calls}


def _chunks_to_show(calls: Sequence[ToolCall]) -> Iterable[Event]:
    if not calls:
        return []
    if all(call.head_bytes <= EXCERPT_BYTES for call in calls):
        return output_events(call.item_id for call in calls)
    return _end_chunks(calls)


def _chunks(calls: Sequence[ToolCall]) -> QuerySet[Event]:
    return Event.objects.filter(kind__in=OUTPUT_KINDS, item_id__in=[call.item_id for call in calls])


def _end_chunks(calls: Sequence[ToolCall]) -> Iterator[Event]:
    """The chunks that reach into the first or last EXCERPT_BYTES of each call's head."""
    size = Length("sealed_data") - overhead(calls[0].run_id)
    before = Window(Sum(size), partition_by="item_id", order_by="number") - size
    after = Window(Sum(size), partition_by="item_id", order_by=F("number").desc()) - size
    chunks = _chunks(calls).annotate(before=before, after=after)
    # In one filter. Joining two querysets would move the choice of calls outside the windows, over all events.
    near_an_end = chunks.filter(Q(before__lt=EXCERPT_BYTES) | Q(after__lt=EXCERPT_BYTES))
    yield from near_an_end.order_by("number")


def _excerpt(call: ToolCall, ends: list[Event]) -> bytes:
    kept = b"".join(event.data for event in ends) + call.tail
    if call.output_bytes <= 2 * EXCERPT_BYTES and len(kept) >= call.output_bytes:
        return kept
    head = kept[: min(EXCERPT_BYTES, call.head_bytes)]
    was_cut = call.head_bytes + len(call.tail) < call.output_bytes
    rest = call.tail if was_cut else kept[len(head) :]
    return _joined(head, rest[-EXCERPT_BYTES:], call.output_bytes)


def _joined(head: bytes, tail: bytes, total: int) -> bytes:
    omitted = total - len(head) - len(tail)
    return head + (omission_marker(omitted=omitted, total=total) if omitted > 0 else b"") + tail
