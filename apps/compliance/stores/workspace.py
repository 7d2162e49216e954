"""The store for a run's live files, on its worker's disk."""

import contextlib
from collections.abc import Iterator, Sequence

from apps.budgets.limits import Limits
from apps.compliance.models import Erasure
from apps.compliance.search.results import Gap
from apps.compliance.search.searcher import Searcher
from apps.compliance.search.workspaces import search_workspace
from apps.compliance.stores.interface import NOT_DECLARED, Copy, Finding, Place, Store, as_findings
from apps.core.errors import Unavailable
from apps.core.text import format_duration
from apps.lifecycle.models import Host, Leftover
from apps.lifecycle.placement import host_of
from apps.runs.models import Run, Tombstone
from apps.runs.snapshots import latest_with_files


class Workspace(Store):
    name = "workspace"
    label = "Live workspace"
    categories = "Its files, home folder and packages, not encrypted"
    readers = f"{Store.readers}. Also whoever administers the worker's machine."
    place = Place.WORKER
    duty = "isolation"
    models = (Tombstone, Leftover)
    folders = (
        "runs/*/workspace",
        "runs/*/home",
        "runs/*/env",
        "runs/*/baseline",
        "runs/*/rehearsal",
        "runs/*/placeholders",
        "runs/*/placement",
        "runs/*/system",
        "runs/*/shipped",
        "runs/*/backend",
    )

    def copies(self, run: Run) -> Iterator[Copy]:
        retention = f"Until it has been idle for {format_duration(Limits.of(run.project_id).idle_seconds)}"
        if run.has_sandbox and run.host_id:
            yield _live_copy(run, retention)
        for host_id in _former_host_ids(run):
            yield Copy(detail=f"An older folder on {host_id}", retention="Until that worker answers")

    def may_leave_copies(self, runs: Sequence[Run]) -> Sequence[Run]:
        return ()

    def search(self, run: Run, searcher: Searcher) -> Iterator[Finding]:
        for host_id in _former_host_ids(run):
            yield Finding(Gap(where=host_id, why="A worker that it left has not yet deleted its older folder"))
        if not run.has_sandbox or not run.host_id:
            return
        host = host_of(run)
        if host and host.answers:
            with contextlib.suppress(Unavailable):
                yield from as_findings(search_workspace(run, searcher))
                return
        where = host.label if host else run.host_id
        yield Finding(Gap(where=where, why="The worker that has its files didn't answer"))

    def remains(self, erasure: Erasure) -> str:
        """Name the workers that have not reported the removal.

        A worker does the erasing itself. It kills the run's processes, deletes its folder, looks again, and only then
        reports.
        """
        sentences = []
        for host in Host.objects.with_database_time().filter(id__in=_host_ids_with_files(erasure)):
            problem = "has not removed it yet" if host.answers else "is not answering"
            sentences.append(f"The worker {host.label} {problem}.")
        return " ".join(sentences)

    def unreached(self, erasure: Erasure) -> Iterator[Copy]:
        removed_host_ids = _host_ids_with_files(erasure) - set(Host.objects.values_list("id", flat=True))
        for host_id in sorted(removed_host_ids):
            yield Copy(
                f"The disk of the removed worker {host_id}",
                "It may still have the files, not encrypted. Wipe its data folder, or confirm that the disk is gone.",
            )


def _live_copy(run: Run, retention: str) -> Copy:
    host = host_of(run)
    worker = host.label if host else "a removed worker"
    region = host.region if host else ""
    snapshot = latest_with_files(run.id)
    snapshot_size = snapshot.size if snapshot else None
    size = run.disk_bytes or snapshot_size  # the disk is measured only now and then
    return Copy(detail=f"On {worker}", size=size, region=region or NOT_DECLARED, retention=retention)


def _former_host_ids(run: Run) -> list[str]:
    return sorted(set(Leftover.objects.filter(run_id=run.id).values_list("host_id", flat=True)))


def _host_ids_with_files(erasure: Erasure) -> set[str]:
    unremoved = Tombstone.objects.filter(run_id__in=erasure.run_ids, workspace_removed=False)
    leftovers = Leftover.objects.filter(run_id__in=erasure.run_ids)
    return {*unremoved.values_list("host_id", flat=True), *leftovers.values_list("host_id", flat=True)}
