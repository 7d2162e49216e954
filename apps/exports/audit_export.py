"""Exporting the audit log as JSON Lines, CSV or OCSF. `apps.audit.signed_rows` says how the file is signed."""

import contextlib
import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import tree
from apps.audit.models import Entry
from apps.audit.signatures import Unverified
from apps.audit.signed_rows import CHAIN, EXPORT_KIND, SIGNATURE, Record, next_chain, proof_holder
from apps.audit.verification import has_changed_details
from apps.core.downloads import download
from apps.core.errors import BadRequest
from apps.core.paging import batches
from apps.core.text import well_formed
from apps.exports.audit_filters import AuditFilters
from apps.exports.audit_ocsf import ocsf_event
from apps.exports.audit_recording import record_export
from apps.exports.audit_words.rows import Row, rows_for

# Programs may read the columns by position, so a new one goes at the end.
COLUMNS = (
    *("id", "time", "actor", "action", "project_id", "run_id", "subject_id", "exception", "commitment", "details"),
    *("description", "reason", "result", CHAIN, SIGNATURE),
)
# A spreadsheet would take a cell that matches for a formula, a number, a date or a truth value.
NOT_TEXT = re.compile(r"[\s=+\-@]|[\d.,:/e+-]+$|(true|false)$|[a-z]{3,9}[-/]?\d{1,4}$", re.IGNORECASE)


@dataclass(frozen=True)
class Format:
    file_name: str
    record_of: Callable[[Row], Record]
    encode: Callable[[Sequence[Record]], bytes]
    heading: bytes = b""


def export_response(*, access: Access, filters: AuditFilters, format_name: str) -> StreamingHttpResponse:
    matching = filters.entries(access)
    if format_name not in FORMATS:
        raise BadRequest("The format is 'jsonl', 'csv' or 'ocsf'.", param="format")
    projects = access.projects().filter(id__in=access.project_ids(Role.COMPLIANCE))
    slugs = [filters.project] if filters.project else sorted(projects.values_list("slug", flat=True))
    chain = _Chain(
        exported_by=access.user.username,
        exported_at=timezone.now().strftime("%Y-%m-%dT%H:%M:%SZ"),
        projects=slugs,
        filters=filters.applied(),
    )
    entries = record_export(matching, actor=access.user, subject_id=filters.run)
    chosen = FORMATS[format_name]
    return download(chosen.file_name, _chunks(entries, chosen, chain))


def _chunks(entries: QuerySet[Entry], chosen: Format, chain: "_Chain") -> Iterator[bytes]:
    yield chosen.heading
    held_back: list[Record] = []  # the newest row, which gets the signature if it turns out to be the last
    for batch in batches(entries):
        chain.compare_with_log(batch)
        records = held_back + [chain.linked(chosen.record_of(row)) for row in rows_for(batch)]
        held_back = [records.pop()]
        yield chosen.encode(records)
    if held_back:
        proof_holder(held_back[0])[SIGNATURE] = chain.signature()
        yield chosen.encode(held_back)


class _Chain:
    """Links an export's rows, and signs for them."""

    def __init__(self, **about_export: object) -> None:
        self._about_export = about_export
        self._signer = tree.signer()
        self._chain = ""
        self._rows = 0
        self._checkpoint = ""
        self._unproved = 0
        self._first_unproved: str | None = None

    def compare_with_log(self, entries: list[Entry]) -> None:
        """Count the entries that the signed log doesn't vouch for, or our signature would pass off a forged one."""
        with contextlib.suppress(Unverified):  # a broken log can still be exported, and its signature says so
            tree.sequence()
        signed_ids = set()
        if newest := tree.newest_checkpoint():
            with contextlib.suppress(Unverified):
                signed_ids = tree.signed_ids(entries, self._signer.verifier.open_checkpoint(newest.note))
                self._checkpoint = newest.note
        for entry in entries:
            if entry.id not in signed_ids or has_changed_details(entry):
                self._unproved += 1
                self._first_unproved = self._first_unproved or entry.id

    def linked(self, record: Record) -> Record:
        self._chain = next_chain(self._chain, record)
        self._rows += 1
        proof_holder(record).update({CHAIN: self._chain, SIGNATURE: None})
        return record

    def signature(self) -> Record:
        return self._signer.document(
            {
                "kind": EXPORT_KIND,
                **self._about_export,
                "rows": self._rows,
                "chain": self._chain,
                "checkpoint": self._checkpoint,
                "unproved": self._unproved,
                "first_unproved": self._first_unproved,
            }
        )


def _plain_record(row: Row) -> Record:
    entry = row.entry
    return {
        "id": entry.id,
        "time": entry.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "actor": entry.actor_name,
        "action": entry.action,
        "project_id": entry.project_id,
        "run_id": entry.run_id,
        "subject_id": entry.subject_id,
        "exception": entry.exception,
        "commitment": entry.commitment,
        "details": row.details,
        "description": row.description,
        "reason": row.reason,
        "result": row.result,
    }


def _json_lines(records: Sequence[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _csv_record(row: Row) -> Record:
    return {column: _cell(value) for column, value in _plain_record(row).items()}


def _csv_lines(records: Sequence[Record]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS)
    for record in records:
        writer.writerow(record | {SIGNATURE: _cell(record[SIGNATURE])})
    return text.getvalue().encode()


def _cell(value: object) -> str:
    if value is None:
        return ""
    text = well_formed(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    if NOT_TEXT.match(text):
        return f"'{text}"  # the apostrophe makes a spreadsheet take it for text
    return text


CSV_HEADING = (",".join(COLUMNS) + "\r\n").encode("utf-8-sig")  # without a byte order mark, Excel doesn't read UTF-8
FORMATS = {
    "jsonl": Format("audit.jsonl", _plain_record, _json_lines),
    "csv": Format("audit.csv", _csv_record, _csv_lines, CSV_HEADING),
    "ocsf": Format("audit.ocsf.jsonl", ocsf_event, _json_lines),
}
