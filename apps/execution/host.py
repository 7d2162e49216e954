"""This worker as a host: the leases that it has granted, and its runs' sandboxes."""

import contextlib
import fcntl
import functools
import logging
import math
import resource
import threading
import time
from collections.abc import Iterator

from django.conf import settings
from django.db import connection
from django.db.models import Q

from apps.core.errors import NotFound
from apps.egress.ledger import close_leftovers
from apps.execution.lease import Lease, lease_end
from apps.execution.models import Host
from apps.execution.recording import SANDBOX_ENDED, record_unrecorded
from apps.execution.run_sandboxes import RunSandboxes
from apps.runs import calls
from apps.runs.models import ACTIVE_STATES, CallStatus, Run, RunState, Tombstone, ToolCall
from apps.runs.selectors import calls_of
from apps.runs.turns import requeue
from apps.runs.writer import RunWriter, writing
from apps.sandboxes.bubblewrap import BubblewrapBackend
from apps.sandboxes.protocol import Backend

logger = logging.getLogger(__name__)
IDLE_SECONDS = 3600
MAX_IDLE_RUNS = 256
OPEN_FILES = 16384  # each sandbox takes four, each connection two, and the usual soft limit is 1024


class LocalHost:
    def __init__(self) -> None:
        self.id = "host_" + settings.DATA.secret("host-id")[:16]
        self.backend: Backend = BubblewrapBackend()
        self.is_closing = False
        self._runs: dict[str, RunSandboxes] = {}
        self._leases: set[Lease] = set()
        self._lock = threading.RLock()

    @property
    def runs(self) -> list[RunSandboxes]:
        return list(self._runs.values())

    @property
    def leases(self) -> list[Lease]:
        return list(self._leases)

    def open(self) -> None:
        # Held until we exit. A second worker with our id would take our commands for lost ones.
        self._folder_lock = (settings.DATA.state / "host.lock").open("w")
        fcntl.flock(self._folder_lock, fcntl.LOCK_EX)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
        self._recover()
        connection.close()

    def begin_closing(self) -> None:
        """Makes our tasks return. It runs in a signal handler, so it only sets flags."""
        self.is_closing = True
        for lease in self.leases:
            lease.lost.set()

    def close(self) -> None:
        for sandboxes in self.runs:
            with surviving("ending a run's sandboxes"):
                self.halt(sandboxes.run_id)
        with surviving("signing off"):
            Host.objects.filter(id=self.id).update(seen_at=None)

    def grant_lease(self, writer: RunWriter) -> Lease:
        """Under the run's lock, so any later stop finds the sandboxes that this lease will use."""
        run = writer.run
        run.fence += 1
        run.host_id, run.due_at = self.id, lease_end()
        with self._lock:
            self._leases.add(lease := Lease(run, self.sandboxes_of(run)))
        return lease

    def sandboxes_of(self, run: Run) -> RunSandboxes:
        """Call this under the run's lock."""
        with self._lock:
            sandboxes = RunSandboxes(run, self.backend)
            return self._runs.setdefault(run.id, sandboxes) if run.has_sandbox else sandboxes

    def return_lease(self, lease: Lease) -> None:
        lease.sandboxes.thaw(lease)
        lease.sandboxes.used_at = time.monotonic()
        self._leases.discard(lease)

    def halt(self, run_id: str) -> int:
        """End the run's sandboxes, and return how many of its processes are left."""
        sandboxes = self._runs.pop(run_id, None)
        if sandboxes:
            sandboxes.shut()
        left = self.backend.kill_all(run_id)
        if sandboxes:
            with surviving("recording output"):
                record_unrecorded(sandboxes)
        return left

    def end_one_idle_run(self) -> bool:
        with self._lock:  # no lease is granted until its sandboxes are gone
            leased = {lease.sandboxes for lease in self.leases}
            idle = [sandboxes for sandboxes in self.runs if sandboxes not in leased]
            oldest = min(idle, key=lambda sandboxes: sandboxes.used_at, default=None)
            if not oldest or (len(idle) <= MAX_IDLE_RUNS and time.monotonic() - oldest.used_at < IDLE_SECONDS):
                return False
            self._runs.pop(oldest.run_id, None)
            oldest.shut()
            self.backend.kill_all(oldest.run_id)
        record_unrecorded(oldest)
        return True

    def end_resting_runs(self) -> None:
        """Those that failed, and those that have let go of a direct mount by ending their turn or being deleted."""
        direct = [sandboxes.run_id for sandboxes in self.runs if sandboxes.has_direct_folder]
        resting = Q(id__in=direct) & ~Q(state__in=ACTIVE_STATES) | Q(id__in=list(self._runs), state=RunState.FAILED)
        fences: dict[str, float] = dict(Run.objects.filter(resting).values_list("id", "fence"))
        fences |= dict.fromkeys(Tombstone.objects.filter(run_id__in=direct).values_list("pk", flat=True), math.inf)
        for run_id, fence in fences.items():
            with self._lock:
                is_claimed = any(lease.run.id == run_id and lease.fence > fence for lease in self.leases)
                if is_claimed or not (sandboxes := self._runs.pop(run_id, None)):
                    continue
                sandboxes.shut()
                self.backend.kill_all(run_id)
            record_unrecorded(sandboxes)

    def _recover(self) -> None:
        """Our predecessor's sandboxes died with it, so nothing that it was running still is."""
        running = ToolCall.objects.filter(run__host_id=self.id, status=CallStatus.RUNNING)
        leased = Run.objects.filter(host_id=self.id, state=RunState.RUNNING)
        for run_id in {*running.values_list("run_id", flat=True), *leased.values_list("id", flat=True)}:
            self.backend.kill_all(run_id)
            with surviving("recovering a run"), writing(run_id) as writer:
                for call in calls_of(run_id).filter(status=CallStatus.RUNNING):
                    calls.end(writer, call, CallStatus.INTERRUPTED, SANDBOX_ENDED)
                if writer.run.state == RunState.RUNNING:
                    requeue(writer)
        close_leftovers(self.id)
        self.backend.release_leftovers()


@contextlib.contextmanager
def surviving(duty: str) -> Iterator[None]:
    """One failed duty must not end a thread that others rely on. The next round tries it again."""
    try:
        yield
    except NotFound:
        pass  # the run was deleted meanwhile
    except Exception:
        logger.exception("Failed at %s", duty)
    finally:
        connection.close()


@functools.cache
def local_host() -> LocalHost:
    return LocalHost()
