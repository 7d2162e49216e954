"""Finding and auditing casework: deletion requests, traces and erasures.

Casework can span projects, so a row is visible only to someone with the role compliance in all of its projects.
"""

from typing import Any, TypeVar

from django.db.models import Q, QuerySet

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.compliance.models import Casework, DeletionRequest, Erasure, officers_projects
from apps.core.errors import BadRequest, Conflict, NotFound
from apps.core.host_names import trimmed

C = TypeVar("C", bound=Casework)
MAX_TEXT_LENGTH = 4000


def visible(kind: type[C], access: Access) -> QuerySet[C]:
    return kind._default_manager.filter(project_ids__contained_by=officers_projects(access))


def get(kind: type[C], access: Access, row_id: str) -> C:
    return _get_by_id(visible(kind, access), row_id)


def get_erasure(access: Access, erasure_id: str) -> Erasure:
    """Return an erasure to an officer, or to whoever asked for it: an owner who deleted a run sees its receipt too."""
    as_requester = Q(actor_id=access.user.id, project_ids__contained_by=access.project_ids())
    as_officer = Q(project_ids__contained_by=access.project_ids(Role.COMPLIANCE))
    return _get_by_id(Erasure.objects.filter(as_requester | as_officer), erasure_id)


def lock_open_request(access: Access, request_id: str | None) -> DeletionRequest | None:
    """Return the deletion request, if one is named, and keep it from closing until the caller's transaction ends."""
    if not request_id:
        return None
    request = _get_by_id(visible(DeletionRequest, access).select_for_update(no_key=True), request_id)
    if request.closed_at:
        raise Conflict(f"The request {request.reference} is closed. Open a new one.")
    return request


def covers(request: DeletionRequest, erasure: Erasure) -> bool:
    """Return whether the erasure stays within the request's projects, so that whoever sees the request may see it."""
    return set(erasure.project_ids) <= set(request.project_ids)


def audit_in_each_project(action: str, row: Casework, *, actor: Actor, **details: Any) -> None:
    """Record an audit entry in each of the row's projects. Entries outlive runs, so `details` must not quote one."""
    for project_id in row.project_ids:
        audit.record(action, actor=actor, project_id=project_id, subject_id=row.id, **details)


def required_text(text: str, name: str) -> str:
    """Return the text trimmed, or refuse it if it is empty or too long."""
    text = trimmed(text)
    if not text or len(text) > MAX_TEXT_LENGTH:
        raise BadRequest(f"Give a {name}, of up to {MAX_TEXT_LENGTH:,} characters.", param=name)
    return text


def _get_by_id(rows: QuerySet[C], row_id: str) -> C:
    if row_id.isidentifier() and (row := rows.filter(id=row_id).first()):
        return row
    raise NotFound(f"There is no {rows.model.id_prefix} '{row_id}'.")
