"""Finding and auditing what can span projects: requests, traces and erasures."""

from typing import Any, TypeVar

from django.db.models import Q, QuerySet

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.compliance.models import Casework, DeletionRequest, Erasure, officers_projects
from apps.core.errors import BadRequest, Conflict, NotFound
from apps.core.hosts import trimmed

C = TypeVar("C", bound=Casework)
MAX_TEXT_LENGTH = 4000


def visible(kind: type[C], access: Access) -> QuerySet[C]:
    return kind._default_manager.filter(project_ids__contained_by=officers_projects(access))


def get(kind: type[C], access: Access, row_id: str) -> C:
    return _one(visible(kind, access), row_id)


def get_erasure(access: Access, erasure_id: str) -> Erasure:
    """An owner who deleted a run sees its receipt too."""
    own = Q(actor_id=access.user.id, project_ids__contained_by=access.project_ids())
    return _one(
        Erasure.objects.filter(own | Q(project_ids__contained_by=access.project_ids(Role.COMPLIANCE))), erasure_id
    )


def open_request(access: Access, request_id: str | None) -> DeletionRequest | None:
    """Call this in a transaction: it keeps the request from closing meanwhile."""
    if not request_id:
        return None
    request = _one(visible(DeletionRequest, access).select_for_update(no_key=True), request_id)
    if request.closed_at:
        raise Conflict(f"The request {request.reference} is closed. Open a new one.")
    return request


def record(action: str, row: Casework, *, actor: Actor, **details: Any) -> None:
    """These entries outlive the runs, so their details must hold nothing of them."""
    for project_id in row.project_ids:
        audit.record(action, actor=actor, project_id=project_id, subject_id=row.id, **details)


def required(text: str, name: str) -> str:
    if not (text := trimmed(text)) or len(text) > MAX_TEXT_LENGTH:
        raise BadRequest(f"Give a {name}, of up to {MAX_TEXT_LENGTH:,} characters.", param=name)
    return text


def _one(rows: QuerySet[C], row_id: str) -> C:
    if row_id.isidentifier() and (row := rows.filter(id=row_id).first()):
        return row
    raise NotFound(f"There is no {rows.model.id_prefix} '{row_id}'.")
