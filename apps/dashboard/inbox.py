"""The inbox's rows: filtered, with repeats folded, and for decided requests what came of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from django import forms
from django.core.signing import Signer
from django.db.models import Count, QuerySet, Sum

from apps.approvals.models import Approval
from apps.audit.models import Entry
from apps.core.text import decode
from apps.dashboard.ansi import plain, split_lines
from apps.dashboard.forms import same
from apps.dashboard.requests import Request
from apps.dashboard.run_filters import RunFilters
from apps.egress.models import Connection, Outcome
from apps.runs.models import Artifact, ToolCall
from apps.runs.output import excerpts

KINDS = ("command", "stdin", "patch", "network", "function", "mcp", "export", "port")
LOOKUPS = {"kind": "kind", "run": "run_id"}
LAST_LINES = 3


class Filters(RunFilters):
    q = forms.CharField(
        label="Search", required=False, widget=forms.SearchInput({"placeholder": "A command, host or title"})
    )
    kind = forms.ChoiceField(required=False, choices=[("", "Any"), *same(KINDS)])
    risk = forms.ChoiceField(required=False, choices=[("", "Any"), ("marked", "Marked"), ("unmarked", "Not marked")])
    owner = forms.ChoiceField(required=False)
    project = forms.ChoiceField(required=False)
    run = forms.CharField(required=False, widget=forms.HiddenInput)

    @property
    def wanted(self) -> dict[str, Any]:
        self.is_valid()
        return {name: value for name, value in self.cleaned_data.items() if value}

    def narrowed(self, approvals: QuerySet[Approval]) -> QuerySet[Approval]:
        plain = {LOOKUPS[name]: value for name, value in self.wanted.items() if name in LOOKUPS}
        return approvals.filter(self.whose("run__"), **plain)

    def keeps(self, approval: Approval) -> bool:
        """For what is sealed, and so can't be compared in SQL."""
        words, risk = self.wanted.get("q", "").casefold(), self.wanted.get("risk")
        is_found = not words or any(words in text.casefold() for text in (approval.action.summary, approval.run.title))
        return is_found and (not risk or bool(approval.risks) == (risk == "marked"))


@dataclass
class Row:
    """Requests for the same action on the same pinned files, in one project. Its key stays as they come and go."""

    key: str
    requests: list[Request] = field(default_factory=list)

    @property
    def pending(self) -> list[Request]:
        return [each for each in self.requests if each.approval.is_pending]

    @property
    def decidable(self) -> list[Request]:
        return [each for each in self.pending if not each.refusal]

    @property
    def has_risk(self) -> bool:
        return any(each.approval.risks for each in self.pending)

    @property
    def shown(self) -> Request:
        return (self.decidable or self.pending or self.requests[::-1])[0]


def folded(requests: Sequence[Request]) -> list[Row]:
    rows: dict[str, Row] = {}
    for request in requests:
        approval = request.approval
        sameness = approval.run.project_id + approval.action.model_dump_json(exclude={"justification", "session_id"})
        key = Signer(salt="inbox").signature(sameness)[:16]
        rows.setdefault(key, Row(key)).requests.append(request)
    return list(rows.values())


def results_of(approvals: Sequence[Approval]) -> dict[str, dict[str, Any]]:
    """By id: what each then did, in a fixed number of queries."""
    ids, runs = [each.id for each in approvals], {each.run_id for each in approvals}
    calls = list(ToolCall.objects.filter(item_id__in=[each.item_id for each in approvals], approval_id__in=ids))
    outputs = excerpts(calls)
    results: dict[str, dict[str, Any]] = {
        call.approval_id: {
            "call": call,
            "output": "\n".join(split_lines(plain(decode(outputs[call.id])))[-LAST_LINES:])[-400:],
        }
        for call in calls
    }
    used = Connection.objects.filter(run_id__in=runs, approval_id__in=ids, verdict=Outcome.ALLOWED).values(
        "approval_id"
    )
    for row in used.annotate(count=Count("id"), sent=Sum("sent_bytes"), received=Sum("received_bytes")):
        results[row["approval_id"]] = {"connections": row}
    artifacts = dict(Artifact.objects.filter(run_id__in=runs, approval_id__in=ids).values_list("id", "approval_id"))
    downloads = Entry.objects.filter(run_id__in=runs, action="artifact.downloaded", subject_id__in=artifacts)
    for artifact_id, count in downloads.values_list("subject_id").annotate(Count("id")):
        results[artifacts[artifact_id]] = {"downloads": count}
    return results
