"""A deletion request: it ties traces, erasures and receipts together, and closes only when nothing is left to do."""

import hashlib
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.accounts.access import Access, people, people_with
from apps.accounts.models import Role, User
from apps.audit.signatures import canonical_json
from apps.compliance import casework
from apps.compliance.models import DeletionRequest, Erasure, ErasureStatus, GapTally, OutsideCopy, officers_projects
from apps.compliance.notes import Blanker, blank_earlier_notes
from apps.compliance.request_receipts import sign_receipt
from apps.compliance.trace.gaps import count_open_and_cleared, current_gaps
from apps.compliance.trace.request import destroy_keys_on_commit, forget_traces, hits_of
from apps.core.errors import BadRequest, Conflict


@dataclass(frozen=True)
class RequestProgress:
    """How far the work on a deletion request has got."""

    is_closed: bool
    has_traced: bool
    running_traces: int
    unerased: int  # holders with a hit
    open_gaps: int  # places that were not searched, and are neither erased nor cleared
    cleared_gaps: int
    erasures: int
    unfinished_erasures: int
    unsigned_copies: int

    @property
    def obstacles(self) -> list[str]:
        """Return a sentence for each thing that the request waits for."""
        if self.is_closed:
            return []
        sentences = []
        if self.running_traces:
            sentences.append("A trace is still running.")
        elif not self.has_traced and not self.erasures:
            sentences.append("Nothing has been traced yet.")
        if self.unfinished_erasures:
            sentences.append("An erasure is not complete.")
        if self.open_gaps:
            sentences.append(f"Places that were not searched, and are neither erased nor cleared: {self.open_gaps:,}.")
        if self.unsigned_copies:
            sentences.append(f"Outside copies that aren't signed off: {self.unsigned_copies:,}.")
        return sentences

    @property
    def obstacle(self) -> str:
        """Return why the request can't be closed yet, or "" if it can."""
        return " ".join(self.obstacles)


def erasures_of(request: DeletionRequest) -> QuerySet[Erasure]:
    """Return the request's own erasures, and any other that erased something which its traces had found.

    One that takes away only what they could not search is among them until it is complete.
    """
    trace_ids = list(request.traces.values_list("id", flat=True))
    awaited = Q(request=request) | Q(key_ids__overlap=trace_ids)
    if request.is_open:
        awaited |= Q(id__in=_unfinished_erasures_of_gaps(request))
    return Erasure.objects.filter(awaited).order_by("id")


def _unfinished_erasures_of_gaps(request: DeletionRequest) -> list[str]:
    unfinished = Erasure.objects.filter(due_at__isnull=False, project_ids__overlap=request.project_ids)
    erasure_ids = {holder_id: erasure.id for erasure in unfinished.defer("receipt") for holder_id in erasure.ids}
    tallies = GapTally.objects.filter(trace__request=request, holder_id__in=erasure_ids)
    return list({erasure_ids[holder_id] for holder_id in tallies.values_list("holder_id", flat=True)})


def progress_of(request: DeletionRequest) -> RequestProgress:
    traces = list(request.traces.all())
    erasures = erasures_of(request)
    holders_of_hits = hits_of(*traces).order_by().values("holder_id").distinct()
    open_gaps, cleared_gaps = count_open_and_cleared(current_gaps(traces))
    return RequestProgress(
        is_closed=request.closed_at is not None,
        open_gaps=open_gaps,
        cleared_gaps=cleared_gaps,
        has_traced=any(trace.finished_at and not trace.was_cut_short for trace in traces),
        running_traces=len([trace for trace in traces if not trace.finished_at]),
        unerased=holders_of_hits.count(),
        erasures=erasures.count(),
        unfinished_erasures=erasures.exclude(status=ErasureStatus.COMPLETE).count(),
        unsigned_copies=OutsideCopy.objects.filter(erasure__in=erasures, signed_off_at=None).count(),
    )


def possible_owners(project_ids: list[str]) -> QuerySet[User]:
    officers = people()
    for project_id in project_ids:
        officers = officers.filter(id__in=people_with(Role.COMPLIANCE, project_id))
    return officers.order_by("username")


@transaction.atomic
def create_request(*, access: Access, reference: str, owner: str, due_on: date) -> DeletionRequest:
    request = DeletionRequest(
        project_ids=officers_projects(access), actor_id=access.user.id, actor_name=access.user.username
    )
    request.reference = casework.required_text(reference, "reference")
    _assign(request, owner, due_on)
    request.save(force_insert=True)
    casework.audit_in_each_project(
        "request.opened", request, actor=access.user, owner=request.owner.username, due_on=str(due_on)
    )
    return request


@transaction.atomic
def reassign_request(*, access: Access, request_id: str, owner: str, due_on: date) -> None:
    request = casework.lock_open_request(access, request_id)
    assert request is not None
    _assign(request, owner, due_on)
    request.save()
    casework.audit_in_each_project(
        "request.changed", request, actor=access.user, owner=request.owner.username, due_on=str(due_on)
    )


@transaction.atomic
def close_request(*, access: Access, request_id: str, note: str, shown_at: datetime | None = None) -> DeletionRequest:
    """`shown_at` is when the officer saw how things stand, so that their note covers nothing that they haven't seen."""
    request = casework.lock_open_request(access, request_id)
    assert request is not None
    standing = progress_of(request)
    traces = list(request.traces.all())
    if standing.obstacle:
        raise Conflict(f"This request can't be closed yet. {standing.obstacle}")
    if standing.unerased and shown_at and request.traces.filter(finished_at__gt=shown_at).exists():
        raise Conflict("A trace finished after this page was shown. Look at what it found, and then close again.")
    if standing.unerased and not note.strip():
        raise BadRequest("Some of what was found is not erased. Say in the note why it is kept.", param="note")
    blanker = Blanker(request)
    blank_earlier_notes(blanker, request, erasures_of(request))
    request.reference = blanker.blank(request.reference)
    request.note = blanker.blank(note)
    request.closed_at = timezone.now()
    request.closed_by = access.user.username
    request.receipt = sign_receipt(request, erasures_of(request))
    request.save()
    forget_traces(traces, actor=access.user)
    destroy_keys_on_commit([request.id])  # the key of the values' digests
    digest = hashlib.sha256(canonical_json(request.receipt)).hexdigest()
    casework.audit_in_each_project(
        "request.closed", request, actor=access.user, kept=len(request.receipt["kept"]), receipt_sha256=digest
    )
    return request


def receipt_of(request: DeletionRequest) -> dict[str, Any]:
    """Return the signed receipt. A request that was closed without one gets one that says how things stand now."""
    if not request.closed_at:
        raise Conflict("The request is still open, so it has no receipt yet.")
    return request.receipt or sign_receipt(request, erasures_of(request))


def _assign(request: DeletionRequest, owner: str, due_on: date) -> None:
    user = None
    if "\0" not in owner:  # Postgres refuses a query with a NUL
        user = possible_owners(request.project_ids).filter(username=owner.strip().lower()).first()
    if user is None:
        raise BadRequest("The owner must be a person with the role compliance in all of its projects.", param="owner")
    request.owner = user
    request.due_on = due_on
