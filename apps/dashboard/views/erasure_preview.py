"""Previewing an erasure, and confirming it."""

from dataclasses import dataclass

from django import forms
from django.contrib import messages
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse

from apps.accounts.access import Access
from apps.approvals.models import Grant
from apps.compliance import casework
from apps.compliance.data_map import data_map
from apps.compliance.erasure.request import new_erasure, request_erasure
from apps.compliance.erasure.selection import Selection, select_for_erasure
from apps.compliance.holders.interface import Holder
from apps.compliance.models import DeletionRequest, Hit, Trace
from apps.compliance.stores.interface import Copy
from apps.dashboard.forms import Form
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.ticks import ticked_ids
from apps.dashboard.views.erasures import redirect_back

UNFOLDED_ROWS = 25  # a longer list is folded, and doesn't name each run's stores
TRACES_LINKED = 5


class ReasonForm(Form):
    reason = forms.CharField(
        max_length=casework.MAX_TEXT_LENGTH, help_text="It is kept after the erasure, so leave out the person's data."
    )


@dataclass(frozen=True)
class Row:
    holder: Holder
    is_active: bool
    stores: list[str]


@page("GET", "POST")
def preview(request: PageRequest) -> HttpResponse:
    access = request.access
    parameters = request.POST or request.GET
    ids = _chosen_ids(parameters)
    if not ids and "leave_out" in parameters:
        messages.warning(request, "That leaves nothing to erase.")
        return redirect_back(request, reverse("traces"))
    selection = select_for_erasure(access, ids)
    request_id = parameters.get("request", "")
    for_request = casework.get(DeletionRequest, access, request_id) if request_id else None
    usual_reason = f"Deletion request {for_request.reference}" if for_request else ""
    reason = request.POST.get("reason") or usual_reason
    is_confirmed = "confirm" in request.POST
    if is_confirmed and not set(ids) <= set(ticked_ids(parameters)):
        is_confirmed = False
        messages.warning(request, "Nothing is erased yet. What you ticked is now in the preview, so check it again.")
    form = ReasonForm(request.POST if is_confirmed else None, initial={"reason": reason})
    if form.is_valid():
        with form.showing_errors():
            begun = request_erasure(access=access, selection=selection, request_id=request_id, **form.cleaned_data)
            return redirect("erasure", begun.id)
    remaining = _copies_that_remain(selection)
    related_by_id = {copy.erasable_id: copy for copy in remaining if copy.erasable_id}
    outside = [copy for copy in remaining if not copy.erasable_id]
    context = {
        "form": form,
        "selection": selection,
        "in_words": new_erasure(selection, access.user).in_words,
        "for_request": for_request,
        "back": request.POST.get("back", ""),
        "rows": _rows(selection),
        "unfolded_rows": UNFOLDED_ROWS,
        "held": [holder for holder in selection.holders if holder.is_held],
        "related": list(related_by_id.values()),
        "outside": outside,
        "has_outside_details": any(copy.detail for copy in outside),
        "traces": _latest_traces(access, selection),
        "grant_count": Grant.objects.filter(run_id__in=selection.ids).count(),
    }
    return render(request, "compliance/preview.html", context, status=form.status)


def _chosen_ids(parameters: QueryDict) -> list[str]:
    ids = [*ticked_ids(parameters), *parameters.getlist("also"), *parameters.get("add", "").split()]
    left_out = set(parameters.get("leave_out", "").split())
    # The list of what was not searched has a tick for a trace as a whole, which can only be cleared.
    return [each for each in ids if each not in left_out and not each.startswith(f"{Trace.id_prefix}_")]


def _rows(selection: Selection) -> list[Row]:
    runs = {run.id: run for run in selection.runs}
    rows = []
    for holder in selection.holders:
        run = runs.get(holder.id)
        holdings = data_map(run) if run and len(selection.ids) <= UNFOLDED_ROWS else []
        stores = [holding.store.label for holding in holdings if holding.copies and holding.store.is_erased]
        rows.append(Row(holder, is_active=bool(run and run.is_active), stores=stores))
    return rows


def _latest_traces(access: Access, selection: Selection) -> list[Trace]:
    hits = Hit.objects.filter(holder_id__in=selection.key_ids, gap_count=0)
    traces = casework.visible(Trace, access).filter(id__in=hits.values("trace_id")).exclude(finished_at=None)
    return list(traces.defer("value_digests").order_by("-id")[:TRACES_LINKED])


def _copies_that_remain(selection: Selection) -> list[Copy]:
    """Return each copy that this erasure would leave and that someone has to deal with, once."""
    return list(dict.fromkeys(left.copy for left in selection.left_copies()))
