from collections import Counter, defaultdict
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Count, Q, QuerySet, Sum
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.compliance import casework, traces, value_lists
from apps.compliance.models import DeletionRequest, Hit, Trace
from apps.compliance.stores.registry import BY_NAME
from apps.compliance.value_lists import Column
from apps.core.errors import BadRequest
from apps.core.hosts import trimmed
from apps.core.paging import paginate
from apps.dashboard.forms import Form, Lines, Text
from apps.dashboard.guard import PageRequest, page
from apps.runs.models import Run

RUNS_SHOWN, HITS_SHOWN, GAPS_SHOWN = 100, 30, 100


def _pair(line: str) -> tuple[str, str]:
    key, is_split, value = line.partition("=")
    if not is_split or not trimmed(key):
        raise ValueError("write it as name = value")
    return trimmed(key), trimmed(value)


class TraceForm(Form):
    values = Text(
        label="Values to look for",
        required=False,
        placeholder="An email address, a customer id, a name",
        help_text="One on each line. Letter case doesn't matter.",
    )
    file = forms.FileField(label="Or a list from a spreadsheet, as CSV", required=False)
    metadata = Lines(
        _pair,
        label="Only runs with this metadata",
        rows=1,
        placeholder="customer = 4711",
        help_text="Without values, it picks all such runs.",
    )

    def columns(self) -> list[Column]:
        file, pasted = self.cleaned_data["file"], value_lists.from_pasted(self.cleaned_data["values"])
        listed = value_lists.from_file(file.read(value_lists.MAX_FILE_BYTES + 1)) if file else []
        if file and not listed:
            raise BadRequest("The file has no values.")
        return [*pasted, *listed]


@page("GET", "POST")
def trace_list(request: PageRequest) -> HttpResponse:
    access, request_id = request.access, request.POST.get("request", "")
    ours = casework.visible(Trace, access)
    form = TraceForm(request.POST or None, request.FILES or None)
    context: dict[str, Any] = {"form": form, "shown": request_id and casework.get(DeletionRequest, access, request_id)}
    if form.is_valid():
        with form.showing_errors():
            if is_checked := "checked" in request.POST:
                columns = context["columns"] = _checked_columns(request)
            else:
                columns = form.columns()
            if not is_checked and (form.cleaned_data["file"] or len(columns) > 1):
                context["columns"] = columns
                context["used"] = ["0"] if len(columns) == 1 else []
            else:
                used = context["used"] = request.POST.getlist("use") if is_checked else ["0"]
                values = [value for number, each in enumerate(columns) if str(number) in used for value in each.values]
                if is_checked and not values:
                    raise BadRequest("Tick the columns to search for.")
                metadata = dict(form.cleaned_data["metadata"])
                started = traces.start_trace(access=access, values=values, metadata=metadata, request_id=request_id)
                return redirect("trace", started.id)
    context["page"] = paginate(with_counts(ours), limit=25, after=request.GET.get("after"), newest_first=True)
    return render(request, "compliance/traces.html", context, status=form.status)


@page("GET", "POST")
def trace(request: PageRequest, trace_id: str) -> HttpResponse:
    shown = casework.get(Trace, request.access, trace_id)
    if request.method == "POST":
        traces.forget([shown], actor=request.access.user)
        messages.success(request, "What this trace looked for is destroyed.")
        return redirect("trace", trace_id)
    hits, gaps = traces.hits_of(shown), traces.findings_of([shown]).exclude(gap_count=0)
    with_hits = Run.objects.filter(id__in=hits.values("run_id")).select_related("owner", "project")
    context: dict[str, Any] = {"trace": shown, "run_count": with_hits.count()}
    if shown.finished_at:
        found = paginate(with_hits, limit=RUNS_SHOWN, after=request.GET.get("after"))
        shared = hits.filter(run=None).select_related("upload__owner", "template__project")
        context |= {
            "page": found,
            "groups": _grouped(hits.filter(run__in=found.rows).select_related("run__owner", "run__project")),
            "shared": _grouped(shared),
            "gaps": [(BY_NAME[each.store].label, each) for each in gaps.select_related("run")[:GAPS_SHOWN]],
            "gap_count": gaps.count(),
            "hits_shown": HITS_SHOWN,
        }
    return render(request, "compliance/trace.html", context)


def with_counts(rows: QuerySet[Trace]) -> QuerySet[Trace]:
    hit_count = Count("findings", filter=Q(findings__gap_count=0))
    unsearched = Sum("findings__gap_count", default=0)
    return rows.annotate(hit_count=hit_count, unsearched=unsearched).select_related("request")


def _checked_columns(request: PageRequest) -> list[Column]:
    given = zip(request.POST.getlist("heading"), request.POST.getlist("column"), strict=False)
    return [Column(heading, list(filter(trimmed, text.splitlines()))) for heading, text in given]


def _grouped(hits: QuerySet[Hit]) -> list[tuple[Any, list[tuple[str, Hit]], int]]:
    """What they are in, its first hits with their stores' names, and how many it has."""
    groups: dict[Any, list[tuple[str, Hit]]] = defaultdict(list)
    counts: Counter[Any] = Counter()
    for hit in hits.iterator():
        holder = hit.run or hit.upload or hit.template
        counts[holder] += 1
        if counts[holder] <= HITS_SHOWN:
            groups[holder].append((BY_NAME[hit.store].label, hit))
    return [(holder, first, counts[holder]) for holder, first in groups.items()]
