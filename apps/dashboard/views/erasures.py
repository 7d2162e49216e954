"""The list of erasures, their receipts, and the legal holds that prevent one."""

import json

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from apps.accounts.models import Role
from apps.compliance import casework, holds, receipts
from apps.compliance.erasure.execute import retry_now
from apps.compliance.models import Erasure
from apps.core.downloads import attachment_headers
from apps.core.errors import Conflict
from apps.core.paging import paginate
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.ticks import ticked_ids
from apps.runs.models import Run

PAGE_SIZE = 50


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
        return redirect_back(request, reverse("erasure", args=[erasure_id]))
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
    return redirect_back(request, reverse("holds"))


def _place_holds(request: PageRequest) -> None:
    ids = ticked_ids(request.POST)
    run_ids = [each for each in ids if each.startswith(f"{Run.id_prefix}_")]
    placed = holds.place_holds(access=request.access, run_ids=run_ids, reason=request.POST.get("reason", ""))
    if len(run_ids) < len(ids):
        messages.warning(
            request, "Only runs can be held, so the rest is not. A held run keeps its own copy of an upload."
        )
    runs_are = "run is" if len(placed) == 1 else "runs are"
    messages.success(request, f"{len(placed):,} {runs_are} now under a legal hold.")


def redirect_back(request: PageRequest, otherwise: str) -> HttpResponse:
    """Redirect to the page that the form names, but never to another site."""
    url = request.POST.get("back", "")
    is_own_page = url.startswith("/") and url_has_allowed_host_and_scheme(url, None)
    return redirect(url if is_own_page else otherwise)
