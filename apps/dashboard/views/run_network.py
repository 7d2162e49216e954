"""A run's Network tab."""

from collections import Counter
from typing import Any

from django.db.models import Count, Q, QuerySet, Sum
from django.http import HttpResponse
from django.shortcuts import render

from apps.core.paging import paginate
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.run_context import run_context
from apps.egress.models import Connection, Outcome, RequestRecord
from apps.runs.opening import open_run

PAGE_SIZE = 100
NOTABLE_REQUESTS = 15


@page("GET")
def network(request: PageRequest, run_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    verdict = request.GET.get("verdict", "")
    shows_requests = request.GET.get("show") == "requests"
    connections = Connection.objects.filter(run=run)
    requests = RequestRecord.objects.filter(run=run)
    rows: QuerySet[Any] = requests if shows_requests else connections
    counts = Counter(_count_by_verdict(requests))
    request_count = counts.total()
    if not shows_requests:
        counts.update(_count_by_verdict(connections))
    found = paginate(
        rows.filter(verdict=verdict) if verdict else rows,
        limit=PAGE_SIZE,
        after=request.GET.get("after"),
        newest_first=True,
    )
    context = {
        "page": found,
        "verdict": verdict,
        "shows_requests": shows_requests,
        "counts": [(each, counts[each]) for each in Outcome.values if each in counts],
        "count": counts.total(),
        "request_count": request_count,
        "totals": connections.aggregate(count=Count("id"), sent=Sum("sent_bytes"), received=Sum("received_bytes")),
    }
    if not shows_requests and not request.GET.get("after"):
        context["notable_requests"] = _notable(requests.filter(verdict=verdict) if verdict else requests)
    return render(request, "runs/network.html", run_context(request.access, run) | context)


def _count_by_verdict(rows: QuerySet[Any]) -> dict[str, int]:
    return dict(rows.values_list("verdict").annotate(Count("id")))


def _notable(requests: QuerySet[RequestRecord]) -> list[RequestRecord]:
    """Return the latest requests. Allowed reads come last, so that an install's downloads don't bury a push."""
    is_routine = Q(is_read=True, verdict=Outcome.ALLOWED)
    return list(requests.alias(is_routine=is_routine).order_by("is_routine", "-id")[:NOTABLE_REQUESTS])
