"""Recording who has opened a run."""

import logging
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from apps.accounts.access import Access
from apps.audit import log as audit
from apps.audit.models import Entry
from apps.core.ids import first_id_at
from apps.runs.models import Run
from apps.runs.selectors import get_run

logger = logging.getLogger(__name__)
ONE_VISIT = timedelta(minutes=15)


def open_run(access: Access, run_id: str, *, unless_own: bool = False) -> Run:
    """`get_run` for whatever shows a run's content, with an audit entry for each visit.

    `unless_own` is for programs, which read their own runs all the time.
    """
    run = get_run(access, run_id)
    since = first_id_at(Entry.id_prefix, timezone.now() - ONE_VISIT)
    if unless_own and run.owner_id == access.user.id:
        return run
    if not Entry.objects.filter(run_id=run.id, id__gt=since, action="run.opened", actor_id=access.user.id).exists():
        try:
            with transaction.atomic():
                audit.record("run.opened", actor=access.user, project_id=run.project_id, run_id=run.id)
        except audit.AuditFailed:  # an operator must still get to its Stop button
            logger.exception("The audit log lacks run.opened by %s for %s", access.user.id, run.id)
    return run
