"""A closed request's signed receipt.

It outlives what was erased, so it names runs and files only by their ids. Its notes are blanked of traced values.
Of an erasure that also covers other projects, it says only who asked, when, and how it ended.
"""

from collections.abc import Sequence
from typing import Any

from django.db.models import Max, QuerySet, Sum
from django.utils import timezone

from apps.accounts.models import Project
from apps.audit import tree
from apps.audit.offline import REQUEST_RECEIPT_KIND
from apps.compliance.casework import covers
from apps.compliance.holders import registry as holders
from apps.compliance.models import Clearing, DeletionRequest, Erasure, GapTally, OutsideCopy, Trace
from apps.compliance.notes import Blanker
from apps.compliance.receipts import timestamp
from apps.compliance.trace.found_holders import holders_with_hits
from apps.compliance.trace.gaps import count_newer_than, current_gaps

SEE_CLOSING_NOTE = "The closing note says why"


def sign_receipt(request: DeletionRequest, erasures: QuerySet[Erasure]) -> dict[str, Any]:
    traces = list(request.traces.order_by("id"))
    kept = [{"id": each.holder.id, "why": each.why_kept or SEE_CLOSING_NOTE} for each in holders_with_hits(*traces)]
    fields = {
        "kind": REQUEST_RECEIPT_KIND,
        "request_id": request.id,
        "reference": request.reference,
        "projects": sorted(Project.objects.filter(id__in=request.project_ids).values_list("slug", flat=True)),
        "owner": request.owner.username,
        "opened_at": timestamp(request.created_at),
        "closed_at": timestamp(request.closed_at),
        "closed_by": request.closed_by,
        "closing_note": request.note,
        "checked_at": timestamp(timezone.now()),
        "traces": [_trace_entry(trace) for trace in traces],
        "erasures": [_erasure_entry(erasure, request) for erasure in erasures.defer("receipt")],
        "kept": kept,
        "not_searched": {
            "erased": _erased_gaps(request, traces),
            "cleared": [_clearing_entry(clearing) for clearing in request.clearings.order_by("id")],
            "left": _open_gaps(traces),
            "newer_than_trace": count_newer_than(traces),
        },
    }
    return tree.signer().document(fields)


def _trace_entry(trace: Trace) -> dict[str, Any]:
    return {
        "id": trace.id,
        "started_by": trace.actor_name,
        "finished_at": timestamp(trace.finished_at),
        "runs": trace.searched_runs,
        "passed_over": trace.passed_over,
        "was_cut_short": trace.was_cut_short,
    }


def _erasure_entry(erasure: Erasure, request: DeletionRequest) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "id": erasure.id,
        "status": str(erasure.status),
        "requested_by": erasure.actor_name,
        "requested_at": timestamp(erasure.created_at),
        "reason": None,
        "erased_ids": [],
        "sign_offs": [],
    }
    if covers(request, erasure):
        entry["reason"] = erasure.reason
        entry["erased_ids"] = erasure.ids
        entry["sign_offs"] = [_sign_off_entry(copy) for copy in erasure.outside_copies.order_by("id")]
    return entry


def _sign_off_entry(copy: OutsideCopy) -> dict[str, Any]:
    return {"copy": copy.label, "by": copy.signed_off_by, "at": timestamp(copy.signed_off_at), "note": copy.note}


def _clearing_entry(clearing: Clearing) -> dict[str, Any]:
    return {
        "id": clearing.id,
        "by": clearing.actor_name,
        "at": timestamp(clearing.created_at),
        "note": clearing.note,
        "places": [{"in": holder_id, "count": count} for holder_id, count in sorted(clearing.counts.items())],
    }


def _erased_gaps(request: DeletionRequest, traces: Sequence[Trace]) -> list[dict[str, Any]]:
    """List the holders that had gaps and are gone. One without an erasure was deleted by its owner, or expired."""
    tallies = GapTally.objects.filter(trace__in=traces).order_by("holder_id")
    counts = dict(tallies.values_list("holder_id").annotate(Max("count")))
    remaining = holders.describe(counts)
    gone_ids = [holder_id for holder_id in counts if holder_id not in remaining]
    since_opened = Erasure.objects.filter(created_at__gte=request.created_at).defer("receipt")
    candidates = since_opened.filter(project_ids__overlap=request.project_ids) if gone_ids else []
    erasures = {holder_id: erasure for erasure in candidates for holder_id in erasure.ids}
    gap_erasures = {erasures[holder_id] for holder_id in gone_ids if holder_id in erasures}
    blanker = Blanker(request)  # an erasure from outside the request was never checked for its values
    reasons = {erasure.id: blanker.blank(erasure.reason) for erasure in gap_erasures if covers(request, erasure)}
    entries = []
    for holder_id in gone_ids:
        erasure = erasures.get(holder_id)
        entry = {
            "in": holder_id,
            "count": counts[holder_id],
            "erasure_id": erasure.id if erasure else None,
            "status": str(erasure.status) if erasure else None,
            "by": erasure.actor_name if erasure else None,
            "reason": reasons.get(erasure.id) if erasure else None,
        }
        entries.append(entry)
    return entries


def _open_gaps(traces: Sequence[Trace]) -> list[dict[str, Any]]:
    """Only a request that release 0.1.0 closed can have these."""
    left = current_gaps(traces).filter(clearing=None).order_by("holder_id")
    return [
        {"in": holder_id, "count": count}
        for holder_id, count in left.values_list("holder_id").annotate(Sum("gap_count"))
    ]
