"""Only one run at a time works directly in a folder of the server."""

from django.db import connection

from apps.core.errors import Conflict
from apps.core.paths import is_within
from apps.environments.folders import permitted_folder
from apps.runs.models import UNSETTLED_STATES, Run

ADVISORY_LOCK = 0x5A7D6A7E


def claim_folders(run: Run) -> None:
    """Call this in the transaction that makes the run active. The run holds its folders while it is active."""
    for folder in run.environment.folders:
        if folder.mode != "clone":
            permitted_folder(run.project_id, folder.source)  # its root may have been removed since
    if not run.has_direct_folder:
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [ADVISORY_LOCK])
    at_work = Run.objects.filter(has_direct_folder=True, state__in=UNSETTLED_STATES).exclude(id=run.id)
    for other in at_work:
        for mine in run.environment.direct_sources:
            if any(is_within(mine, theirs) or is_within(theirs, mine) for theirs in other.environment.direct_sources):
                holder = other.id if other.project_id == run.project_id else "A run in another project"
                raise Conflict(f"{holder} is working directly in {mine}. Wait for its turn to end, or use clone mode.")
