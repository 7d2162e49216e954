"""Deleting a run: its rows, its key and its workspace."""

import time

from django.db import connection, transaction

from apps.accounts.access import Access
from apps.approvals import grants
from apps.core.hints import announce_on_commit
from apps.execution.models import Leftover
from apps.operations.sweep import destroy_key
from apps.runs.models import Tombstone
from apps.runs.selectors import get_run, require_may_delete
from apps.runs.writer import writing
from apps.sealing import blobs

HOST_SECONDS = 5


def delete_run(*, access: Access, run_id: str) -> bool:
    """Returns whether the workspace is gone too. If its host is away, it goes when the host is back."""
    require_may_delete(access, get_run(access, run_id))
    with transaction.atomic():
        with writing(run_id) as writer:
            run = writer.run
            writer.audit("run.deleted", actor=access.user)
        host_id = run.host_id if run.has_sandbox else ""
        Tombstone.objects.create(
            run_id=run_id, project_id=run.project_id, host_id=host_id, workspace_removed=not host_id
        )
        for topic in filter(None, (run_id, run.project_id, run.host_id)):
            announce_on_commit(topic)
        grants.erase_made_in(run_id, actor=access.user)
        blobs.delete_all_under(run_id)
        run.delete()
    destroy_key(run_id)
    return _workspace_removed(run_id)


def _workspace_removed(run_id: str) -> bool:
    deadline = time.monotonic() + HOST_SECONDS
    while Tombstone.objects.filter(run_id=run_id, workspace_removed=False) or Leftover.objects.filter(run_id=run_id):
        if time.monotonic() > deadline:
            return False
        connection.close()
        time.sleep(0.05)
    return True
