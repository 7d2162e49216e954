"""The inbox's filters, its rows, and what came of the requests that are decided."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from django import forms
from django.core.signing import Signer
from django.db.models import Count, Q, QuerySet, Sum

from apps.approvals.models import Approval
from apps.audit.models import Entry
from apps.core.text import decode
from apps.dashboard.ansi import plain, split_lines
from apps.dashboard.forms import as_choices
from apps.dashboard.request_cards import RequestCard
from apps.dashboard.run_filters import RunFilters
from apps.egress.models import Connection, Outcome, RequestRecord
from apps.pull_requests.models import PullRequest
from apps.runs.models import Artifact, ToolCall
from apps.runs.output import excerpts

KINDS = ("command", "stdin", "patch", "network", "request", "push", "pull_request", "function", "mcp", "export", "port")
SHOWN_OUTPUT_LINES = 3
SHOWN_OUTPUT_CHARS = 400


class InboxFilters(RunFilters):
    q = forms.CharField(
        label="Search", required=False, widget=forms.SearchInput({"placeholder": "A command, host or title"})
    )
    kind = forms.ChoiceField(required=False, choices=[("", "Any"), *as_choices(KINDS)])
    risk = forms.ChoiceField(required=False, choices=[("", "Any"), ("marked", "Marked"), ("unmarked", "Not marked")])
    owner = forms.ChoiceField(required=False)
    project = forms.ChoiceField(required=False)
    run = forms.CharField(required=False, widget=forms.HiddenInput)

    @property
    def wanted(self) -> dict[str, Any]:
        """The filters that are set to a valid value."""
        self.is_valid()  # this fills `cleaned_data`
        return {name: value for name, value in self.cleaned_data.items() if value}

    @property
    def has_sealed_filter(self) -> bool:
        return "q" in self.wanted or "risk" in self.wanted

    def apply_in_sql(self, approvals: QuerySet[Approval]) -> QuerySet[Approval]:
        approvals = approvals.filter(self.owner_and_project("run__"))
        if kind := self.wanted.get("kind"):
            approvals = approvals.filter(kind=kind)
        if run_id := self.wanted.get("run"):
            approvals = approvals.filter(run_id=run_id)
        return approvals

    def matches_sealed(self, approval: Approval) -> bool:
        """Apply the filters on sealed fields, which SQL can't compare."""
        if words := self.wanted.get("q", "").casefold():
            texts = (approval.action.summary, approval.run.title)
            if not any(words in text.casefold() for text in texts):
                return False
        risk = self.wanted.get("risk")
        if risk == "marked":
            return bool(approval.risks)
        if risk == "unmarked":
            return not approval.risks
        return True


@dataclass
class InboxRow:
    """The requests for the same action on the same pinned files, in one project. The key stays as they come and go."""

    key: str
    requests: list[RequestCard] = field(default_factory=list)

    @property
    def pending(self) -> list[RequestCard]:
        return [each for each in self.requests if each.approval.is_pending]

    @property
    def decidable(self) -> list[RequestCard]:
        return [each for each in self.pending if not each.refusal]

    @property
    def has_risk(self) -> bool:
        return any(each.approval.risks for each in self.pending)

    @property
    def shown(self) -> RequestCard:
        """The request that stands for the row."""
        if self.decidable:
            return self.decidable[0]
        if self.pending:
            return self.pending[0]
        return self.requests[-1]


def group_into_rows(cards: Sequence[RequestCard]) -> list[InboxRow]:
    rows: dict[str, InboxRow] = {}
    for card in cards:
        key = _row_key(card.approval)
        if key not in rows:
            rows[key] = InboxRow(key)
        rows[key].requests.append(card)
    return list(rows.values())


def _row_key(approval: Approval) -> str:
    action = approval.action.model_dump_json(exclude={"justification", "session_id"})
    return Signer(salt="inbox").signature(approval.run.project_id + action)[:16]


def results_by_approval(approvals: Sequence[Approval]) -> dict[str, dict[str, Any]]:
    """Return what each approval led to, by its id. The number of queries is the same for any number of approvals."""
    return (
        _call_results(approvals)
        | _connection_results(approvals)
        | _request_results(approvals)
        | _download_results(approvals)
        | _pull_request_results(approvals)
    )


def _call_results(approvals: Sequence[Approval]) -> dict[str, dict[str, Any]]:
    item_ids = [approval.item_id for approval in approvals]
    approval_ids = [approval.id for approval in approvals]
    calls = list(ToolCall.objects.filter(item_id__in=item_ids, approval_id__in=approval_ids))
    outputs = excerpts(calls)
    return {call.approval_id: {"call": call, "output": _end_of(outputs[call.id])} for call in calls}


def _end_of(output: bytes) -> str:
    lines = split_lines(plain(decode(output)))
    return "\n".join(lines[-SHOWN_OUTPUT_LINES:])[-SHOWN_OUTPUT_CHARS:]


def _connection_results(approvals: Sequence[Approval]) -> dict[str, dict[str, Any]]:
    allowed = Connection.objects.filter(_under(approvals), verdict=Outcome.ALLOWED)
    totals = allowed.values("approval_id").annotate(
        count=Count("id"), sent=Sum("sent_bytes"), received=Sum("received_bytes")
    )
    return {row["approval_id"]: {"connections": row} for row in totals}


def _request_results(approvals: Sequence[Approval]) -> dict[str, dict[str, Any]]:
    sent = RequestRecord.objects.filter(_under(approvals), verdict=Outcome.ALLOWED)
    return {row["approval_id"]: {"request": row} for row in sent.values("approval_id", "status", "cause")}


def _download_results(approvals: Sequence[Approval]) -> dict[str, dict[str, Any]]:
    approval_by_artifact = dict(Artifact.objects.filter(_under(approvals)).values_list("id", "approval_id"))
    run_ids = {approval.run_id for approval in approvals}
    downloads = Entry.objects.filter(
        run_id__in=run_ids, action="artifact.downloaded", subject_id__in=approval_by_artifact
    )
    counts = downloads.values_list("subject_id").annotate(Count("id"))
    return {approval_by_artifact[artifact_id]: {"downloads": count} for artifact_id, count in counts}


def _pull_request_results(approvals: Sequence[Approval]) -> dict[str, dict[str, Any]]:
    requests = PullRequest.objects.filter(_under(approvals)).select_related("approval", "run")
    return {request.approval_id: {"pull": request} for request in requests}


def _under(approvals: Sequence[Approval]) -> Q:
    """Select the connections, requests or artifacts that these approvals answered."""
    return Q(run_id__in={each.run_id for each in approvals}, approval_id__in=[each.id for each in approvals])
