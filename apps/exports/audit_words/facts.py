"""Loading what a batch of entries speak of, in a fixed number of queries.

Who decided and how a call ended come from other entries, which checkpoints cover. The rest comes from the run's rows.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db.models import Count, F, Lookup, Model, Q, QuerySet, Sum

from apps.approvals.models import Approval, ApprovalStatus, Evidence, Grant, Preview
from apps.audit.models import Entry
from apps.egress.models import Connection, CredentialUse, Outcome, RequestRecord
from apps.pull_requests.models import PullRequest
from apps.runs.models import OPEN_CALL_STATUSES, Artifact, CallStatus, Tombstone, ToolCall
from apps.sealing.values import BrokenSeal

M = TypeVar("M", bound=Model)

APPROVALS = ("approval.partly_approved", "approval.approved")
CLOSINGS = tuple(f"approval.{status}" for status in ApprovalStatus if status != ApprovalStatus.PENDING)
CALL_ENDINGS = tuple(f"tool_call.{status}" for status in CallStatus if status not in OPEN_CALL_STATUSES)
RELATED_ACTIONS = ("approval.requested", "grant.created", *APPROVALS, *CLOSINGS, *CALL_ENDINGS)
VISITS = ("artifact.downloaded", "preview.opened")

Subject = ToolCall | Connection | RequestRecord | Artifact | Preview | PullRequest


@dataclass(frozen=True)
class Traffic:
    """The connections that one approval let through."""

    count: int
    sent: int
    received: int


class Facts:
    def __init__(self, entries: Sequence[Entry], mentioned_ids: Iterable[str]) -> None:
        """`mentioned_ids` are those that the entries' details name, beside their subjects."""
        ids = {*mentioned_ids, *(entry.subject_id for entry in entries)}
        tombstones = Tombstone.objects.filter(_among("run_id", {entry.run_id for entry in entries}))
        self.erased_run_ids = set(tombstones.values_list("run_id", flat=True))
        self.approvals = _by_id(Approval.objects.filter(_with_id(Approval, ids)))
        self._approvals_run_ids = {approval.run_id for approval in self.approvals.values()}
        self._load_subjects(ids)
        self._load_grants(ids)
        self._load_related_entries(ids)
        self._load_traffic()
        self._load_visits()
        evidence = Evidence.objects.filter(_among("approval_id", self.approvals)).defer("sealed_files")
        self.evidence = {each.approval_id: each for each in evidence}

    def about(self, subject_id: str, *actions: str) -> list[Entry]:
        """Return the subject's entries with these actions, oldest first."""
        return [entry for entry in self._related[subject_id] if entry.action in actions]

    def _load_subjects(self, ids: set[str]) -> None:
        approvals = self.approvals.values()
        by_item = _among("item_id", {approval.item_id for approval in approvals})
        calls = ToolCall.objects.filter(_with_id(ToolCall, ids) | by_item)
        calls = calls.defer("sealed_invocation", "sealed_result", "sealed_tail")
        others: list[QuerySet[Any]] = [
            RequestRecord.objects.all(),
            Artifact.objects.all(),
            Preview.objects.select_related("approval", "run"),
            PullRequest.objects.select_related("approval", "run"),
        ]
        self.subjects: dict[str, Subject] = {**_by_id(calls)}
        self.call_by_item = {call.item_id: call for call in calls}
        self.answered_by: dict[str, list[Subject]] = defaultdict(list)  # by approval, without calls and connections
        for rows in others:
            for row in rows.filter(_with_id(rows.model, ids) | self._under_approvals()).order_by("id"):
                self.subjects[row.id] = row
                self.answered_by[row.approval_id].append(row)

    def _load_grants(self, ids: set[str]) -> None:
        answering_ids = {approval.grant_id for approval in self.approvals.values()}
        self.grants = _by_id(Grant.objects.filter(_with_id(Grant, ids | answering_ids) | self._under_approvals()))
        self.grant_made_by = {grant.approval_id: grant for grant in self.grants.values()}

    def _load_related_entries(self, ids: set[str]) -> None:
        grant_ids = _of_kind(Grant, ids) | {approval.grant_id for approval in self.approvals.values()}
        subject_ids = _of_kind(Approval, ids) | _of_kind(ToolCall, self.subjects) | grant_ids | set(self.grant_made_by)
        entries = Entry.objects.filter(_among("subject_id", subject_ids), _among("action", RELATED_ACTIONS))
        self._related: dict[str, list[Entry]] = defaultdict(list)
        for entry in sorted(entries, key=lambda each: each.id):
            self._related[entry.subject_id].append(entry)

        # An approval's first connection is known only from the entry that asked for it.
        self.asker_ids = {}
        for approval in self.approvals.values():
            for request in self.about(approval.id, "approval.requested"):
                self.asker_ids[approval.id] = str((details_of(request) or {}).get("by", ""))
        connection_ids = ids | set(self.asker_ids.values())
        self.subjects |= _by_id(Connection.objects.filter(_with_id(Connection, connection_ids)))

    def _load_traffic(self) -> None:
        got_through = Q(verdict=Outcome.ALLOWED) | Q(sent_bytes__gt=0)  # one that was cut off later counts as refused
        totals = (
            Connection.objects.filter(self._under_approvals(), got_through)
            .values_list("approval_id")
            .annotate(Count("id"), Sum("sent_bytes"), Sum("received_bytes"))
        )
        self.traffic = {approval_id: Traffic(*numbers) for approval_id, *numbers in totals}
        uses = CredentialUse.objects.filter(_among("run_id", self._approvals_run_ids))
        self.run_ids_with_credentials = set(uses.values_list("run_id", flat=True))

    def _load_visits(self) -> None:
        subject_ids = _of_kind(Artifact, self.subjects) | _of_kind(Preview, self.subjects)
        visits = Entry.objects.filter(_among("subject_id", subject_ids), _among("action", VISITS))
        self.visits: dict[str, dict[str, int]] = defaultdict(dict)  # how often, by subject and then by person
        for subject_id, name, count in visits.values_list("subject_id", "actor_name").annotate(Count("id")):
            self.visits[subject_id][name] = count

    def _under_approvals(self) -> Q:
        return _among("run_id", self._approvals_run_ids) & _among("approval_id", self.approvals)


def details_of(entry: Entry) -> dict[str, Any] | None:
    """Return the entry's details, or None if they are erased or their seal is broken."""
    try:
        return entry.details
    except BrokenSeal:
        return None


class _IsAmong(Lookup):
    """Like `__in`, but with one parameter for the whole list, which Django builds far faster for 500 ids."""

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        column, parameters = self.process_lhs(compiler, connection)
        return f"{column} = ANY(%s)", (*parameters, self.rhs)


def _among(column: str, values: Iterable[str]) -> Q:
    return Q(_IsAmong(F(column), [value for value in values if value]))


def _with_id(model: Any, ids: Iterable[str]) -> Q:
    return _among("id", _of_kind(model, ids))


def _of_kind(model: Any, ids: Iterable[str]) -> set[str]:
    prefix = f"{model.id_prefix}_"
    return {each for each in ids if each.startswith(prefix)}


def _by_id(rows: QuerySet[M]) -> dict[str, M]:
    return {row.pk: row for row in rows}
