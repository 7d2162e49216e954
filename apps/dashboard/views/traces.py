"""A trace's page: what it found in the stored data, and what it could not search."""

from collections import Counter, defaultdict
from typing import Any

from django.contrib import messages
from django.db.models import Count, Q, QuerySet, Sum
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.compliance import casework
from apps.compliance.models import Hit, Trace
from apps.compliance.stores.registry import STORES_BY_NAME
from apps.compliance.trace.request import findings_of, forget_traces, hits_of
from apps.core.paging import paginate
from apps.dashboard.page_views import PageRequest, page
from apps.runs.models import Run

RUNS_SHOWN = 100
HITS_SHOWN = 30
GAPS_SHOWN = 100


@page("GET", "POST")
def trace(request: PageRequest, trace_id: str) -> HttpResponse:
    shown = casework.get(Trace, request.access, trace_id)
    if request.method == "POST":
        forget_traces([shown], actor=request.access.user)
        messages.success(request, "What this trace looked for is destroyed.")
        return redirect("trace", trace_id)
    hits = hits_of(shown)
    gaps = findings_of([shown]).exclude(gap_count=0)
    with_hits = Run.objects.filter(id__in=hits.values("run_id")).select_related("owner", "project")
    context: dict[str, Any] = {"trace": shown, "run_count": with_hits.count()}
    if shown.finished_at:
        found = paginate(with_hits, limit=RUNS_SHOWN, after=request.GET.get("after"))
        shared = hits.filter(run=None).select_related("upload__owner", "template__project")
        in_runs = hits.filter(run__in=found.rows).select_related("run__owner", "run__project")
        context |= {
            "page": found,
            "groups": _group_by_holder(in_runs),
            "shared": _group_by_holder(shared),
            "gaps": [(STORES_BY_NAME[each.store].label, each) for each in gaps.select_related("run")[:GAPS_SHOWN]],
            "gap_count": gaps.count(),
            "hits_shown": HITS_SHOWN,
        }
    return render(request, "compliance/trace.html", context)


def with_counts(rows: QuerySet[Trace]) -> QuerySet[Trace]:
    hit_count = Count("findings", filter=Q(findings__gap_count=0))
    unsearched = Sum("findings__gap_count", default=0)
    return rows.annotate(hit_count=hit_count, unsearched=unsearched).select_related("request")


def _group_by_holder(hits: QuerySet[Hit]) -> list[tuple[Any, list[tuple[str, Hit]], int]]:
    """Return each run, upload or template that has hits, with its first hits and their stores' names, and its count."""
    groups: dict[Any, list[tuple[str, Hit]]] = defaultdict(list)
    counts: Counter[Any] = Counter()
    for hit in hits.iterator():
        holder = hit.run or hit.upload or hit.template
        counts[holder] += 1
        if counts[holder] <= HITS_SHOWN:
            groups[holder].append((STORES_BY_NAME[hit.store].label, hit))
    return [(holder, first, counts[holder]) for holder, first in groups.items()]
