"""Previewing an erasure, its receipt, and the legal holds that prevent one."""

import json
from collections.abc import Collection
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from apps.accounts.models import Role
from apps.approvals.models import Grant
from apps.compliance import casework, holds, receipts
from apps.compliance.data_map import StoreContents, data_map
from apps.compliance.erasure.execute import retry_now
from apps.compliance.erasure.request import request_erasure
from apps.compliance.erasure.selection import select_for_erasure
from apps.compliance.models import DeletionRequest, Erasure
from apps.compliance.stores.interface import Copy
from apps.core.downloads import attachment_headers
from apps.core.errors import Conflict
from apps.core.paging import paginate
from apps.dashboard.forms import Form
from apps.dashboard.page_views import PageRequest, page
from apps.runs.models import Run

PAGE_SIZE = 50
UPLOAD_ID_PREFIX = "file_"


class ReasonForm(Form):
    reason = forms.CharField(
        max_length=casework.MAX_TEXT_LENGTH, help_text="It is kept after the erasure, so leave out the person's data."
    )


@page("GET", "POST")
def preview(request: PageRequest) -> HttpResponse:
    access = request.access
    parameters = request.POST or request.GET
    ids = [*parameters.getlist("id"), *parameters.getlist("also")]
    selection = select_for_erasure(access, ids)
    request_id = parameters.get("request", "")
    for_request = casework.get(DeletionRequest, access, request_id) if request_id else None
    is_confirmed = "confirm" in request.POST
    initial = {"reason": f"Deletion request {for_request.reference}" if for_request else ""}
    form = ReasonForm(request.POST if is_confirmed else None, initial=initial)
    if form.is_valid():
        with form.showing_errors():
            begun = request_erasure(access=access, selection=selection, request_id=request_id, **form.cleaned_data)
            return redirect("erasure", begun.id)
    maps = [(run, _holdings_with_copies(run)) for run in selection.runs]
    remaining = _copies_that_remain(maps, selection.ids)
    related_by_id = {copy.erasable_id: copy for copy in remaining if copy.erasable_id}
    context: dict[str, Any] = {
        "form": form,
        "selection": selection,
        "for_request": for_request,
        "maps": maps,
        "held": [run for run in selection.runs if run.is_held],
        "related": list(related_by_id.values()),
        "outside": [copy for copy in remaining if not copy.erasable_id],
        "grant_count": Grant.objects.filter(run_id__in=selection.ids).count(),
    }
    return render(request, "compliance/preview.html", context, status=form.status)


def _holdings_with_copies(run: Run) -> list[StoreContents]:
    return [holding for holding in data_map(run) if holding.copies]


def _copies_that_remain(maps: list[tuple[Run, list[StoreContents]]], erased_ids: Collection[str]) -> list[Copy]:
    """Return each copy that this erasure would leave and that someone has to deal with, once."""
    copies: list[Copy] = []
    for _run, holdings in maps:
        for holding in holdings:
            copies += [copy for copy in holding.copies if copy.advice and copy.erasable_id not in erased_ids]
    return list(dict.fromkeys(copies))


@page("GET")
def erasure_list(request: PageRequest) -> HttpResponse:
    rows = casework.visible(Erasure, request.access).defer("receipt")
    found = paginate(rows, limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True)
    return render(request, "compliance/erasures.html", {"page": found})


@page("GET", "POST")
def receipt(request: PageRequest, erasure_id: str) -> HttpResponse:
    access = request.access
    if copy_id := request.POST.get("sign_off"):
        receipts.sign_off(access=access, erasure_id=erasure_id, copy_id=copy_id, note=request.POST.get("note", ""))
        messages.success(request, "The copy is signed off.")
        return _redirect_back(request, reverse("erasure", args=[erasure_id]))
    if request.method == "POST":
        retry_now(access=access, erasure_id=erasure_id)
        messages.success(request, "Sandgate tries again now.")
        return redirect("erasure", erasure_id)
    shown = casework.get_erasure(access, erasure_id)
    stores = shown.receipt.get("stores", []) if shown.receipt else []
    context = {
        "erasure": shown,
        "stores": [store for store in stores if "copy" not in store],
        "copies": shown.outside_copies.order_by("id"),
        "is_officer": all(access.has(project_id, Role.COMPLIANCE) for project_id in shown.project_ids),
    }
    return render(request, "compliance/receipt.html", context)


@page("GET")
def receipt_file(request: PageRequest, erasure_id: str) -> HttpResponse:
    signed = casework.get_erasure(request.access, erasure_id).receipt
    if signed is None:
        raise Conflict("The erasure is still running, so it has no receipt yet.")
    return HttpResponse(json.dumps(signed, indent=1), headers=attachment_headers(f"{erasure_id}.json"))


@page("GET", "POST")
def hold_list(request: PageRequest) -> HttpResponse:
    visible = holds.visible_holds(request.access)
    if request.method != "POST":
        found = paginate(visible, limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True)
        return render(request, "compliance/holds.html", {"page": found})
    if hold_id := request.POST.get("release"):
        holds.release_hold(access=request.access, hold_id=hold_id)
        messages.success(request, "The hold is released.")
    else:
        _place_holds(request)
    return _redirect_back(request, reverse("holds"))


def _place_holds(request: PageRequest) -> None:
    ids = request.POST.getlist("id")
    run_ids = [each for each in ids if not each.startswith(UPLOAD_ID_PREFIX)]
    placed = holds.place_holds(access=request.access, run_ids=run_ids, reason=request.POST.get("reason", ""))
    if len(run_ids) < len(ids):
        messages.warning(request, "An upload can't be held, so the ticked ones are not. A held run keeps its own copy.")
    runs_are = "run is" if len(placed) == 1 else "runs are"
    messages.success(request, f"{len(placed):,} {runs_are} now under a legal hold.")


def _redirect_back(request: PageRequest, otherwise: str) -> HttpResponse:
    """Redirect to the page that the form names, but never to another site."""
    url = request.POST.get("back", "")
    is_own_page = url.startswith("/") and url_has_allowed_host_and_scheme(url, None)
    return redirect(url if is_own_page else otherwise)
