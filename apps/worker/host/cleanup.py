"""Removing the folders and processes of runs that were deleted, have moved, or that Postgres doesn't know."""

import math
import time

from apps.audit.log import SYSTEM
from apps.backends.models import CopyState, RemoteCopy
from apps.backends.remote_copies import claim_due_deletions
from apps.core.threads import KeyedThreads
from apps.egress.git import scratch
from apps.lifecycle.models import Leftover
from apps.lifecycle.stop import finish_stop_unchecked
from apps.runs.models import Run, Tombstone
from apps.runs.writer import writing
from apps.worker.host.local_host import LocalHost
from apps.worker.host.own_database import require_own_database
from apps.worker.sandboxes.registry import backend_of, present_runs, remove_set_aside
from apps.worker.sandboxes.remote.hosted import delete_and_confirm

SEARCH_SECONDS = 60
DELETIONS_AT_ONCE = 4


class Cleaner:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._removals = KeyedThreads("removing a workspace")
        self._deletions = KeyedThreads("deleting a provider's sandbox")
        self._searched_at = -math.inf

    def remove_deleted_runs(self) -> None:
        """Each run gets a thread of its own, because a large workspace can take minutes to remove."""
        deleted = Tombstone.objects.filter(host_id=self._host.id, workspace_removed=False)
        self._removals.start(self._remove, deleted.values_list("pk", flat=True))

    def remove_left_behind(self) -> None:
        """Remove the folders of runs that have moved, and now and then search for folders that no row explains."""
        leftovers = Leftover.objects.filter(host_id=self._host.id)
        if leftovers:
            require_own_database()  # it may have been replaced while this worker ran
        discarded = [each for each in leftovers if self._host.discard(each.run_id, each.placement)]
        is_search_due = time.monotonic() - self._searched_at > SEARCH_SECONDS
        if is_search_due:
            self._searched_at = time.monotonic()
            self._discard_orphans()
            scratch.remove_abandoned()
        if discarded or is_search_due:
            remove_set_aside()
        for leftover in discarded:
            leftover.delete()

    def delete_at_providers(self) -> None:
        copies = {str(each.id): each for each in claim_due_deletions(DELETIONS_AT_ONCE - self._deletions.busy)}
        self._deletions.start(lambda key: _delete_at_provider(copies[key]), list(copies))

    def _remove(self, run_id: str) -> None:
        if self._host.end_run(run_id) == 0:
            backend_of(run_id).remove_workspace(run_id)
            if run_id not in present_runs():
                Tombstone.objects.filter(run_id=run_id).update(workspace_removed=True)

    def _discard_orphans(self) -> None:
        require_own_database()
        present = present_runs()
        runs = Run.objects.only("host_id", "placement").in_bulk(present)
        being_removed = Tombstone.objects.filter(run_id__in=present, host_id=self._host.id, workspace_removed=False)
        for run_id in present - set(being_removed.values_list("pk", flat=True)):
            if (run := runs.get(run_id)) is None:
                self._host.discard(run_id, math.inf)
            elif run.host_id != self._host.id:
                self._host.discard(run_id, run.placement - 1)


def _delete_at_provider(copy: RemoteCopy) -> None:
    delete_and_confirm(copy)
    if copy.state == CopyState.UNCONFIRMED and not copy.is_quiet:  # nobody can ever check it
        with writing(copy.run_id) as writer:
            writer.add_notice(f"Its sandbox {copy.reference} may still be running: {copy.problem}.")
            finish_stop_unchecked(writer, SYSTEM, "provider's sandbox was lost")
            RemoteCopy.objects.filter(id=copy.id).update(is_quiet=True)
