"""Previewing an erasure, its receipt, and holds."""

import json
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from apps.accounts.models import Role
from apps.approvals.models import Grant
from apps.compliance import casework, erasing, erasure, holds, receipts
from apps.compliance.data_map import data_map
from apps.compliance.models import DeletionRequest, Erasure
from apps.core.downloads import attachment_headers
from apps.core.errors import Conflict
from apps.core.paging import paginate
from apps.dashboard.forms import Form
from apps.dashboard.guard import PageRequest, page


class ReasonForm(Form):
    reason = forms.CharField(
        max_length=casework.MAX_TEXT_LENGTH, help_text="It is kept after the erasure, so leave out the person's data."
    )


@page("GET", "POST")
def preview(request: PageRequest) -> HttpResponse:
    access, given = request.access, request.POST or request.GET
    ids, request_id = [*given.getlist("id"), *given.getlist("also")], given.get("request", "")
    files = [each for each in ids if each.startswith("file_")]
    selection = erasure.select(access, set(ids) - set(files), files)
    for_request = casework.get(DeletionRequest, access, request_id) if request_id else None
    is_confirmed = "confirm" in request.POST
    initial = {"reason": f"Deletion request {for_request.reference}" if for_request else ""}
    form = ReasonForm(request.POST if is_confirmed else None, initial=initial)
    if form.is_valid():
        with form.showing_errors():
            begun = erasure.request_erasure(
                access=access, selection=selection, request_id=request_id, **form.cleaned_data
            )
            return redirect("erasure", begun.id)
    maps = [(run, [each for each in data_map(run) if each.copies]) for run in selection.runs]
    copies = (copy for _, holdings in maps for each in holdings for copy in each.copies)
    left = list(dict.fromkeys(copy for copy in copies if copy.advice and copy.erasable_id not in selection.ids))
    context: dict[str, Any] = {
        "form": form,
        "selection": selection,
        "for_request": for_request,
        "maps": maps,
        "held": [run for run in selection.runs if run.is_held],
        "related": list({copy.erasable_id: copy for copy in left if copy.erasable_id}.values()),
        "outside": [copy for copy in left if not copy.erasable_id],
        "grant_count": Grant.objects.filter(run_id__in=selection.ids).count(),
    }
    return render(request, "compliance/preview.html", context, status=form.status)


@page("GET")
def erasure_list(request: PageRequest) -> HttpResponse:
    rows = casework.visible(Erasure, request.access).defer("receipt")
    found = paginate(rows, limit=50, after=request.GET.get("after"), newest_first=True)
    return render(request, "compliance/erasures.html", {"page": found})


@page("GET", "POST")
def receipt(request: PageRequest, erasure_id: str) -> HttpResponse:
    access = request.access
    if copy_id := request.POST.get("sign_off"):
        receipts.sign_off(access=access, erasure_id=erasure_id, copy_id=copy_id, note=request.POST.get("note", ""))
        messages.success(request, "The copy is signed off.")
        return _back(request, reverse("erasure", args=[erasure_id]))
    if request.method == "POST":
        erasing.retry_now(access=access, erasure_id=erasure_id)
        messages.success(request, "Sandgate tries again now.")
        return redirect("erasure", erasure_id)
    shown = casework.get_erasure(access, erasure_id)
    context = {
        "erasure": shown,
        "stores": [each for each in (shown.receipt or {}).get("stores", []) if "copy" not in each],
        "copies": shown.outside_copies.order_by("id"),
        "is_officer": all(access.has(project_id, Role.COMPLIANCE) for project_id in shown.project_ids),
    }
    return render(request, "compliance/receipt.html", context)


@page("GET")
def receipt_file(request: PageRequest, erasure_id: str) -> HttpResponse:
    if (signed := casework.get_erasure(request.access, erasure_id).receipt) is None:
        raise Conflict("The erasure is still running, so it has no receipt yet.")
    return HttpResponse(json.dumps(signed, indent=1), headers=attachment_headers(f"{erasure_id}.json"))


@page("GET", "POST")
def hold_list(request: PageRequest) -> HttpResponse:
    access, ours = request.access, holds.visible_holds(request.access)
    if hold_id := request.POST.get("release"):
        holds.release_hold(access=access, hold_id=hold_id)
        messages.success(request, "The hold is released.")
    elif request.method == "POST":
        run_ids = [each for each in request.POST.getlist("id") if not each.startswith("file_")]
        placed = holds.place_holds(access=access, run_ids=run_ids, reason=request.POST.get("reason", ""))
        if len(run_ids) < len(request.POST.getlist("id")):
            messages.warning(
                request, "An upload can't be held, so the ticked ones are not. A held run keeps its own copy."
            )
        messages.success(
            request, f"{len(placed):,} run{' is' if len(placed) == 1 else 's are'} now under a legal hold."
        )
    else:
        found = paginate(ours, limit=50, after=request.GET.get("after"), newest_first=True)
        return render(request, "compliance/holds.html", {"page": found})
    return _back(request, reverse("holds"))


def _back(request: PageRequest, otherwise: str) -> HttpResponse:
    url = request.POST.get("back", "")
    return redirect(url if url.startswith("/") and url_has_allowed_host_and_scheme(url, None) else otherwise)
