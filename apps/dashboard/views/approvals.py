"""The inbox, a request's own page, and deciding.

The inbox has a *queue* of rows, and beside it a *pane*, which shows one request with the steps that led to it.
"""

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
from apps.dashboard.forms import Form, Parsed, Text, as_choices
from apps.dashboard.highlighting import Highlighter
from apps.dashboard.inbox import InboxFilters, InboxRow, group_into_rows, results_by_approval
from apps.dashboard.page_views import PageRequest, action_done, cleaned_or_refuse, page
from apps.dashboard.request_cards import RequestCard, checksum, request_cards_for
from apps.dashboard.steps import CALL_KINDS, shown_items, steps_for
from apps.exports.artifacts import preview_for_review, response_for_review
from apps.lifecycle.decide import deny_all, send_answer
from apps.policy.actions import ActionKind
from apps.runs.models import Item, ItemKind

PENDING_PAGE_SIZE = 200
DECIDED_PAGE_SIZE = 50
MAX_TICKED = 2 * PENDING_PAGE_SIZE
SCAN_LIMIT = 5000
STEPS_BEFORE = 6
DENIALS = ("deny", "question", "end_turn")


class DecisionForm(Form):
    decision = forms.ChoiceField(choices=as_choices([Choice.APPROVE, *DENIALS]))
    digest = forms.CharField()
    shown = forms.CharField(required=False)  # without it, an approval is refused
    reason = Text(required=False, max_length=MAX_REASON_LENGTH)
    scope = forms.ChoiceField(required=False, choices=Scope.choices)
    seconds = forms.IntegerField(required=False, min_value=1, max_value=MAX_SECONDS)
    starts_with = Parsed(lambda text: shlex.join(shlex.split(text)), required=False)

    def answer(self) -> Answer:
        """Return the reviewer's answer, or raise if the form is not valid."""
        values = cleaned_or_refuse(self)
        choice = Choice.DENY if values["decision"] in DENIALS else Choice.APPROVE
        scope = Scope(values["scope"] or Scope.ONCE)
        grant_request = GrantRequest()
        if choice == Choice.APPROVE and scope != Scope.ONCE:
            prefix = shlex.split(values["starts_with"]) or None
            grant_request = GrantRequest(scope, values["seconds"], prefix)
        return Answer(
            choice=choice,
            digest=values["digest"],
            reason=values["reason"],
            grant_request=grant_request,
            is_question=values["decision"] == "question",
            ends_turn=values["decision"] == "end_turn",
            page_fingerprint=values["shown"],
        )


class DenyManyForm(Form):
    reason = Text(required=False, max_length=MAX_REASON_LENGTH)


@page("GET")
def inbox(request: PageRequest) -> HttpResponse:
    if request.GET.get("show") == "closed":
        return _decided_list(request)
    context = _queue_context(request)
    if row := _row_to_open(context["rows"]):
        context |= _pane_context(request, _card_with_evidence(request, row.shown.approval))
    return render(request, "approvals/inbox.html", context)


def _decided_list(request: PageRequest) -> HttpResponse:
    is_closed = ~Q(status=ApprovalStatus.PENDING)
    filters, found = _filtered_page(request, is_closed, limit=DECIDED_PAGE_SIZE, newest_first=True)
    results = results_by_approval(found.rows)
    rows = [(card, results.get(card.approval.id)) for card in request_cards_for(request.access, found.rows)]
    context = {"filters": filters, "page": found, "rows": rows, "shows_closed": True}
    return render(request, "approvals/decided.html", context)


def _row_to_open(rows: list[InboxRow]) -> InboxRow | None:
    """Return the first row that the person can decide, or else the first row."""
    for row in rows:
        if row.decidable:
            return row
    return rows[0] if rows else None


@page("GET")
def queue(request: PageRequest) -> HttpResponse:
    """Render the inbox's rows again. Those in `?keep=` stay once they are decided, so that no row moves."""
    return render(request, "approvals/queue.html", _queue_context(request))


@page("POST")
def deny_many(request: PageRequest) -> HttpResponse:
    ticked = " ".join(request.POST.getlist("ids"))  # one row's box can hold several ids
    ids = [approval_id for approval_id in ticked.split() if approval_id.isidentifier()]
    if not ids:
        raise BadRequest("Nothing is ticked, so nothing was denied.")
    if len(ids) > MAX_TICKED:
        raise BadRequest(f"Nothing was denied: {len(ids):,} requests are ticked, and the most at once is {MAX_TICKED}.")
    reason = cleaned_or_refuse(DenyManyForm(request.POST))["reason"]
    problems = deny_all(access=request.access, approval_ids=ids, reason=reason)
    if problems:
        denied = len(ids) - len(problems)
        outcome = f"{denied} of {len(ids)} were denied." if denied else "Nothing was denied."
        distinct_problems = dict.fromkeys(problems)
        raise Conflict(" ".join([outcome, *distinct_problems]))
    return action_done(request, "/approvals/")


@page("GET")
def detail(request: PageRequest, approval_id: str) -> HttpResponse:
    card = _card_with_evidence(request, get_approval(request.access, approval_id))
    return render(request, "approvals/detail.html", _pane_context(request, card))


@page("GET")
def pane(request: PageRequest, approval_id: str) -> HttpResponse:
    """Render the pane, unless the page already has this `?version=`. With `?part=request`, render only the card."""
    card = _card_with_evidence(request, get_approval(request.access, approval_id))
    version = request.GET.get("version")
    if request.GET.get("part") == "request":
        if version == card.version or not card.approval.is_pending:  # the run's socket brings a closed one
            return HttpResponse(status=204)
        return render(request, "approvals/request.html", {"card": card})
    if version and version == _pane_version(card, _items_before(card.approval)):
        return HttpResponse(status=204)
    return render(request, "approvals/pane.html", _pane_context(request, card))


@page("GET")
def preview(request: PageRequest, approval_id: str) -> HttpResponse:
    approval = get_approval(request.access, approval_id)
    return render(request, "approvals/preview.html", _preview_context(request, approval))


@page("GET")
def file(request: PageRequest, approval_id: str) -> HttpResponseBase:
    return response_for_review(access=request.access, approval=get_approval(request.access, approval_id))


@page("POST")
def decision(request: PageRequest, approval_id: str) -> HttpResponse:
    answer = DecisionForm(request.POST).answer()
    approval = send_answer(access=request.access, approval_id=approval_id, answer=answer)
    if not request.htmx:
        return redirect("approval", approval.id)
    [card] = request_cards_for(request.access, [approval])
    return render(request, "approvals/verdict.html", {"card": card})


def _filtered_page(
    request: PageRequest, condition: Q, *, limit: int, newest_first: bool = False
) -> tuple[InboxFilters, Page[Approval]]:
    filters = InboxFilters(request.GET)
    filters.set_choices_for(request.access)
    found = paginate(
        filters.apply_in_sql(visible_approvals(request.access).filter(condition)),
        limit=limit,
        after=request.GET.get("after"),
        newest_first=newest_first,
        keep=filters.matches_sealed if filters.has_sealed_filter else None,
        scan_limit=SCAN_LIMIT,
    )
    return filters, found


def _queue_context(request: PageRequest) -> dict[str, Any]:
    kept_ids = request.GET.get("keep", "").split(",")[:PENDING_PAGE_SIZE]
    is_listed = Q(status=ApprovalStatus.PENDING) | Q(id__in=kept_ids)
    filters, found = _filtered_page(request, is_listed, limit=PENDING_PAGE_SIZE + len(kept_ids))
    cards = request_cards_for(request.access, found.rows)
    return {"filters": filters, "page": found, "rows": group_into_rows(cards)}


def _card_with_evidence(request: PageRequest, approval: Approval) -> RequestCard:
    [card] = request_cards_for(request.access, [approval], with_evidence=[approval])
    return card


def _items_before(approval: Approval) -> list[Item]:
    """Return the task, and the last steps before the request."""
    earlier = (
        shown_items(approval.run)
        .filter(position__lt=approval.item.position)
        .exclude(kind=ItemKind.REQUEST)
        .order_by("-position")
    )
    last_steps = earlier.exclude(kind=ItemKind.USER)[:STEPS_BEFORE]
    task = earlier.filter(kind=ItemKind.USER)[:1]
    return sorted([*last_steps, *task], key=lambda item: item.position)


def _pane_version(card: RequestCard, items: list[Item]) -> str:
    """Return a checksum that changes whenever the pane must be drawn again."""
    states = []
    for item in items:
        state_of_call = call_state(item.call, card.approval.run) if item.kind in CALL_KINDS else ""
        states.append((item.status, state_of_call))
    return checksum(card.version, states)


def _pane_context(request: PageRequest, card: RequestCard) -> dict[str, Any]:
    approval = card.approval
    run = approval.run
    items = _items_before(approval)
    context = {
        "run": run,
        "card": card,
        "pane_version": _pane_version(card, items),
        "steps": steps_for(request.access, run, items),
        "is_context": True,
        "replacement": run.approval_set.filter(replaces_id=approval.id).first(),
    }
    if approval.kind == ActionKind.EXPORT:
        context |= _preview_context(request, approval)
    return context


def _preview_context(request: PageRequest, approval: Approval) -> dict[str, Any]:
    shown = preview_for_review(access=request.access, approval=approval)
    action = approval.action
    context: dict[str, Any] = {"approval": approval, "preview": shown, "previewed_id": approval.id}
    if not shown or not shown.text:
        context["lines"] = []
    elif action.name:  # the export is a patch of the run's changes
        context["diff_rows"] = list(Highlighter().diff(shown.text, with_names=True))
    else:
        context["lines"] = Highlighter().file(action.summary, shown.text)
    return context
