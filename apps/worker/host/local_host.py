"""This worker, in its own memory: the leases that it has granted, and the sandboxes of its runs.

The worker's row in Postgres is `apps.lifecycle.models.Host`.
"""

import contextlib
import fcntl
import functools
import math
import resource
import threading
import time
from collections.abc import Iterator

from django.conf import settings
from django.db import connection
from django.db.models import Q

from apps.budgets.meter import meter
from apps.core.threads import KeyedThreads, log_and_continue
from apps.runs.models import ACTIVE_STATES, EnvironmentState, Run, RunState, Tombstone
from apps.runs.writer import RunWriter
from apps.worker.calls.recording import record_unrecorded
from apps.worker.host.lease import Lease, lease_end
from apps.worker.host.predecessor import recover_from_predecessor
from apps.worker.sandboxes.registry import backend_named, backend_of
from apps.worker.sandboxes.run_folder import this_host_id
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

MAX_IDLE_RUNS = 256
FOLDER_POLL_SECONDS = 0.1
OPEN_FILES = 16384  # each sandbox takes four, each connection two, and the usual soft limit is 1024


class LocalHost:
    def __init__(self) -> None:
        self.id = this_host_id()
        # For each backend: whether it works here, and as what or why not
        self.available_backends: dict[str, list[object]] = {}
        self.is_draining = False
        self.closing_since: float | None = None
        self.in_touch_since = math.inf  # with Postgres, without a gap
        self._runs: dict[str, RunSandboxes] = {}
        self._endings: dict[str, threading.Event] = {}  # by run: set once its former sandboxes have ended
        self._leaving_folders: set[RunSandboxes] = set()  # those with a direct mount that are being ended
        self._leases: set[Lease] = set()
        self._lock = threading.RLock()

    @property
    def runs(self) -> list[RunSandboxes]:
        return list(self._runs.values())

    @property
    def leases(self) -> list[Lease]:
        return list(self._leases)

    @property
    def is_closing(self) -> bool:
        return self.closing_since is not None

    @property
    def may_take_over(self) -> bool:
        """After an outage of Postgres every worker looks lost, until it has had the time to check in."""
        return time.monotonic() - self.in_touch_since > min(settings.LEASE_SECONDS, 15)

    def wants_rid_of(self, run: Run) -> bool:
        """A worker that is closing gives up every run. One that drains keeps those that would lose files by moving."""
        can_move = not run.has_sandbox or (run.can_move_whole and run.environment_state == EnvironmentState.READY)
        return self.is_closing or (self.is_draining and can_move)

    # Starting and ending the worker

    def open(self) -> None:
        # Held until we exit. A second worker with our id would take our commands for lost ones.
        self._folder_lock = (settings.DATA.state / "host.lock").open("w")
        fcntl.flock(self._folder_lock, fcntl.LOCK_EX)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
        recover_from_predecessor(self.id)
        connection.close()

    def begin_closing(self) -> None:
        """This runs in a signal handler, so it only sets a flag. Each task returns once its command has ended."""
        if self.closing_since is None:
            self.closing_since = time.monotonic()

    def give_up_all_runs(self) -> None:
        """Drop every lease and end every sandbox, because another worker may have taken their runs by now."""
        for lease in self.leases:
            lease.lost.set()
        for sandboxes in self.runs:
            sandboxes.end_all()

    # Leases. Call the first three under the run's lock, so that any later stop finds the sandboxes that they give.

    def grant_lease(self, writer: RunWriter) -> Lease:
        """Give a lease to the task that has just claimed the run."""
        writer.run.due_at = lease_end()
        for older in self.leases:
            if older.run.id == writer.run.id:
                older.lost.set()
        lease = self.lend(writer)
        lease.sandboxes.unpause()
        return lease

    def lend(self, writer: RunWriter) -> Lease:
        """Give a lease for work on a run that rests. It is lost as soon as a task claims the run."""
        with self._lock:
            lease = Lease(writer.run, self.sandboxes_of(writer.run), self.wants_rid_of)
            self._leases.add(lease)
        return lease

    def sandboxes_of(self, run: Run) -> RunSandboxes:
        with self._lock:
            known = self._runs.get(run.id)
            if known and known.placement == run.placement:
                if known.backend.name != run.backend:  # its executor has said how it confines
                    known.backend = backend_named(run.backend, run.backend_options)
                return known
            if known:
                known.shut()
            sandboxes = RunSandboxes(run, backend_named(run.backend, run.backend_options), self._endings.get(run.id))
            if run.has_sandbox:
                self._runs[run.id] = sandboxes
            return sandboxes

    def find(self, run_id: str) -> RunSandboxes | None:
        return self._runs.get(run_id)

    def return_lease(self, lease: Lease) -> None:
        lease.sandboxes.freeze.hand_over(lease, self)
        lease.sandboxes.used_at = time.monotonic()
        self._leases.discard(lease)

    # Ending runs' sandboxes

    def end_run(self, run_id: str) -> int:
        """End the run's sandboxes, and return how many of its processes are left."""
        sandboxes = self._runs.pop(run_id, None)
        if sandboxes:
            sandboxes.shut()
        processes_left = backend_of(run_id).kill_all(run_id)
        if sandboxes:
            with log_and_continue("recording output"):
                _record_last_output_and_time(sandboxes)
        return processes_left

    def discard(self, run_id: str, placement: float) -> bool:
        """End and set aside what is here of that placement or an earlier one. Return False if a process is left."""
        with self._lock:
            sandboxes = self._runs.get(run_id)
            backend = backend_of(run_id)
            placement_here = max(sandboxes.placement if sandboxes else 0, backend.placement_of(run_id) or 0)
            if placement_here > placement:
                return True  # the run has come back since
            ending = self._take_out(run_id)
        with ending:
            if backend.kill_all(run_id):
                return False
            backend.set_aside(run_id)
        return True

    def end_surplus_idle_runs(self) -> None:
        """End the sandboxes that were used longest ago, until only MAX_IDLE_RUNS runs are idle here."""
        while True:
            with self._lock:
                leased = {lease.sandboxes for lease in self.leases}
                idle = [sandboxes for sandboxes in self.runs if sandboxes not in leased and not sandboxes.is_paused]
                if len(idle) <= MAX_IDLE_RUNS:
                    return
                oldest = min(idle, key=lambda sandboxes: sandboxes.used_at)
                ending = self._take_out(oldest.run_id)
            _end(oldest, ending)

    def end_resting_runs(self) -> list[RunSandboxes]:
        """End the sandboxes of runs that failed, or that no longer work in a direct mount.

        Return those that could not be ended yet, because a lease still uses them.
        """
        still_leased = []
        for run_id, fence in self._fences_of_resting_runs().items():
            with self._lock:
                sandboxes = self._runs.get(run_id)
                if sandboxes is None:
                    continue
                if any(lease.run.id == run_id and _is_valid_at(lease, fence) for lease in self.leases):
                    still_leased.append(sandboxes)
                    continue
                ending = self._take_out(run_id)
            _end(sandboxes, ending)
        return still_leased

    def free_direct_folders(self) -> None:
        """Return once every run that no longer works in a direct mount has left it.

        A run that left late would remove the empty folders that protect `.git` and the like from under the next one.
        """
        while any(each.has_direct_folder for each in self.end_resting_runs()) or self._leaving_folders:
            time.sleep(FOLDER_POLL_SECONDS)

    def _fences_of_resting_runs(self) -> dict[str, float]:
        """A deleted run's fence counts as infinite, so that no lease is valid for it."""
        here = self.runs
        direct_ids = [sandboxes.run_id for sandboxes in here if sandboxes.has_direct_folder]
        has_failed = Q(id__in=[sandboxes.run_id for sandboxes in here], host_id=self.id, state=RunState.FAILED)
        has_left_folder = Q(id__in=direct_ids) & ~Q(state__in=ACTIVE_STATES)
        fences: dict[str, float] = dict(Run.objects.filter(has_failed | has_left_folder).values_list("id", "fence"))
        for run_id in Tombstone.objects.filter(run_id__in=direct_ids).values_list("pk", flat=True):
            fences[run_id] = math.inf
        return fences

    def _take_out(self, run_id: str) -> contextlib.AbstractContextManager[None]:
        """Forget the run's sandboxes, and return a block in which to end them. Call this under the lock.

        Enter the block without the lock, since ending can be slow. The run's next sandboxes wait for the block's end.
        """
        sandboxes = self._runs.get(run_id)
        if sandboxes and sandboxes.has_direct_folder:
            self._leaving_folders.add(sandboxes)  # before the next line, so that it is always in one of the two
        self._runs.pop(run_id, None)
        earlier_ending = self._endings.get(run_id)
        ended = threading.Event()
        self._endings[run_id] = ended

        @contextlib.contextmanager
        def ending() -> Iterator[None]:
            try:
                if earlier_ending:
                    earlier_ending.wait()
                if sandboxes:
                    sandboxes.shut()
                yield
            finally:
                ended.set()
                self._leaving_folders.discard(sandboxes)
                with self._lock:
                    if self._endings.get(run_id) is ended:
                        del self._endings[run_id]

        return ending()


def _is_valid_at(lease: Lease, resting_fence: float) -> bool:
    """Whether the lease still counts, for a run that was just read as resting with this fence."""
    if lease.run.is_active:
        return lease.fence > resting_fence  # a task has claimed the run since it was read
    return lease.fence >= resting_fence


def record_sandbox_time(sandboxes: RunSandboxes) -> None:
    meter(sandboxes.project_id, sandboxes.run_id, sandbox_ms=sandboxes.clock.take_ms())


def _end(sandboxes: RunSandboxes, ending: contextlib.AbstractContextManager[None]) -> None:
    """An engine or another machine can be slow to answer, and must hold up no other run."""

    def end() -> None:
        with ending:
            sandboxes.backend.kill_all(sandboxes.run_id)
        _record_last_output_and_time(sandboxes)

    if sandboxes.is_bubblewrap or sandboxes.has_direct_folder:  # the folder's next run is about to start
        end()
    else:
        KeyedThreads("ending a run's sandboxes").start(lambda _: end(), [sandboxes.run_id])


def _record_last_output_and_time(ended: RunSandboxes) -> None:
    record_unrecorded(ended)
    record_sandbox_time(ended)


@functools.cache
def local_host() -> LocalHost:
    return LocalHost()
