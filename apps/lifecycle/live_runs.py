"""Which runs are live, by what the workers report."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db.models import Q, QuerySet

from apps.backends.models import Executor
from apps.lifecycle.models import Host
from apps.runs.models import ACTIVE_STATES, EnvironmentState, LinkState, Run, RunState

STOP_STATES = (RunState.STOPPING, RunState.STOPPED)


@dataclass(frozen=True)
class Reports:
    """The latest reports of the workers that haven't exited. One that exits cleanly has left nothing behind."""

    answering: list[Host]
    silent: list[Host]

    @classmethod
    def latest(cls) -> "Reports":
        return cls.of(Host.objects.with_database_time().order_by("name", "id"))

    @classmethod
    def of(cls, hosts: Iterable[Host]) -> "Reports":
        present = [host for host in hosts if not host.has_exited]
        return cls([host for host in present if host.answers], [host for host in present if not host.answers])

    @property
    def holders(self) -> dict[str, Host]:
        """The worker that reports each run, by the run's id."""
        return {run_id: host for host in self.answering for run_id in host.live_run_ids}

    def on_workers(self, runs: QuerySet[Run]) -> QuerySet[Run]:
        """Those of `runs` that have a sandbox or a process on a worker that answers."""
        return runs.filter(id__in=list(self.holders))

    def live(self, runs: QuerySet[Run]) -> QuerySet[Run]:
        """Those of `runs` that are at work or on a worker, and that nobody has stopped."""
        return runs.filter(self._is_live).exclude(state__in=STOP_STATES)

    def possibly_live(self, runs: QuerySet[Run]) -> QuerySet[Run]:
        """The live ones, and the idle ones that may have processes where nobody can look now."""
        unchecked_executors = Executor.objects.filter(may_have_processes=True).values("run_id")
        is_unknown = Q(link_state=LinkState.DISCONNECTED, id__in=unchecked_executors, changes__gt=0)
        for host in self.silent:
            is_unknown |= Q(id__in=host.live_run_ids)
            if host.seen_at:  # a sandbox may have started since its last report
                since = host.seen_at - timedelta(seconds=settings.LEASE_SECONDS)
                is_unknown |= Q(host_id=host.id, used_at__gte=since, environment_state=EnvironmentState.READY)
        return runs.filter(self._is_live | (is_unknown & Q(state=RunState.IDLE))).exclude(state__in=STOP_STATES)

    def silent_about(self, runs: QuerySet[Run]) -> list[Host]:
        """The silent workers that any of `runs` is placed on."""
        placed = runs.filter(host_id__in=[host.id for host in self.silent])
        host_ids = set(placed.values_list("host_id", flat=True).distinct())
        return [host for host in self.silent if host.id in host_ids]

    @property
    def _is_live(self) -> Q:
        return Q(state__in=ACTIVE_STATES) | Q(id__in=list(self.holders))
