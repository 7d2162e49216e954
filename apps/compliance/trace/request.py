"""What an officer does with a trace: request it, read its hits, and have it forget what it looked for.

A trace searches every store for some values, such as a customer's email address. The search itself runs later, in
`execute_trace`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.access import Access
from apps.audit.log import SYSTEM, Actor
from apps.backups import erasure_list
from apps.backups.scrubbing import scrub_everywhere
from apps.compliance import casework
from apps.compliance.holders import registry as holders
from apps.compliance.models import Hit, Trace, officers_projects
from apps.compliance.search.folding import fold
from apps.compliance.trace.digests import digest_values
from apps.compliance.trace.unsearchable import UNSEARCHABLE, record_unsearchable
from apps.compliance.waking import wake_on_commit
from apps.core.errors import BadRequest
from apps.core.host_names import trimmed
from apps.core.text import shorten
from apps.runs.models import Run
from apps.sealing import keys
from apps.sealing.owners import under_new_key

MAX_VALUES = 1000
MIN_VALUE_LENGTH = 3
MAX_VALUE_LENGTH = 200
KEPT_FOR = timedelta(days=30)
ROUNDED_NUMBER = re.compile(r"\d[.,]\d{1,14}E\+\d\d")


def start_trace(
    *,
    access: Access,
    values: Sequence[str],
    metadata: dict[str, str],
    request_id: str | None = None,
    unsearchable: Mapping[str, str] | None = None,
) -> Trace:
    """Save a new trace. With `metadata`, only runs that have all of it count. Without `values`, each is a hit.

    `unsearchable` has the values that were given with the others but can't be looked for, with the reason for each.
    """
    trace = Trace(project_ids=officers_projects(access), actor_id=access.user.id, actor_name=access.user.username)
    values = _clean_values(values)
    if not values and not metadata:
        raise BadRequest("Give a value to look for, or metadata to pick runs by.", param="value")
    with under_new_key(trace.id):
        trace.request = casework.lock_open_request(access, request_id)
        if trace.request:
            trace.project_ids = trace.request.project_ids
            labels = [value for value in metadata.values() if len(value) >= MIN_VALUE_LENGTH]
            trace.value_digests = digest_values(trace.request.id, values, labels)
        trace.values = values
        trace.metadata = metadata
        trace.total_runs = Run.objects.filter(project_id__in=trace.project_ids).count()
        trace.save(force_insert=True)
        record_unsearchable(trace, unsearchable or {})
        casework.audit_in_each_project(
            "trace.started", trace, actor=access.user, values=len(values), request_id=request_id
        )
        wake_on_commit()
    return trace


def findings_of(traces: Iterable[Trace]) -> QuerySet[Hit]:
    """Return the traces' hits together with their gaps, which are the places that they could not search."""
    findings = Hit.objects.filter(trace__in=traces)
    # No foreign key takes a hit away with the record that it is in.
    in_records = set(_in_records(findings).values_list("holder_id", flat=True))
    if gone := in_records - set(holders.describe(in_records)):
        findings = findings.exclude(holder_id__in=gone)
    return findings.exclude(run__is_erased=True).order_by("id")


def hits_of(*traces: Trace) -> QuerySet[Hit]:
    return findings_of(traces).filter(gap_count=0)


@transaction.atomic
def forget_traces(traces: Iterable[Trace], *, actor: Actor) -> None:
    """Erase the values that the traces looked for, here and in the key backups."""
    if trace_ids := mark_forgotten(traces, actor=actor):
        destroy_keys_on_commit(trace_ids)


def destroy_keys_on_commit(key_ids: list[str]) -> None:
    transaction.on_commit(lambda: _destroy_keys(key_ids), robust=True)


def forget_old_traces() -> None:
    old = Trace.objects.filter(forgotten_at=None, finished_at__lt=timezone.now() - KEPT_FOR)
    if old:
        forget_traces(old, actor=SYSTEM)


def mark_forgotten(traces: Iterable[Trace], *, actor: Actor) -> list[str]:
    """Clear the traces' values, and return the ids of those that still had them. The caller destroys their keys."""
    marked = []
    for trace in traces:
        unforgotten = Trace.objects.filter(id=trace.id, forgotten_at=None)
        if unforgotten.update(forgotten_at=timezone.now(), sealed_values=b"", sealed_metadata=b""):
            under_its_key = _in_records(trace.findings.all()) | trace.findings.filter(cause=UNSEARCHABLE)
            under_its_key.update(sealed_found=b"", sealed_gap=b"")
            casework.audit_in_each_project("trace.forgotten", trace, actor=actor)
            marked.append(trace.id)
    return marked


def _in_records(hits: QuerySet[Hit]) -> QuerySet[Hit]:
    return hits.filter(run=None, holder_id__contains=".")


def _destroy_keys(key_ids: list[str]) -> None:
    for key_id in key_ids:
        keys.destroy(key_id)
    entry = erasure_list.Entry(erasure_id="", time=timezone.now(), key_ids=key_ids)
    erasure_list.append(erasure_list.own_path(), [entry])
    scrub_everywhere(key_ids)


def is_too_short(value: str) -> bool:
    # In some scripts two characters are a whole name.
    min_length = MIN_VALUE_LENGTH if value.isascii() else MIN_VALUE_LENGTH - 1
    return len(value) < min_length


def _clean_values(values: Sequence[str]) -> list[str]:
    """Return the values trimmed, without blanks and duplicates. Refuse any that can't be searched for."""
    values = [trimmed(value) for value in values]
    for value in values:
        if len(value) > MAX_VALUE_LENGTH:  # before folding, which is slow on long text
            raise _wrong_length(value)
    by_folded_form = {fold(value): value for value in values if fold(value).strip()}
    unique = list(by_folded_form.values())
    if len(unique) > MAX_VALUES:
        raise BadRequest(f"A trace takes {MAX_VALUES:,} values, and these are {len(unique):,}.", param="value")
    for value in unique:
        if is_too_short(value) or "\0" in value:
            raise _wrong_length(value)
        if ROUNDED_NUMBER.fullmatch(value):
            advice = "Format its column as text, and enter the number again."
            raise BadRequest(f"“{value}” is a long number that a spreadsheet has rounded. {advice}", param="value")
    return unique


def _wrong_length(value: str) -> BadRequest:
    limits = f"from {MIN_VALUE_LENGTH} to {MAX_VALUE_LENGTH} characters of text"
    return BadRequest(f"A value must be {limits}, unlike “{shorten(value, 40)}”.", param="value")
