"""Recording an export of the audit log with the runs that are in it, so that only their receipts list it as a copy."""

from collections import defaultdict

from django.db import transaction
from django.db.models import Max, Q, QuerySet
from django.utils import timezone

from apps.audit import log as audit
from apps.audit.log import Actor
from apps.audit.models import Entry
from apps.core.ids import SLACK, first_id_at

RUNS_PER_ENTRY = 500  # so that an entry's details fit in a spreadsheet's cell


@transaction.atomic
def record_export(entries: QuerySet[Entry], *, actor: Actor, subject_id: str) -> QuerySet[Entry]:
    """Record the export, and return what it may hold: the entries, less those of runs that get their first later."""
    settled_id = first_id_at(Entry.id_prefix, timezone.now() - SLACK)
    run_ids_by_project: dict[str, list[str]] = defaultdict(list)
    recent_run_ids = [""]
    for project_id, run_id, last_id in entries.order_by().values_list("project_id", "run_id").annotate(Max("id")):
        run_ids_by_project[project_id].append(run_id)
        if last_id >= settled_id:
            recent_run_ids.append(run_id)
    for project_id, found_ids in run_ids_by_project.items():
        run_ids = sorted(filter(None, found_ids))
        for start in range(0, max(len(run_ids), 1), RUNS_PER_ENTRY):
            some = run_ids[start : start + RUNS_PER_ENTRY]
            audit.record("audit.exported", actor=actor, project_id=project_id, subject_id=subject_id, run_ids=some)
    return entries.filter(Q(id__lt=settled_id) | Q(run_id__in=recent_run_ids))
