"""A deletion request: it ties traces, erasures and receipts together, and closes only when nothing is left to do."""

from dataclasses import dataclass
from datetime import date

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.accounts.access import Access, people, people_with
from apps.accounts.models import Role, User
from apps.compliance import casework
from apps.compliance.models import DeletionRequest, Erasure, ErasureStatus, OutsideCopy, officers_projects
from apps.compliance.trace.redaction import without_traced_values
from apps.compliance.trace.request import forget_traces, hits_of
from apps.core.errors import BadRequest, Conflict


@dataclass(frozen=True)
class RequestProgress:
    """How far the work on a deletion request has got."""

    has_traced: bool
    running_traces: int
    unerased: int  # runs, uploads and templates with a hit
    erasures: int
    unfinished_erasures: int
    unsigned_copies: int

    @property
    def obstacle(self) -> str:
        """Return why the request can't be closed yet, or "" if it can."""
        if self.running_traces:
            return "A trace is still running."
        if not self.has_traced and not self.erasures:
            return "Nothing has been traced yet."
        if self.unfinished_erasures:
            return "An erasure is not complete."
        if self.unsigned_copies:
            return f"Outside copies that aren't signed off: {self.unsigned_copies:,}."
        return ""


def erasures_of(request: DeletionRequest) -> QuerySet[Erasure]:
    """Return the request's own erasures, and any other that erased something which its traces had found."""
    trace_ids = list(request.traces.values_list("id", flat=True))
    return Erasure.objects.filter(Q(request=request) | Q(key_ids__overlap=trace_ids)).order_by("id")


def progress_of(request: DeletionRequest) -> RequestProgress:
    traces = list(request.traces.all())
    erasures = erasures_of(request)
    holders_of_hits = hits_of(*traces).order_by().values("run_id", "upload_id", "template_id").distinct()
    return RequestProgress(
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
def close_request(*, access: Access, request_id: str, note: str) -> DeletionRequest:
    request = casework.lock_open_request(access, request_id)
    assert request is not None
    standing = progress_of(request)
    traces = list(request.traces.all())
    if standing.obstacle:
        raise Conflict(f"This request can't be closed yet. {standing.obstacle}")
    if standing.unerased and not note.strip():
        raise BadRequest("Some of what was found is not erased. Say in the note why it is kept.", param="note")
    request.reference = without_traced_values(request.reference, traces)
    request.note = without_traced_values(note, traces)
    request.closed_at = timezone.now()
    request.closed_by = access.user.username
    request.save()
    forget_traces(traces, actor=access.user)
    casework.audit_in_each_project("request.closed", request, actor=access.user, kept=standing.unerased)
    return request


def _assign(request: DeletionRequest, owner: str, due_on: date) -> None:
    user = None
    if "\0" not in owner:  # Postgres refuses a query with a NUL
        user = possible_owners(request.project_ids).filter(username=owner.strip().lower()).first()
    if user is None:
        raise BadRequest("The owner must be a person with the role compliance in all of its projects.", param="owner")
    request.owner = user
    request.due_on = due_on
