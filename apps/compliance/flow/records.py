"""Loading what is on record about the runs that have hits. Each table takes one query for a batch of runs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal, TypeVar

from django.db.models import Model, Q, QuerySet, Window
from django.db.models.functions import RowNumber
from django.utils import timezone

from apps.approvals.models import Approval, Decision, Evidence, Preview
from apps.audit.log import SYSTEM
from apps.audit.models import Entry
from apps.compliance.flow.shapes import Certainty, Passage, Place
from apps.compliance.search.results import Found, RowPart
from apps.compliance.stores.exports import EXPORT_LABELS
from apps.egress.models import Cause, Connection, Outcome, RequestRecord
from apps.pull_requests.models import Arrival, PullRequest
from apps.runs.models import Artifact, CodexHistory, Item, Run, Snapshot, ToolCall, Turn

M = TypeVar("M", bound=Model)
MAX_ROWS = 5000  # of one table, for one run
WRITES = ("file.written", "file.restored")
PEOPLES_ACTIONS = (*EXPORT_LABELS, *WRITES, "action.allowed")
FILE_STORES = ("snapshots", "workspace")


@dataclass(frozen=True)
class Sighting:
    """A hit, with the text around it opened."""

    store: str
    found: Found

    @property
    def row_id(self) -> str:
        return self.found.row_id

    @property
    def value(self) -> int | None:
        return self.found.value_index

    def is_in(self, part: RowPart) -> bool:
        return part in self.found.parts


@dataclass
class RunRecords:
    """One run's hits and rows. The rows are by id, and so in the order in which they were made."""

    run: Run
    sightings: list[Sighting]
    traced_from: datetime
    traced_until: datetime
    has_unread_snapshots: bool  # the trace could not search all of their files
    is_cut: bool = False  # a table had more than MAX_ROWS
    turns: dict[str, Turn] = field(default_factory=dict)
    items: dict[str, Item] = field(default_factory=dict)
    calls: dict[str, ToolCall] = field(default_factory=dict)
    histories: dict[str, CodexHistory] = field(default_factory=dict)
    approvals: dict[str, Approval] = field(default_factory=dict)
    evidence: dict[str, Evidence] = field(default_factory=dict)
    decisions: dict[str, Decision] = field(default_factory=dict)
    previews: dict[str, Preview] = field(default_factory=dict)
    connections: dict[str, Connection] = field(default_factory=dict)
    requests: dict[str, RequestRecord] = field(default_factory=dict)
    pull_requests: dict[str, PullRequest] = field(default_factory=dict)
    snapshots: dict[str, Snapshot] = field(default_factory=dict)
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    entries: dict[str, Entry] = field(default_factory=dict)

    def holds(self, row_id: str, part: RowPart | None = None) -> bool:
        parts = self._parts_by_row.get(row_id)
        return parts is not None and (part is None or part in parts)

    def approval_holds(self, approval_id: str, part: RowPart) -> bool:
        """Return whether the data is in that part of an approval, or of its evidence."""
        return self.holds(approval_id, part) or self.holds(self._evidence_ids.get(approval_id, ""), part)

    def is_inherited(self, row: Item | ToolCall | CodexHistory | Snapshot | Turn) -> bool:
        """A fork's copies keep the times of their originals."""
        return row.created_at < self.run.created_at

    @property
    def may_have_left_processes(self) -> bool:
        """A process that outlives its command writes at times that nothing records. Only a snapshot looks for one."""
        return self.run.ever_had_processes or not self.run.has_snapshots

    def is_unchanged_between(self, one: datetime, other: datetime) -> bool:
        """Return whether nothing can have written to the run's files between two moments."""
        start, end = sorted([one, other])
        if self.is_cut or self.may_have_left_processes or not self.run.has_own_workspace:
            return False
        if any(call.started_at and call.started_at < end and end_of(call) > start for call in self.calls.values()):
            return False
        return not any(entry.action in WRITES and start < entry.time < end for entry in self.entries.values())

    def came_in(self, place: Place, what: str, at: datetime, *, is_seen: bool) -> Passage:
        return self._passage("in", place, what, at, is_seen)

    def went_out(self, place: Place, what: str, at: datetime, *, is_seen: bool) -> Passage:
        return self._passage("out", place, what, at, is_seen)

    def _passage(self, way: Literal["in", "out"], place: Place, what: str, at: datetime, is_seen: bool) -> Passage:
        return Passage(way, self.run.id, place, Certainty.of(is_seen), what, first_at=at, last_at=at)

    @cached_property
    def _parts_by_row(self) -> dict[str, set[RowPart]]:
        parts: dict[str, set[RowPart]] = {}
        for sighting in self.sightings:
            if sighting.row_id:
                parts.setdefault(sighting.row_id, set()).update(sighting.found.parts)
        return parts

    @cached_property
    def _evidence_ids(self) -> dict[str, str]:
        return {evidence.approval_id: evidence.id for evidence in self.evidence.values()}


def end_of(call: ToolCall) -> datetime:
    """Return when the call ended, or the present if that isn't known."""
    if call.started_at is None:
        return call.created_at
    if call.is_open or call.duration_ms is None:
        return timezone.now()
    return call.started_at + timedelta(milliseconds=call.duration_ms)


def load_rows(batch: list[RunRecords]) -> None:
    by_id = {records.run.id: records for records in batch}
    for name, rows in _tables().items():
        for run_id, its_rows in first_of_each(rows.filter(run_id__in=by_id), "run_id"):
            setattr(by_id[run_id], name, {row.id: row for row in its_rows[:MAX_ROWS]})
            if len(its_rows) > MAX_ROWS:
                by_id[run_id].is_cut = True
    # Actions can be large, and only those of a run with functions or MCP servers are needed.
    with_tools = [records for records in batch if records.run.agent.tools or records.run.agent.servers]
    calls = {call.id: call for records in with_tools for call in records.calls.values() if call.started_at}
    for call_id, sealed_action in ToolCall.objects.filter(id__in=calls).values_list("id", "sealed_action").iterator():
        calls[call_id].sealed_action = sealed_action


def first_of_each(rows: QuerySet[M], owner: str) -> Iterator[tuple[str, list[M]]]:
    """Yield each owner's id with its first rows. One row more than MAX_ROWS shows that there are others."""
    numbered: QuerySet[Any] = rows.annotate(row_number=Window(RowNumber(), partition_by=owner, order_by="id"))
    by_owner: dict[str, list[M]] = defaultdict(list)
    for row in numbered.filter(row_number__lte=MAX_ROWS + 1).order_by("id"):
        by_owner[getattr(row, owner)].append(row)
    yield from by_owner.items()


def _tables() -> dict[str, QuerySet[Any]]:
    """Return the rows to load for each field of `RunRecords`, without the columns that can be large."""
    # What was cut off, or got a bad answer, had been sent by then.
    was_sent = Q(verdict=Outcome.ALLOWED) | Q(cause=Cause.BAD_RESPONSE)
    by_people = Q(action__in=PEOPLES_ACTIONS) & ~Q(actor_id=SYSTEM.id)
    return {
        "turns": Turn.objects.exclude(started_at=None).defer("sealed_error"),
        "items": Item.objects.only("run_id", "kind", "step", "created_at"),
        "calls": ToolCall.objects.only("run_id", "item_id", "status", "created_at", "started_at", "duration_ms"),
        "histories": CodexHistory.objects.defer("sealed_items"),
        "approvals": Approval.objects.only("run_id", "created_at", "closed_at", "sealed_opinion"),
        "evidence": Evidence.objects.only("run_id", "approval_id"),
        "decisions": Decision.objects.select_related("reviewer").only("run_id", "created_at", "reviewer__username"),
        "previews": Preview.objects.select_related("approval"),
        "connections": Connection.objects.filter(was_sent | Q(sent_bytes__gt=0)),
        "requests": RequestRecord.objects.filter(was_sent),
        "pull_requests": PullRequest.objects.exclude(arrival=Arrival.UNSENT).select_related("approval"),
        "snapshots": Snapshot.objects.all(),
        "artifacts": Artifact.objects.all(),
        "entries": Entry.objects.filter(by_people | Q(action="pull_request.pushing")),
    }
