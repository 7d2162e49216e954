"""A run's records in Postgres."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from django.db.models import Model, QuerySet

from apps.approvals.models import Approval, Decision, Evidence, Grant, Preview
from apps.audit.models import Entry
from apps.compliance.models import Erasure, Hit, Hold, Trace
from apps.compliance.search.matching import Matcher
from apps.compliance.stores.interface import Copy, Finding, Store
from apps.compliance.stores.rows import ROWS_AT_ONCE, RowStore, sealed_size, search_value
from apps.core.paging import batches
from apps.egress.models import Connection, CredentialUse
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
SPEAKERS: dict[str, str] = {
    ItemKind.USER: "A prompt",
    ItemKind.ASSISTANT: "The agent's message",
    ItemKind.REASONING: "The agent's reasoning",
    ItemKind.FUNCTION_RESULT: "A function's result",
    ItemKind.SUMMARY: "A summary for the model",
}


class Transcript(RowStore):
    name, label = "transcript", "Transcript"
    categories = "Prompts, replies, title, metadata and settings"
    models = (Event, Submission, Alert, Hold, CodexHistory, Item, Turn, Run, BlobChunk)

    def rows(self, kind: type[Model], run_ids: list[str]) -> QuerySet[Any]:
        if kind is BlobChunk:  # whatever no other store has claimed
            claimed = "^(artifact|snapshot|pack|file)_"
            return BlobChunk.objects.filter(key_id__in=run_ids).exclude(blob_id__regex=claimed)
        if kind is Run:
            return Run.with_erased.filter(id__in=run_ids)
        rows = super().rows(kind, run_ids)
        return rows.exclude(kind__in=OUTPUT_KINDS) if kind is Event else rows

    def is_searched(self, kind: type[Model]) -> bool:
        return kind not in (Event, BlobChunk)

    def where(self, row: Any) -> str:
        if isinstance(row, Item):
            return SPEAKERS.get(row.kind, "A notice")
        return {
            Run: "The run's title, metadata or settings",
            Turn: "A turn's error",
            Hold: "A hold's reason",
            CodexHistory: "Codex's copy of the conversation",
        }[type(row)]

    def search(self, run: Run, matcher: Matcher) -> Iterator[Finding]:
        yield from super().search(run, matcher)
        # Text that was streamed, and whose reply never ended, is only in events.
        drafts = Item.objects.filter(run=run).exclude(status="completed").filter(kind__in=SPEAKERS)
        for item_id in drafts.values_list("id", flat=True):
            pieces = _data(Event.objects.filter(run=run, kind=EventKind.TEXT, item_id=item_id))
            yield from ((item_id, each) for each in matcher.search("An unfinished reply", pieces))


class ToolCalls(RowStore):
    name, label = "tool_calls", "Tool calls and output"
    categories = "Commands, patches, arguments, output and results"
    models = (Event, ToolCall)

    def rows(self, kind: type[Model], run_ids: list[str]) -> QuerySet[Any]:
        rows = super().rows(kind, run_ids)
        return rows.filter(kind__in=OUTPUT_KINDS) if kind is Event else rows

    def search(self, run: Run, matcher: Matcher) -> Iterator[Finding]:
        for batch in batches(self.rows(ToolCall, [run.id]), ROWS_AT_ONCE):
            for call in batch:
                head = _data(self.rows(Event, [run.id]).filter(item_id=call.item_id)) if call.head_bytes else ()
                answer = "".join(f"\n{part.text}" for part in call.result if part.text).encode(errors="replace")
                results = itertools.chain(
                    search_value(matcher, "A tool call", [call.action, call.invocation, call.note]),
                    matcher.search("A tool call's output", itertools.chain(head, [call.tail, answer])),
                    search_value(matcher, "A tool call's picture", [part.image_url for part in call.result]),
                )
                yield from ((call.item_id, each) for each in results)


class Approvals(RowStore):
    name, label = "approvals", "Approvals and rehearsals"
    categories = "Requested actions, pinned files, rehearsals' output and changes, reviewers' reasons, and grants"
    duty = "approvals"
    models = (Decision, Evidence, Preview, Approval, Grant)

    def where(self, row: Any) -> str:
        return {
            Decision: "A reviewer's reason",
            Evidence: "A rehearsal or a pinned file",
            Approval: "A request for approval",
            Grant: "A grant",
        }[type(row)]


class Network(RowStore):
    name, label = "network", "Network records"
    categories = "Host names, verdicts and sizes, but not what was sent"
    duty = "network_and_secrets"
    models = (CredentialUse, Connection)

    def where(self, row: Any) -> str:
        return "A connection"


class Traces(RowStore):
    name, label = "traces", "Traces"
    categories = "The values that were searched for, and the text around each hit"
    readers = OFFICERS
    models = (Hit, Trace)

    def rows(self, kind: type[Model], run_ids: list[str]) -> QuerySet[Any]:
        return Trace.objects.none() if kind is Trace else super().rows(kind, run_ids)  # it keeps only its numbers

    def is_searched(self, kind: type[Model]) -> bool:
        return False  # a hit only repeats what another store holds


class AuditDetails(Store):
    name, label = "audit", "Details of audit entries"
    categories = "Actions and reasons. Who did what kind of thing, and when, stays after erasure."
    readers = OFFICERS
    models = (Entry,)

    def copies(self, run: Run) -> Iterable[Copy]:
        return [Copy(size=sealed_size(Entry.objects.filter(run_id=run.id)))]

    def search(self, run: Run, matcher: Matcher) -> Iterator[Finding]:
        for batch in batches(Entry.objects.filter(run_id=run.id), ROWS_AT_ONCE * 5):
            for entry in batch:
                yield from (("", each) for each in search_value(matcher, f"The entry {entry.action}", entry.details))

    def remains(self, erasure: Erasure) -> str:
        return "They can be read until the key is destroyed." * any(map(keys.read_stored, erasure.run_ids))


def _data(events: QuerySet[Event]) -> Iterator[bytes]:
    return (event.data for batch in batches(events, ROWS_AT_ONCE, by="number") for event in batch)
