"""What a trace or a request could not search: listing it, downloading a file of it, and clearing it."""

from urllib.parse import urlencode

from django import forms
from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.utils import timezone

from apps.compliance import casework
from apps.compliance.clearings import GapChoice, clear_gaps
from apps.compliance.models import DeletionRequest, Hit, Trace
from apps.compliance.trace.gaps import current_gaps, gaps_of, get_gap, read_gap
from apps.core.errors import BadRequest, Conflict
from apps.dashboard.forms import Form
from apps.dashboard.gap_list import list_gaps
from apps.dashboard.page_views import PageRequest, cleaned_or_refuse, page
from apps.dashboard.ticks import ticked_ids
from apps.exports.stored_files import stored_file_response


class FilterForm(Form):
    holder_id = forms.CharField(required=False)
    cause = forms.CharField(required=False)
    after = forms.CharField(required=False)


class ClearingForm(FilterForm):
    listed_at = forms.DateTimeField()
    note = forms.CharField(required=False)  # `clear_gaps` says what it needs


@page("GET", "POST")
def request_gaps(request: PageRequest, request_id: str) -> HttpResponse:
    shown = casework.get(DeletionRequest, request.access, request_id)
    if request.method == "POST":
        return _clear(request, shown.id, trace_id="")
    return _show(request, shown, trace=None)


@page("GET", "POST")
def trace_gaps(request: PageRequest, trace_id: str) -> HttpResponse:
    trace = casework.get(Trace, request.access, trace_id)
    if request.method != "POST":
        return _show(request, trace.request, trace)
    if not trace.request_id:
        raise Conflict("This trace belongs to no deletion request, so nothing waits to be cleared.")
    return _clear(request, trace.request_id, trace.id)


@page("GET")
def gap_file(request: PageRequest, trace_id: str, gap_id: str) -> HttpResponseBase:
    hit = get_gap(casework.get(Trace, request.access, trace_id), gap_id)
    gap = read_gap(hit)
    return stored_file_response(
        access=request.access, holder_id=hit.holder_id, store=hit.store, path=gap.path, version=gap.version
    )


def _show(request: PageRequest, for_request: DeletionRequest | None, trace: Trace | None) -> HttpResponse:
    listed_at = timezone.now()
    gaps: QuerySet[Hit]
    if trace:
        gaps = gaps_of(trace)
    else:
        assert for_request is not None
        gaps = current_gaps(list(for_request.traces.all()))
    context = {
        "for_request": for_request,
        "trace": trace,
        "gaps": list_gaps(gaps, listed_at, **cleaned_or_refuse(FilterForm(request.GET))),
    }
    return render(request, "compliance/not_searched.html", context)


def _clear(request: PageRequest, request_id: str, trace_id: str) -> HttpResponse:
    sent = cleaned_or_refuse(ClearingForm(request.POST))
    ids: list[str] | None = ticked_ids(request.POST)
    if request.POST.get("clear") == "all":
        ids = [sent["holder_id"]] if sent["holder_id"] else None
    elif not ids:
        raise BadRequest("Tick what to clear.")
    choice = GapChoice(ids=ids, trace_id=trace_id, cause=sent["cause"], listed_at=sent["listed_at"])
    clearing = clear_gaps(access=request.access, request_id=request_id, choice=choice, note=sent["note"])
    messages.success(request, f"Cleared, with your note: {clearing.count:,}.")
    query = urlencode({name: sent[name] for name in FilterForm.base_fields if sent[name]})
    return redirect(f"{request.path}?{query}" if query else request.path)
