"""A run's Network tab."""

from django.db.models import Count, Sum
from django.http import HttpResponse
from django.shortcuts import render

from apps.core.paging import paginate
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.run_context import run_context
from apps.egress.models import Connection, Outcome
from apps.runs.opening import open_run

PAGE_SIZE = 100


@page("GET")
def network(request: PageRequest, run_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    verdict = request.GET.get("verdict", "")
    rows = Connection.objects.filter(run=run)
    counts = dict(rows.values_list("verdict").annotate(Count("id")))
    found = paginate(
        rows.filter(verdict=verdict) if verdict else rows,
        limit=PAGE_SIZE,
        after=request.GET.get("after"),
        newest_first=True,
    )
    context = {
        "page": found,
        "verdict": verdict,
        "counts": [(each, counts[each]) for each in Outcome.values if each in counts],
        "totals": rows.aggregate(count=Count("id"), sent=Sum("sent_bytes"), received=Sum("received_bytes")),
    }
    return render(request, "runs/network.html", run_context(request.access, run) | context)
