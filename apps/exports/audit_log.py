"""Letting the audit log out: as JSON Lines, as CSV, and as one run's evidence bundle."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from django.db import transaction
from django.http import HttpResponse, StreamingHttpResponse

from apps.accounts.access import Access, readable_audit
from apps.audit import log as audit
from apps.audit import tree
from apps.audit.models import Checkpoint, Entry, Leaf
from apps.audit.offline import BUNDLE
from apps.audit.signatures import Unverified, encode
from apps.core.downloads import attachment_headers, download
from apps.core.errors import Conflict, NotFound
from apps.core.paging import batches
from apps.core.text import well_formed
from apps.exports.audit_filters import AuditFilters
from apps.runs.models import Run

COLUMNS = ("id", "time", "actor", "action", "project_id", "run_id", "subject_id", "exception", "commitment", "details")
# A spreadsheet would take these for a formula, a number, a date or a truth value.
NOT_TEXT = re.compile(r"[\s=+\-@]|[\d.,:/e+-]+$|(true|false)$|[a-z]{3,9}[-/]?\d{1,4}$", re.IGNORECASE)


def export_response(*, access: Access, filters: AuditFilters, as_csv: bool) -> StreamingHttpResponse:
    entries = filters.entries(access)
    with transaction.atomic():
        for project_id in entries.order_by().values_list("project_id", flat=True).distinct():
            audit.record("audit.exported", actor=access.user, project_id=project_id, subject_id=filters.run)
    pages = ([_row(entry) for entry in batch] for batch in batches(entries))
    return download("audit.csv", _csv(pages)) if as_csv else download("audit.jsonl", _json_lines(pages))


def checkpoint_now() -> Checkpoint:
    """One that covers all that was committed before this call."""
    try:
        tree.sequence()
    except Unverified as error:
        raise Conflict(f"The audit log signs nothing new. {error} Verify it to find the entry.") from None
    if (checkpoint := tree.newest_checkpoint()) is None:
        raise NotFound("The audit log is empty.")
    return checkpoint


def bundle_response(*, access: Access, run_id: str) -> HttpResponse:
    entries = readable_audit(access).filter(run_id=run_id) if run_id.isidentifier() else Entry.objects.none()
    if (first := entries.first()) is None:
        raise NotFound(f"There is no run '{run_id}'.")
    if Run.objects.filter(id=run_id).exists():
        with transaction.atomic():
            audit.record("evidence.downloaded", actor=access.user, project_id=first.project_id, run_id=run_id)
    checkpoint, listed = checkpoint_now(), []
    for batch in batches(entries):
        leaves = Leaf.objects.filter(entry_id__in=[entry.id for entry in batch], index__lt=checkpoint.size)
        indexes = dict(leaves.values_list("entry_id", "index"))
        proofs = tree.proofs(indexes.values(), checkpoint.size)
        listed += [_proved(each, indexes[each.id], proofs) for each in batch if each.id in indexes]
    listed.sort(key=lambda each: each["index"])
    bundle = tree.signer().document(
        {"kind": BUNDLE, "run_id": run_id, "checkpoint": checkpoint.note, "entries": listed}
    )
    return HttpResponse(json.dumps(bundle, indent=1), headers=attachment_headers(f"{run_id}.evidence.json"))


def _proved(entry: Entry, index: int, proofs: dict[int, list[bytes]]) -> dict[str, Any]:
    opening = entry.opening
    return {
        "index": index,
        "leaf": entry.canonical().decode(),
        "opening": None if opening is None else encode(opening),
        "proof": [encode(step) for step in proofs[index]],
    }


def _row(entry: Entry) -> dict[str, Any]:
    spelled = {"time": entry.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"), "actor": entry.actor_name}
    return {name: spelled[name] if name in spelled else getattr(entry, name) for name in COLUMNS}


def _json_lines(pages: Iterable[list[dict[str, Any]]]) -> Iterator[bytes]:
    for rows in pages:
        yield "".join(json.dumps(row) + "\n" for row in rows).encode()


def _csv(pages: Iterable[list[dict[str, Any]]]) -> Iterator[bytes]:
    yield (",".join(COLUMNS) + "\r\n").encode("utf-8-sig")  # without the mark, Excel doesn't read UTF-8
    for rows in pages:
        csv.writer(text := io.StringIO()).writerows(map(_cell, row.values()) for row in rows)
        yield well_formed(text.getvalue()).encode()


def _cell(value: object) -> str:
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return f"'{text}" if NOT_TEXT.match(text) else text
