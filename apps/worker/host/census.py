"""A worker's part in the census: reporting which runs have a sandbox or a process on it."""

import math
import time

from apps.core.hints import Hint, send_hint
from apps.lifecycle.models import Host
from apps.runs.models import Run
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.run_folder import worker_tag
from sandgate_sandbox import mount_tables

SEARCH_SECONDS = 15


class CensusReporter:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._searched_at = -math.inf
        self._strays: set[str] = set()  # runs with a process that belongs to no sandbox that we know

    def report_live_runs(self) -> None:
        own_row = Host.objects.filter(id=self._host.id)
        row = own_row.values_list("census_asked", "census_answered", "live_run_ids").first()
        if row is None:
            return  # an operator removed this worker, and its next check-in adds it again
        asked, answered, reported = row
        if asked > answered or self._strays or time.monotonic() - self._searched_at > SEARCH_SECONDS:
            self._search()
        live = sorted(self._known() | self._strays)
        if asked == answered and live == reported:
            return
        own_row.update(census_answered=asked, live_run_ids=live)
        changed = Run.objects.filter(id__in=set(live) ^ set(reported))
        for project_id in changed.values_list("project_id", flat=True).distinct():
            send_hint(Hint.PROJECT_CHANGED, project_id)

    def _known(self) -> set[str]:
        return {each.run_id for each in self._host.runs if each.has_sandbox_alive}

    def _search(self) -> None:
        mount_tables.kill_orphans(worker_tag())
        found = {name for name in mount_tables.processes_by_run(worker_tag()) if name.startswith("run_")}
        self._strays = found - self._known()
        self._searched_at = time.monotonic()
