from typing import Any

from django import forms
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render

from apps.approvals.decisions import MAX_REASON_LENGTH, decide
from apps.approvals.models import Approval, ApprovalStatus, Choice
from apps.approvals.selectors import get_approval, visible_approvals
from apps.core.paging import paginate
from apps.dashboard.forms import Form, Text
from apps.dashboard.guard import PageRequest, page, valid
from apps.dashboard.highlighting import Highlighter
from apps.dashboard.steps import requests_for, shown_items, steps_for
from apps.exports.artifacts import preview_for_review, response_for_review
from apps.policy.actions import ActionKind
from apps.runs.models import ItemKind

PAGE_SIZE = 25
STEPS_BEFORE = 6


class DecisionForm(Form):
    decision = forms.ChoiceField(choices=Choice.choices)
    digest = forms.CharField()
    reason = Text(required=False, max_length=MAX_REASON_LENGTH)


@page("GET")
def inbox(request: PageRequest) -> HttpResponse:
    shows_closed = request.GET.get("show") == "closed"
    approvals = visible_approvals(request.access)
    approvals = (approvals.exclude if shows_closed else approvals.filter)(status=ApprovalStatus.PENDING)
    found = paginate(approvals, limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=shows_closed)
    mine_first = sorted(requests_for(request.access, found.rows), key=lambda asked: bool(asked.refusal))
    context = {"page": found, "requests": mine_first, "shows_closed": shows_closed}
    return render(request, "approvals/inbox.html", context)


@page("GET")
def detail(request: PageRequest, approval_id: str) -> HttpResponse:
    approval = get_approval(request.access, approval_id)
    run = approval.run
    earlier = shown_items(run).filter(position__lt=approval.item.position).order_by("-position")
    latest = [*earlier.exclude(kind=ItemKind.USER)[:STEPS_BEFORE], *earlier.filter(kind=ItemKind.USER)[:1]]
    context = {
        "run": run,
        "asked": requests_for(request.access, [approval])[0],
        "steps": steps_for(request.access, run, sorted(latest, key=lambda item: item.position)),
    }
    if approval.kind == ActionKind.EXPORT and not request.htmx:  # a refresh keeps the preview that it has
        context |= _preview(request, approval)
    return render(request, "approvals/detail.html", context)


@page("GET")
def preview(request: PageRequest, approval_id: str) -> HttpResponse:
    return render(request, "approvals/preview.html", _preview(request, get_approval(request.access, approval_id)))


@page("GET")
def file(request: PageRequest, approval_id: str) -> HttpResponseBase:
    return response_for_review(access=request.access, approval=get_approval(request.access, approval_id))


@page("POST")
def decision(request: PageRequest, approval_id: str) -> HttpResponse:
    given = valid(DecisionForm(request.POST))
    approval = decide(
        access=request.access,
        approval_id=approval_id,
        choice=Choice(given["decision"]),
        digest=given["digest"],
        reason=given["reason"],
    )
    if not request.htmx:
        return redirect("approval", approval.id)
    return render(request, "approvals/verdict.html", {"asked": requests_for(request.access, [approval])[0]})


def _preview(request: PageRequest, approval: Approval) -> dict[str, Any]:
    shown, action = preview_for_review(access=request.access, approval=approval), approval.action
    context = {"approval": approval, "preview": shown, "previewed_id": approval.id}
    if shown and shown.text and action.name:
        return context | {"rows": list(Highlighter().diff(shown.text, with_names=True))}
    return context | {"lines": Highlighter().file(action.summary, shown.text) if shown and shown.text else []}
