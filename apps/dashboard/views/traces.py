"""Traces, which search the stored data for a person's values: starting one, and reading its hits."""

from collections import Counter, defaultdict
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Count, Q, QuerySet, Sum
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.compliance import casework, value_lists
from apps.compliance.models import DeletionRequest, Hit, Trace
from apps.compliance.stores.registry import STORES_BY_NAME
from apps.compliance.trace.request import findings_of, forget_traces, hits_of, start_trace
from apps.compliance.value_lists import Column
from apps.core.errors import BadRequest
from apps.core.host_names import trimmed
from apps.core.paging import paginate
from apps.dashboard.forms import Form, Lines, Text
from apps.dashboard.page_views import PageRequest, page
from apps.runs.models import Run

TRACES_SHOWN = 25
RUNS_SHOWN = 100
HITS_SHOWN = 30
GAPS_SHOWN = 100


def _metadata_pair(line: str) -> tuple[str, str]:
    key, equals_sign, value = line.partition("=")
    if not equals_sign or not trimmed(key):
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
        _metadata_pair,
        label="Only runs with this metadata",
        rows=1,
        placeholder="customer = 4711",
        help_text="Without values, it picks all such runs.",
    )

    def columns(self) -> list[Column]:
        pasted = value_lists.from_pasted(self.cleaned_data["values"])
        file = self.cleaned_data["file"]
        if not file:
            return pasted
        from_file = value_lists.from_file(file.read(value_lists.MAX_FILE_BYTES + 1))
        if not from_file:
            raise BadRequest("The file has no values.")
        return [*pasted, *from_file]


@page("GET", "POST")
def trace_list(request: PageRequest) -> HttpResponse:
    """List the traces, and start one.

    A file, or a list with several columns, takes two steps. The page first shows the columns, and the person ticks
    those to search for and sends them back as `checked`.
    """
    visible = casework.visible(Trace, request.access)
    form = TraceForm(request.POST or None, request.FILES or None)
    context: dict[str, Any] = {"form": form, "shown": None}
    if request_id := request.POST.get("request"):
        context["shown"] = casework.get(DeletionRequest, request.access, request_id)
    if form.is_valid():
        with form.showing_errors():
            if "checked" in request.POST:
                columns = _checked_columns(request)
                ticked_numbers = request.POST.getlist("use")
                context["columns"] = columns
                context["used"] = ticked_numbers
                return _start_trace(request, form, _ticked_values(columns, ticked_numbers))
            columns = form.columns()
            if not form.cleaned_data["file"] and len(columns) <= 1:
                return _start_trace(request, form, columns[0].values if columns else [])
            context["columns"] = columns
            context["used"] = ["0"] if len(columns) == 1 else []
    after = request.GET.get("after")
    context["page"] = paginate(with_counts(visible), limit=TRACES_SHOWN, after=after, newest_first=True)
    return render(request, "compliance/traces.html", context, status=form.status)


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


def _start_trace(request: PageRequest, form: TraceForm, values: list[str]) -> HttpResponse:
    started = start_trace(
        access=request.access,
        values=values,
        metadata=dict(form.cleaned_data["metadata"]),
        request_id=request.POST.get("request", ""),
    )
    return redirect("trace", started.id)


def _checked_columns(request: PageRequest) -> list[Column]:
    columns = []
    for heading, text in zip(request.POST.getlist("heading"), request.POST.getlist("column"), strict=False):
        values = [line for line in text.splitlines() if trimmed(line)]
        columns.append(Column(heading, values))
    return columns


def _ticked_values(columns: list[Column], ticked_numbers: list[str]) -> list[str]:
    values: list[str] = []
    for number, column in enumerate(columns):
        if str(number) in ticked_numbers:
            values += column.values
    if not values:
        raise BadRequest("Tick the columns to search for.")
    return values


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
