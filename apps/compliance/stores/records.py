"""The stores for a run's records in Postgres: its transcript, calls, approvals, connections, hits and audit entries."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.db.models import Model, QuerySet

from apps.approvals.models import Approval, Decision, Evidence, Grant, Preview
from apps.audit.models import Entry
from apps.compliance.models import Erasure, Hit, Hold, Trace
from apps.compliance.search.results import Result
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.interface import Copy, Finding, Store, as_findings
from apps.compliance.stores.locating import stored_in
from apps.compliance.stores.rows import ROWS_AT_ONCE, RowStore, located, sealed_size
from apps.compliance.stores.stored_values import search_value, without_own_numbers
from apps.core.paging import batches
from apps.egress.models import Connection, CredentialUse, RequestRecord
from apps.operations.models import Alert
from apps.runs.models import (
    OUTPUT_KINDS,
    CodexHistory,
    Event,
    EventKind,
    Item,
    ItemKind,
    Run,
    Submission,
    ToolCall,
    Turn,
)
from apps.sealing import keys
from apps.sealing.models import BlobChunk

OFFICERS = "The project's compliance staff and admins"
ITEM_LABELS: dict[str, str] = {
    ItemKind.USER: "A prompt",
    ItemKind.ASSISTANT: "The agent's message",
    ItemKind.REASONING: "The agent's reasoning",
    ItemKind.FUNCTION_RESULT: "A function's result",
    ItemKind.SUMMARY: "A summary for the model",
}


class Transcript(RowStore):
    name = "transcript"
    label = "Transcript"
    categories = "Prompts, replies, title, metadata and settings"
    models = (Event, Submission, Alert, Hold, CodexHistory, Item, Turn, Run, BlobChunk)

    def rows(self, model: type[Model], run_ids: list[str]) -> QuerySet[Any]:
        if model is BlobChunk:  # whatever no other store has claimed
            claimed = "^(artifact|snapshot|pack|file|pull)_"
            return BlobChunk.objects.filter(key_id__in=run_ids).exclude(blob_id__regex=claimed)
        if model is Run:
            return Run.with_erased.filter(id__in=run_ids)
        rows = super().rows(model, run_ids)
        return rows.exclude(kind__in=OUTPUT_KINDS) if model is Event else rows

    def is_searched(self, model: type[Model]) -> bool:
        return model not in (Event, BlobChunk)

    def where(self, row: Any) -> str:
        if isinstance(row, Item):
            return ITEM_LABELS.get(row.kind, "A notice")
        labels = {
            Run: "The run's title, metadata or settings",
            Turn: "A turn's error",
            Hold: "A hold's reason",
            CodexHistory: "Codex's copy of the conversation",
        }
        return labels[type(row)]

    def search(self, run: Run, searcher: Searcher) -> Iterator[Finding]:
        yield from super().search(run, searcher)
        # Text that was streamed, and whose reply never ended, is only in events.
        drafts = Item.objects.filter(run=run).exclude(status="completed").filter(kind__in=ITEM_LABELS)
        for item_id in drafts.values_list("id", flat=True):
            pieces = _event_data(Event.objects.filter(run=run, kind=EventKind.TEXT, item_id=item_id))
            yield from as_findings(stored_in(searcher.stream("An unfinished reply", pieces), item_id), item_id)


class ToolCalls(RowStore):
    name = "tool_calls"
    label = "Tool calls and output"
    categories = "Commands, patches, arguments, output and results"
    models = (Event, ToolCall)

    def rows(self, model: type[Model], run_ids: list[str]) -> QuerySet[Any]:
        rows = super().rows(model, run_ids)
        return rows.filter(kind__in=OUTPUT_KINDS) if model is Event else rows

    def search(self, run: Run, searcher: Searcher) -> Iterator[Finding]:
        for batch in batches(self.rows(ToolCall, [run.id]), ROWS_AT_ONCE):
            for call in batch:
                yield from as_findings(located(searcher, self._search_call(call, searcher), call), call.item_id)

    def _search_call(self, call: ToolCall, searcher: Searcher) -> Iterator[Result]:
        # The head of the output is in events, and its tail is in the call. They are searched as one stream.
        head: Iterable[bytes] = ()
        if call.head_bytes:
            head = _event_data(self.rows(Event, [call.run_id]).filter(item_id=call.item_id))
        answer = "".join(f"\n{part.text}" for part in call.result if part.text).encode(errors="replace")
        request = [call.action, call.invocation, call.note]
        output = itertools.chain(head, [call.tail, answer])
        yield from search_value(searcher, "A tool call", request)
        yield from searcher.stream("A tool call's output", output)
        yield from search_value(searcher, "A tool call's picture", [part.image_url for part in call.result])


class Approvals(RowStore):
    name = "approvals"
    label = "Approvals and rehearsals"
    categories = (
        "Requested actions, pinned files, rehearsals, pushes' commits and diffs, reviewers' reasons, and grants"
    )
    duty = "approvals"
    models = (Decision, Evidence, Preview, Approval, Grant)

    def where(self, row: Any) -> str:
        labels = {
            Decision: "A reviewer's reason",
            Evidence: "A rehearsal, a pinned file, or what a request would send",
            Approval: "A request for approval",
            Grant: "A grant",
        }
        return labels[type(row)]


class Network(RowStore):
    name = "network"
    label = "Network records"
    categories = "Host names, verdicts and sizes, and the paths of requests that were judged, but no bodies"
    duty = "network_and_secrets"
    models = (CredentialUse, RequestRecord, Connection)

    def where(self, row: Any) -> str:
        return "A connection" if isinstance(row, Connection) else "An HTTP request or a push"


class Traces(RowStore):
    name = "traces"
    label = "Traces"
    categories = "The values that were searched for, and the text around each hit"
    readers = OFFICERS
    models = (Hit, Trace)

    def rows(self, model: type[Model], run_ids: list[str]) -> QuerySet[Any]:
        if model is Trace:
            return Trace.objects.none()  # a forgotten trace stays, with only its numbers
        return super().rows(model, run_ids)

    def is_on_receipt(self, erasure: Erasure) -> bool:
        return True

    def is_searched(self, model: type[Model]) -> bool:
        return False  # a hit only repeats what another store holds


class AuditDetails(Store):
    name = "audit"
    label = "Details of audit entries"
    categories = "Actions and reasons. Who did what kind of thing, and when, stays after erasure."
    readers = OFFICERS
    models = (Entry,)

    def copies(self, run: Run) -> Iterable[Copy]:
        return [Copy(size=sealed_size(Entry.objects.filter(run_id=run.id)))]

    def may_leave_copies(self, runs: Sequence[Run]) -> Sequence[Run]:
        return ()

    def search(self, run: Run, searcher: Searcher) -> Iterator[Finding]:
        for batch in batches(Entry.objects.filter(run_id=run.id), ROWS_AT_ONCE * 5):
            for entry in batch:
                results = search_value(searcher, f"The entry {entry.action}", without_own_numbers(entry.details))
                yield from as_findings(located(searcher, results, entry))

    def remains(self, erasure: Erasure) -> str:
        if any(keys.read_stored(run_id) for run_id in erasure.run_ids):
            return "They can be read until the key is destroyed."
        return ""


def _event_data(events: QuerySet[Event]) -> Iterator[bytes]:
    for batch in batches(events, ROWS_AT_ONCE, by="number"):
        for event in batch:
            yield event.data
