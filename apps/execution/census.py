"""Which runs have a sandbox or a process on each worker. Only the workers know, so they report it.

A worker keeps the list in its row of `Host` current. Whoever needs to be sure raises `census_asked`. The worker then
searches the kernel's tables too, and copies that number to `census_answered` together with what it found.
"""

import math
import time

from django.db import connection
from django.db.models import F

from apps.core.hints import announce_on_commit
from apps.core.prepared import Prepared, Slot
from apps.execution.host import LocalHost
from apps.execution.models import Host, answering_hosts
from apps.runs.models import Run
from apps.sandboxes.run_folder import worker_tag
from sandgate_sandbox import mount_tables

SEARCH_SECONDS = 15
ANSWER_SECONDS = 15  # a worker that has stopped checking in is given up on sooner
POLL_SECONDS = 0.05
_own_row = Prepared(
    lambda: Host.objects.filter(id=Slot("id")).values_list("census_asked", "census_answered", "live_run_ids")
)


def take_census() -> tuple[list[Host], list[Host]]:
    """Ask every worker to look now. Return those that answered, and those that didn't and may hold something.

    Call this outside a transaction, or no worker sees the question.
    """
    answering_hosts().update(census_asked=F("census_asked") + 1)
    asked = dict(answering_hosts().values_list("id", "census_asked"))
    for host_id in asked:
        announce_on_commit(host_id)
    deadline = time.monotonic() + ANSWER_SECONDS
    while True:
        hosts = list(Host.objects.timed().filter(has_exited=False).order_by("name", "id"))
        answered = [host for host in hosts if host.census_answered >= asked.get(host.id, math.inf)]
        others = [host for host in hosts if host not in answered]
        is_any_awaited = any(host.answers and host.id in asked for host in others)
        if not is_any_awaited or time.monotonic() > deadline:
            return answered, others
        connection.close()  # back to the pool for the wait
        time.sleep(POLL_SECONDS)


class CensusReporter:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._searched_at = -math.inf
        self._strays: set[str] = set()  # runs with a process that belongs to no sandbox that the host knows

    def report_live_runs(self) -> None:
        if (row := _own_row.first(id=self._host.id)) is None:
            return  # an operator removed this worker, and its next check-in adds it again
        asked, answered, reported = row
        if asked > answered or self._strays or time.monotonic() - self._searched_at > SEARCH_SECONDS:
            self._search()
        live = sorted(self._known() | self._strays)
        if (asked, live) == (answered, reported):
            return
        Host.objects.filter(id=self._host.id).update(census_answered=asked, live_run_ids=live)
        changed = Run.objects.filter(id__in=set(live) ^ set(reported))
        for project_id in changed.values_list("project_id", flat=True).distinct():
            announce_on_commit(project_id)

    def _known(self) -> set[str]:
        return {each.run_id for each in self._host.runs if each.has_sandbox_alive}

    def _search(self) -> None:
        mount_tables.kill_orphans(worker_tag())
        found = {name for name in mount_tables.processes_by_run(worker_tag()) if name.startswith("run_")}
        self._strays = found - self._known()
        self._searched_at = time.monotonic()
