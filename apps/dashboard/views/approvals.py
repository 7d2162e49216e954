import shlex
from typing import Any

from django import forms
from django.db.models import Q
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render

from apps.approvals.decisions import MAX_REASON_LENGTH, Answer
from apps.approvals.grants import MAX_SECONDS, GrantRequest
from apps.approvals.models import Approval, ApprovalStatus, Choice, Scope
from apps.approvals.selectors import get_approval, visible_approvals
from apps.core.errors import BadRequest, Conflict
from apps.core.paging import Page, paginate
from apps.dashboard.call_states import call_state
from apps.dashboard.forms import Form, Parsed, Text, same
from apps.dashboard.guard import PageRequest, done, page, valid
from apps.dashboard.highlighting import Highlighter
from apps.dashboard.inbox import Filters, folded, results_of
from apps.dashboard.requests import Request, checksum, requests_for
from apps.dashboard.steps import CALL_KINDS, shown_items, steps_for
from apps.exports.artifacts import preview_for_review, response_for_review
from apps.lifecycle.decide import deny_all, send_answer
from apps.policy.actions import ActionKind
from apps.runs.models import Item, ItemKind

PENDING_PAGE, DECIDED_PAGE = 200, 50
MAX_TICKED = 2 * PENDING_PAGE
SCAN_LIMIT = 5000
STEPS_BEFORE = 6
DENIALS = ("deny", "question", "end_turn")


class DecisionForm(Form):
    decision = forms.ChoiceField(choices=same([Choice.APPROVE, *DENIALS]))
    digest = forms.CharField()
    shown = forms.CharField(required=False)  # without it, an approval is refused
    reason = Text(required=False, max_length=MAX_REASON_LENGTH)
    scope = forms.ChoiceField(required=False, choices=Scope.choices)
    seconds = forms.IntegerField(required=False, min_value=1, max_value=MAX_SECONDS)
    starts_with = Parsed(lambda text: shlex.join(shlex.split(text)), required=False)


class DenialsForm(Form):
    reason = Text(required=False, max_length=MAX_REASON_LENGTH)


@page("GET")
def inbox(request: PageRequest) -> HttpResponse:
    if request.GET.get("show") == "closed":
        filters, found = _found(request, ~Q(status=ApprovalStatus.PENDING), DECIDED_PAGE, newest_first=True)
        results = results_of(found.rows)
        rows = [(each, results.get(each.approval.id)) for each in requests_for(request.access, found.rows)]
        return render(
            request, "approvals/decided.html", {"filters": filters, "page": found, "rows": rows, "shows_closed": True}
        )
    context = _queue(request)
    if first := next((row for row in context["rows"] if row.decidable), next(iter(context["rows"]), None)):
        context |= _pane(request, _asked(request, first.shown.approval))
    return render(request, "approvals/inbox.html", context)


@page("GET")
def queue(request: PageRequest) -> HttpResponse:
    """The inbox's rows again. Those in `?keep=` stay after they are decided, so that nothing on the page moves."""
    return render(request, "approvals/queue.html", _queue(request))


@page("POST")
def deny_many(request: PageRequest) -> HttpResponse:
    ids = [id for ticked in request.POST.getlist("ids") for id in ticked.split() if id.isidentifier()]
    if not ids:
        raise BadRequest("Nothing is ticked, so nothing was denied.")
    if len(ids) > MAX_TICKED:
        raise BadRequest(f"Nothing was denied: {len(ids):,} requests are ticked, and the most at once is {MAX_TICKED}.")
    if problems := deny_all(access=request.access, approval_ids=ids, reason=valid(DenialsForm(request.POST))["reason"]):
        denied = len(ids) - len(problems)
        outcome = f"{denied} of {len(ids)} were denied." if denied else "Nothing was denied."
        raise Conflict(" ".join([outcome, *dict.fromkeys(problems)]))
    return done(request, "/approvals/")


@page("GET")
def detail(request: PageRequest, approval_id: str) -> HttpResponse:
    return render(
        request, "approvals/detail.html", _pane(request, _asked(request, get_approval(request.access, approval_id)))
    )


@page("GET")
def pane(request: PageRequest, approval_id: str) -> HttpResponse:
    """The answer is empty if the page already has this `?version=`. A run's page asks for `?part=request`."""
    asked = _asked(request, get_approval(request.access, approval_id))
    version = request.GET.get("version")
    if request.GET.get("part") == "request":
        if version == asked.version or not asked.approval.is_pending:  # the run's socket brings a closed one
            return HttpResponse(status=204)
        return render(request, "approvals/request.html", {"asked": asked})
    if version and version == _pane_version(asked, _items_before(asked.approval)):
        return HttpResponse(status=204)
    return render(request, "approvals/pane.html", _pane(request, asked))


@page("GET")
def preview(request: PageRequest, approval_id: str) -> HttpResponse:
    return render(request, "approvals/preview.html", _preview(request, get_approval(request.access, approval_id)))


@page("GET")
def file(request: PageRequest, approval_id: str) -> HttpResponseBase:
    return response_for_review(access=request.access, approval=get_approval(request.access, approval_id))


@page("POST")
def decision(request: PageRequest, approval_id: str) -> HttpResponse:
    given = valid(DecisionForm(request.POST))
    choice, scope = Choice.DENY if given["decision"] in DENIALS else Choice.APPROVE, Scope(given["scope"] or "once")
    is_grant = choice == Choice.APPROVE and scope != Scope.ONCE
    answer = Answer(
        choice=choice,
        digest=given["digest"],
        reason=given["reason"],
        wish=GrantRequest(scope, given["seconds"], shlex.split(given["starts_with"]) or None)
        if is_grant
        else GrantRequest(),
        is_question=given["decision"] == "question",
        ends_turn=given["decision"] == "end_turn",
        shown=given["shown"],
    )
    approval = send_answer(access=request.access, approval_id=approval_id, answer=answer)
    if not request.htmx:
        return redirect("approval", approval.id)
    return render(request, "approvals/verdict.html", {"asked": requests_for(request.access, [approval])[0]})


def _found(request: PageRequest, which: Q, limit: int, **options: Any) -> tuple[Filters, Page[Approval]]:
    filters = Filters(request.GET)
    filters.offer_those_of(request.access)
    approvals = filters.narrowed(visible_approvals(request.access).filter(which))
    keep = filters.keeps if filters.wanted.keys() & {"q", "risk"} else None
    return filters, paginate(
        approvals, limit=limit, after=request.GET.get("after"), keep=keep, scan_limit=SCAN_LIMIT, **options
    )


def _queue(request: PageRequest) -> dict[str, Any]:
    kept = request.GET.get("keep", "").split(",")[:PENDING_PAGE]
    filters, found = _found(request, Q(status=ApprovalStatus.PENDING) | Q(id__in=kept), PENDING_PAGE + len(kept))
    return {"filters": filters, "page": found, "rows": folded(requests_for(request.access, found.rows))}


def _asked(request: PageRequest, approval: Approval) -> Request:
    return requests_for(request.access, [approval], with_evidence=[approval])[0]


def _items_before(approval: Approval) -> list[Item]:
    """Return the task, and the last steps before the request."""
    earlier = (
        shown_items(approval.run)
        .filter(position__lt=approval.item.position)
        .exclude(kind=ItemKind.REQUEST)
        .order_by("-position")
    )
    latest = [*earlier.exclude(kind=ItemKind.USER)[:STEPS_BEFORE], *earlier.filter(kind=ItemKind.USER)[:1]]
    return sorted(latest, key=lambda item: item.position)


def _pane_version(asked: Request, items: list[Item]) -> str:
    run = asked.approval.run
    states = [(item.status, call_state(item.call, run) if item.kind in CALL_KINDS else "") for item in items]
    return checksum(asked.version, states)


def _pane(request: PageRequest, asked: Request) -> dict[str, Any]:
    approval, run = asked.approval, asked.approval.run
    items = _items_before(approval)
    context = {
        "run": run,
        "asked": asked,
        "pane_version": _pane_version(asked, items),
        "steps": steps_for(request.access, run, items),
        "is_context": True,
        "replacement": run.approval_set.filter(replaces_id=approval.id).first(),
    }
    return context | (_preview(request, approval) if approval.kind == ActionKind.EXPORT else {})


def _preview(request: PageRequest, approval: Approval) -> dict[str, Any]:
    shown, action = preview_for_review(access=request.access, approval=approval), approval.action
    context = {"approval": approval, "preview": shown, "previewed_id": approval.id}
    if shown and shown.text and action.name:
        return context | {"diff_rows": list(Highlighter().diff(shown.text, with_names=True))}
    return context | {"lines": Highlighter().file(action.summary, shown.text) if shown and shown.text else []}
