"""Clearing gaps: an officer's note on why something that a request's traces could not search needs no erasing."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from django.db import transaction
from django.db.models import Q, QuerySet, Sum

from apps.accounts.access import Access
from apps.compliance import casework
from apps.compliance.models import Clearing, DeletionRequest, Hit
from apps.compliance.notes import Blanker
from apps.compliance.trace.gaps import current_gaps, gaps_of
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
    chosen = _chosen_gaps(request, choice).filter(clearing=None).order_by()
    clearing = Clearing(request=request, actor_name=access.user.username)
    clearing.counts = dict(chosen.values_list("holder_id").annotate(Sum("gap_count")))
    if not clearing.counts:
        raise Conflict("None of this is left to clear.")
    clearing.note = Blanker(request).blank(note)
    clearing.save(force_insert=True)
    in_any_trace = Hit.objects.filter(trace__request=request, fingerprint__in=chosen.values("fingerprint"))
    in_any_trace.filter(clearing=None).update(clearing=clearing)
    casework.audit_in_each_project(
        "request.cleared", request, actor=access.user, clearing_id=clearing.id, count=clearing.count
    )
    return clearing


def _chosen_gaps(request: DeletionRequest, choice: GapChoice) -> QuerySet[Hit]:
    finished = request.traces.exclude(finished_at=None)
    if choice.listed_at:
        finished = finished.filter(finished_at__lte=choice.listed_at)
    traces = list(finished.filter(id=choice.trace_id) if choice.trace_id else finished)
    gaps = gaps_of(*traces) if choice.trace_id else current_gaps(traces)
    if choice.cause:
        gaps = gaps.filter(cause=choice.cause)
    if choice.ids is None:
        return gaps
    named = _named_gaps(gaps_of(*traces), choice.ids)
    return gaps.filter(fingerprint__in=named.values("fingerprint"))


def _named_gaps(gaps: QuerySet[Hit], ids: Collection[str]) -> QuerySet[Hit]:
    if not ids:
        raise BadRequest("Choose what to clear.", param="ids")
    well_formed = [each for each in ids if each.isascii() and each.isprintable()]
    known = {
        *gaps.filter(id__in=well_formed).values_list("id", flat=True),
        *gaps.filter(holder_id__in=well_formed).order_by().values_list("holder_id", flat=True).distinct(),
    }
    for each in ids:
        if each not in known:
            raise NotFound(f"This request lists nothing as not searched that is, or is in, '{each}'.")
    return gaps.filter(Q(id__in=well_formed) | Q(holder_id__in=well_formed)).order_by()
