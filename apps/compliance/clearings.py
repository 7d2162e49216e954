"""Clearing gaps: an officer's note on why something that a request's traces could not search needs no erasing."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet

from apps.accounts.access import Access
from apps.compliance import casework
from apps.compliance.models import Clearing, DeletionRequest, Hit
from apps.compliance.notes import Blanker
from apps.compliance.trace.gaps import current_gaps, gaps_of, mark_cleared
from apps.core.errors import BadRequest, Conflict, NotFound


@dataclass(frozen=True)
class GapChoice:
    """Some of a request's gaps. Each field that is given narrows the choice."""

    ids: Collection[str] | None = None  # of gaps, or of their holders
    trace_id: str = ""
    cause: str = ""
    listed_at: datetime | None = None  # when the officer saw the list, so that nothing newer is cleared unseen


@transaction.atomic
def clear_gaps(*, access: Access, request_id: str, choice: GapChoice, note: str) -> Clearing:
    request = casework.lock_open_request(access, request_id)
    assert request is not None
    note = casework.required_text(note, "note")
    chosen = [gap for gap in _chosen_gaps(request, choice) if not gap.clearing_id]
    if not chosen:
        raise Conflict("None of this is left to clear.")
    clearing = Clearing(request=request, actor_name=access.user.username)
    clearing.counts = Counter()
    for gap in chosen:
        clearing.counts[gap.holder_id] += gap.gap_count
    clearing.note = Blanker(request).blank(note)
    clearing.save(force_insert=True)
    mark_cleared(list(request.traces.all()), {gap.fingerprint: clearing.id for gap in chosen})
    casework.audit_in_each_project(
        "request.cleared", request, actor=access.user, clearing_id=clearing.id, count=clearing.count
    )
    return clearing


def _chosen_gaps(request: DeletionRequest, choice: GapChoice) -> list[Hit]:
    finished = request.traces.exclude(finished_at=None)
    if choice.listed_at:
        finished = finished.filter(finished_at__lte=choice.listed_at)
    traces = list(finished.filter(id=choice.trace_id) if choice.trace_id else finished)
    gaps = current_gaps(traces).only("holder_id", "fingerprint", "gap_count", "clearing_id")
    if choice.cause:
        gaps = gaps.filter(cause=choice.cause)
    if choice.ids is None:
        return list(gaps)
    fingerprints = _fingerprints_of(gaps_of(*traces), set(choice.ids))
    return [gap for gap in gaps if gap.fingerprint in fingerprints]


def _fingerprints_of(gaps: QuerySet[Hit], ids: set[str]) -> set[str]:
    """An id may be from an earlier trace than the one whose gap the request lists."""
    if not ids:
        raise BadRequest("Choose what to clear.", param="ids")
    fingerprints = set()
    unknown_ids = set(ids)
    for gap_id, holder_id, fingerprint in gaps.values_list("id", "holder_id", "fingerprint"):
        if gap_id in ids or holder_id in ids:
            fingerprints.add(fingerprint)
            unknown_ids -= {gap_id, holder_id}
    if unknown_ids:
        raise NotFound(f"This request lists nothing as not searched that is, or is in, '{min(unknown_ids)}'.")
    return fingerprints
