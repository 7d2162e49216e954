"""Legal holds, which keep a run from being erased or deleted.

A run's `is_held` changes together with its holds, under the run's lock, and whatever deletes checks that field.
"""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import QuerySet

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.compliance.casework import required_text
from apps.compliance.models import Hold, officers_projects
from apps.core.errors import BadRequest, NotFound
from apps.runs.models import EventKind
from apps.runs.selectors import get_run
from apps.runs.writer import writing


def visible_holds(access: Access) -> QuerySet[Hold]:
    return Hold.objects.filter(run__project_id__in=officers_projects(access)).select_related("run__project")


@transaction.atomic
def place_holds(*, access: Access, run_ids: Sequence[str], reason: str) -> list[Hold]:
    if not run_ids:
        raise BadRequest("Choose at least one run. An upload can't be held.")
    holds = []
    for run_id in sorted(set(run_ids)):
        run = get_run(access, run_id)
        access.require(run.project_id, Role.COMPLIANCE)
        with writing(run_id) as writer:
            hold = Hold(run_id=run_id, actor_name=access.user.username)
            hold.reason = required_text(reason, "reason")
            writer.run.is_held = True
            writer.save(hold)
            writer.audit("hold.placed", actor=access.user, subject_id=hold.id, reason=hold.reason)
            writer.emit(EventKind.RUN_CHANGED)
        holds.append(hold)
    return holds


def release_hold(*, access: Access, hold_id: str) -> None:
    hold = visible_holds(access).filter(id=hold_id).first() if hold_id.isidentifier() else None
    if hold is None:
        raise NotFound(f"There is no hold '{hold_id}'.")
    with writing(hold.run_id) as writer:
        deleted, _ = Hold.objects.filter(id=hold_id).delete()
        if deleted:  # someone else may have released it meanwhile
            writer.run.is_held = Hold.objects.filter(run_id=hold.run_id).exists()
            writer.audit("hold.released", actor=access.user, subject_id=hold_id)
            writer.emit(EventKind.RUN_CHANGED)
