"""Deletion requests: listing and opening them, reassigning and closing one, and its receipt."""

import json
from collections import Counter
from datetime import timedelta

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from apps.compliance import casework, requests
from apps.compliance.counting import ids_in_words
from apps.compliance.models import DeletionRequest, Erasure, ErasureStatus, OutsideCopy, officers_projects
from apps.compliance.request_receipts import SEE_CLOSING_NOTE
from apps.compliance.trace.found_holders import UNDER_HOLD, holders_with_hits
from apps.compliance.trace.gaps import count_newer_than
from apps.core.downloads import attachment_headers
from apps.core.paging import paginate
from apps.dashboard.forms import Day, Form, Text, as_choices
from apps.dashboard.page_views import PageRequest, cleaned_or_refuse, page
from apps.dashboard.receipt_summary import summarize
from apps.dashboard.views.new_trace import TraceForm
from apps.dashboard.views.traces import with_counts

USUAL_DAYS = 30
PAGE_SIZE = 25
HOLDERS_NAMED = 10


class AssignmentForm(Form):
    owner = forms.ChoiceField()
    due_on = Day(label="Due date")


class RequestForm(AssignmentForm):
    reference = forms.CharField(
        max_length=200, help_text="Your ticket's number. It is kept, so don't use the person's name."
    )
    field_order = ("reference",)


class ClosingForm(Form):
    note = Text(label="Closing note", rows=2, required=False, max_length=casework.MAX_TEXT_LENGTH)


class ShownAtForm(Form):
    shown_at = forms.DateTimeField(required=False)


@page("GET", "POST")
def request_list(request: PageRequest) -> HttpResponse:
    access = request.access
    initial = {"owner": access.user.username, "due_on": timezone.now().date() + timedelta(days=USUAL_DAYS)}
    form = RequestForm(request.POST or None, initial=initial)
    _set_owner_choices(form, officers_projects(access))
    if form.is_valid():
        with form.showing_errors():
            created = requests.create_request(access=access, **form.cleaned_data)
            return redirect("deletion_request", created.id)
    visible = casework.visible(DeletionRequest, access).select_related("owner")
    incomplete = casework.visible(Erasure, access).filter(status=ErasureStatus.INCOMPLETE).order_by("id")
    closed = visible.exclude(closed_at=None)
    context = {
        "form": form,
        "open": visible.filter(closed_at=None).order_by("due_on", "id"),
        "page": paginate(closed, limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True),
        "incomplete": list(incomplete.only("created_at")),
    }
    return render(request, "compliance/requests.html", context, status=form.status)


@page("GET", "POST")
def deletion_request(request: PageRequest, request_id: str) -> HttpResponse:
    access = request.access
    action = request.POST.get("action")
    shown = casework.get(DeletionRequest, access, request_id)
    initial = {"owner": shown.owner.username, "due_on": shown.due_on}
    assignment = AssignmentForm(request.POST if action == "assign" else None, initial=initial)
    _set_owner_choices(assignment, shown.project_ids)
    if action == "assign":
        requests.reassign_request(access=access, request_id=request_id, **cleaned_or_refuse(assignment))
        messages.success(request, "The owner and the date are saved.")
        return redirect("deletion_request", request_id)
    closing = ClosingForm(request.POST if action == "close" else None)
    if closing.is_valid():
        seen = cleaned_or_refuse(ShownAtForm(request.POST))
        with closing.showing_errors():
            requests.close_request(access=access, request_id=request_id, **closing.cleaned_data, **seen)
            messages.success(request, "The request is closed, and the values that were traced are destroyed.")
            return redirect("deletion_request", request_id)
    shown_at = timezone.now()
    standing = requests.progress_of(shown)
    traces = list(with_counts(shown.traces.order_by("id")).defer(None))
    all_erasures = list(requests.erasures_of(shown).defer("receipt"))
    erasures = [erasure for erasure in all_erasures if casework.covers(shown, erasure)]
    found = holders_with_hits(*traces) if standing.unerased else []
    reasons = Counter(each.why_kept for each in found)
    to_decide = reasons.pop("", 0)
    if to_decide and shown.closed_at:
        reasons[SEE_CLOSING_NOTE] = to_decide
    context = {
        "shown": shown,
        "is_traced": standing.has_traced and not standing.running_traces,
        "to_decide": to_decide,
        "undecided": [each.holder for each in found if each.is_suggested][:HOLDERS_NAMED],
        "are_gaps_settled": not standing.open_gaps,
        "kept": list(reasons.items()),
        "under_hold": UNDER_HOLD,
        "clearings": shown.clearings.order_by("id"),
        "standing": standing,
        "shown_at": shown_at,
        "traces": traces,
        "newer": count_newer_than(traces) if shown.is_open else 0,
        "erasures": erasures,
        "wider_erasures": [erasure for erasure in all_erasures if erasure not in erasures],
        "copies": OutsideCopy.objects.filter(erasure__in=erasures).order_by("id"),
        "trace_form": TraceForm(),
        "assignment": assignment,
        "closing": closing,
    }
    return render(request, "compliance/request.html", context, status=closing.status)


@page("GET")
def receipt(request: PageRequest, request_id: str) -> HttpResponse:
    shown = casework.get(DeletionRequest, request.access, request_id)
    signed = requests.receipt_of(shown)
    context = {
        "receipt": signed,
        "summary": summarize(signed),
        "erasures": [(erasure, ids_in_words(erasure["erased_ids"])) for erasure in signed["erasures"]],
    }
    return render(request, "compliance/request_receipt.html", context)


@page("GET")
def receipt_file(request: PageRequest, request_id: str) -> HttpResponse:
    signed = requests.receipt_of(casework.get(DeletionRequest, request.access, request_id))
    return HttpResponse(json.dumps(signed, indent=1), headers=attachment_headers(f"{request_id}.json"))


def _set_owner_choices(form: Form, project_ids: list[str]) -> None:
    names = requests.possible_owners(project_ids).values_list("username", flat=True)
    form.set_choices("owner", as_choices(names))
