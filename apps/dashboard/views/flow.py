"""The page "Where did it go?" of a finished trace."""

from collections import defaultdict
from typing import Any
from urllib.parse import urlencode

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.compliance import casework
from apps.compliance.flow.build import flow_of
from apps.compliance.flow.shapes import Certainty, Holding, Passage
from apps.compliance.models import Erasure, Trace
from apps.core.errors import BadRequest
from apps.core.text import shorten
from apps.dashboard.flow_diagram import NAME_CHARS, Total, diagram_of, totals_of
from apps.dashboard.page_views import PageRequest, page

ROWS_SHOWN = 100  # of each table


@page("GET")
def trace_flow(request: PageRequest, trace_id: str) -> HttpResponse:
    trace = casework.get(Trace, request.access, trace_id)
    if trace.finished_at is None:
        return redirect("trace", trace_id)
    value = _value_index(request.GET.get("value", ""))
    flow = flow_of(trace, value=value, holder_id=request.GET.get("holder", ""))
    holders = {holder.id: holder for holder in flow.holders}
    destinations = totals_of(flow, "out")
    timeline = flow.timeline
    if request.GET.get("only") == Certainty.SEEN:
        timeline = [passage for passage in timeline if passage.certainty is Certainty.SEEN]
    seen_count = sum(total.is_seen for total in destinations)
    run_count = sum(holder.noun == "run" for holder in flow.holders)
    events = [(first, rest, holders[first.holder_id]) for first, *rest in _joined(timeline)]
    erasures = casework.visible(Erasure, request.access).filter(id__in=flow.erasure_ids).order_by("id")
    context = {
        "trace": trace,
        "values": [] if trace.forgotten_at else trace.values,
        "value": value,
        "flow": flow,
        "erasures": erasures.defer("receipt"),
        "is_partial": bool(flow.erasure_ids or flow.unsearched_count or trace.was_cut_short),
        "diagram": diagram_of(flow),
        "run_count": run_count,
        "other_count": len(flow.holders) - run_count,
        "seen_count": seen_count,
        "possible_count": len(destinations) - seen_count,
        "destinations": _page_of(request, "places", [(total, _senders(total, holders)) for total in destinations]),
        "holders": _page_of(request, "holders", flow.holders),
        "timeline": _page_of(request, "events", events),
    }
    return render(request, "compliance/flow.html", context)


def _joined(timeline: list[Passage]) -> list[list[Passage]]:
    """Put together what came into one holder from one place, such as a run's files. Each way out stays by itself."""
    groups: dict[object, list[Passage]] = defaultdict(list)
    for position, passage in enumerate(timeline):
        key = (passage.holder_id, passage.place, passage.certainty) if passage.direction == "in" else position
        groups[key].append(passage)
    return list(groups.values())


def _senders(total: Total, holders: dict[str, Holding]) -> str:
    def named(ids: set[str]) -> str:
        if len(ids) == 1:
            return shorten(holders[min(ids)].title, NAME_CHARS)
        return f"{len(ids):,} runs or files"

    if total.seen_ids and total.possible_ids:
        return f"{named(total.seen_ids)}, and possibly {len(total.possible_ids):,} more"
    return named(total.seen_ids or total.possible_ids)


def _value_index(text: str) -> int | None:
    if not text:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise BadRequest("Choose one of the trace's values from the list.", param="value")
    return int(text)


def _page_of(request: PageRequest, name: str, rows: list[Any]) -> dict[str, Any]:
    """Return one page of a table, with the queries for the pages beside it. Each table has a parameter of its own."""
    shown = Paginator(rows, ROWS_SHOWN).get_page(request.GET.get(name))
    return {
        "name": name,
        "rows": shown,
        "previous": _query_with(request, name, shown.number - 1) if shown.has_previous() else None,
        "next": _query_with(request, name, shown.number + 1) if shown.has_next() else None,
    }


def _query_with(request: PageRequest, name: str, number: int) -> str:
    return urlencode({**request.GET.dict(), name: number})
