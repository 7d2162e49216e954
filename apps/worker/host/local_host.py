"""This worker as a host: the leases that it has granted, and its runs' sandboxes."""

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
from apps.egress.ledger import close_leftovers
from apps.lifecycle.placement import end_what_ran
from apps.runs.models import ACTIVE_STATES, CallStatus, EnvironmentState, Run, RunState, Tombstone, ToolCall
from apps.runs.turns import requeue
from apps.runs.writer import RunWriter, writing
from apps.worker.calls.recording import record_unrecorded
from apps.worker.host.host_lease import host_lease
from apps.worker.host.lease import Lease, lease_end
from apps.worker.sandboxes.registry import backend_named, backend_of, release_leftovers
from apps.worker.sandboxes.run_folder import this_host_id
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

MAX_IDLE_RUNS = 256
FOLDER_POLL_SECONDS = 0.1
OPEN_FILES = 16384  # each sandbox takes four, each connection two, and the usual soft limit is 1024


class LocalHost:
    def __init__(self) -> None:
        self.id = this_host_id()
        self.available_backends: dict[
            str, list[object]
        ] = {}  # for each backend: whether it works here, and as what or why not
        self.is_draining = False
        self.closing_since: float | None = None
        self.in_touch_since = math.inf  # with Postgres, without a gap
        self._runs: dict[str, RunSandboxes] = {}
        self._endings: dict[str, threading.Event] = {}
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
    def has_lease(self) -> bool:
        return not host_lease.has_lapsed

    @property
    def may_take_over(self) -> bool:
        """After an outage of Postgres every host looks lost, until it has had the time to check in."""
        return time.monotonic() - self.in_touch_since > min(settings.LEASE_SECONDS, 15)

    def is_leaving(self, run: Run) -> bool:
        """A drain leaves alone what would lose files by moving."""
        can_move = not run.has_sandbox or (run.can_move_whole and run.environment_state == EnvironmentState.READY)
        return self.is_closing or (self.is_draining and can_move)

    def open(self) -> None:
        # Held until we exit. A second worker with our id would take our commands for lost ones.
        self._folder_lock = (settings.DATA.state / "host.lock").open("w")
        fcntl.flock(self._folder_lock, fcntl.LOCK_EX)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
        self._recover()
        connection.close()

    def begin_closing(self) -> None:
        """It runs in a signal handler, so it only sets a flag. Each task returns once its command has ended."""
        self.closing_since = self.closing_since or time.monotonic()

    def give_up_all_runs(self) -> None:
        """Drop every lease and end every sandbox: another host may have taken their runs by now."""
        for lease in self.leases:
            lease.lost.set()
        for sandboxes in self.runs:
            sandboxes.end_all()

    def grant_lease(self, writer: RunWriter) -> Lease:
        """Under the run's lock, so any later stop finds the sandboxes that this lease will use."""
        run = writer.run
        run.due_at = lease_end()
        for older in self.leases:
            if older.run.id == run.id:
                older.lost.set()
        lease = self.lend(writer)
        lease.sandboxes.unpause()
        return lease

    def lend(self, writer: RunWriter) -> Lease:
        """A lease for work on a run that rests. It is lost as soon as a task claims the run."""
        with self._lock:
            self._leases.add(lease := Lease(writer.run, self.sandboxes_of(writer.run), self.is_leaving))
        return lease

    def sandboxes_of(self, run: Run) -> RunSandboxes:
        """Call this under the run's lock."""
        with self._lock:
            if (known := self._runs.get(run.id)) and known.placement == run.placement:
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

    def discard(self, run_id: str, placement: float) -> bool:
        """Ends and sets aside what is here of that placement or an earlier one. Returns False if a process is left."""
        with self._lock:
            sandboxes, backend = self._runs.get(run_id), backend_of(run_id)
            if max(sandboxes.placement if sandboxes else 0, backend.placement_of(run_id) or 0) > placement:
                return True  # the run has come back since
            ending = self._take_out(run_id)
        with ending:
            if backend.kill_all(run_id):
                return False
            backend.set_aside(run_id)
        return True

    def end_run(self, run_id: str) -> int:
        """End the run's sandboxes, and return how many of its processes are left."""
        sandboxes = self._runs.pop(run_id, None)
        if sandboxes:
            sandboxes.shut()
        left = backend_of(run_id).kill_all(run_id)
        if sandboxes:
            with log_and_continue("recording output"):
                _settle(sandboxes)
        return left

    def end_surplus_idle_runs(self) -> None:
        while self._end_one_idle_run():
            continue

    def _end_one_idle_run(self) -> bool:
        with self._lock:
            leased = {lease.sandboxes for lease in self.leases}
            idle = [sandboxes for sandboxes in self.runs if sandboxes not in leased and not sandboxes.is_paused]
            oldest = min(idle, key=lambda sandboxes: sandboxes.used_at, default=None)
            if not oldest or len(idle) <= MAX_IDLE_RUNS:
                return False
            ending = self._take_out(oldest.run_id)
        _end(oldest, ending)
        return True

    def end_resting_runs(self) -> None:
        """Those that failed, and those that have let go of a direct mount by ending their turn or being deleted."""
        self._end_unclaimed()

    def free_direct_folders(self) -> None:
        """Return once every run that has let go of a direct mount has left it.

        A run that left late would remove the placeholders that protect `.git` and the like from under the next one.
        """
        while any(each.has_direct_folder for each in self._end_unclaimed()) or self._leaving_folders:
            time.sleep(FOLDER_POLL_SECONDS)

    def _end_unclaimed(self) -> list[RunSandboxes]:
        """End the sandboxes of resting runs, and return those that a lease still keeps."""
        kept: list[RunSandboxes] = []
        if not (here := self.runs):
            return kept
        direct = [sandboxes.run_id for sandboxes in here if sandboxes.has_direct_folder]
        failed = Q(id__in=[sandboxes.run_id for sandboxes in here], host_id=self.id, state=RunState.FAILED)
        resting = Q(id__in=direct) & ~Q(state__in=ACTIVE_STATES) | failed
        fences: dict[str, float] = dict(Run.objects.filter(resting).values_list("id", "fence"))
        fences |= dict.fromkeys(Tombstone.objects.filter(run_id__in=direct).values_list("pk", flat=True), math.inf)
        for run_id, fence in fences.items():
            with self._lock:
                is_claimed = any(
                    lease.run.id == run_id and lease.fence >= fence + (lease.run.is_active) for lease in self.leases
                )
                if not (sandboxes := self._runs.get(run_id)):
                    continue
                if is_claimed:
                    kept.append(sandboxes)
                    continue
                ending = self._take_out(run_id)
            _end(sandboxes, ending)
        return kept

    def _take_out(self, run_id: str) -> contextlib.AbstractContextManager[None]:
        """Call this under the lock, and end them in its block without it. Their successors wait for that."""
        sandboxes = self._runs.get(run_id)
        if sandboxes and sandboxes.has_direct_folder:
            self._leaving_folders.add(sandboxes)  # first, so that it is always in one of the two
        self._runs.pop(run_id, None)
        earlier = self._endings.get(run_id)
        self._endings[run_id] = ended = threading.Event()

        @contextlib.contextmanager
        def ending() -> Iterator[None]:
            try:
                if earlier:
                    earlier.wait()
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

    def _recover(self) -> None:
        """Our predecessor's sandboxes died with it, so nothing that it was running still is."""
        running = ToolCall.objects.filter(run__host_id=self.id, status=CallStatus.RUNNING)
        leased = Run.objects.filter(host_id=self.id, state=RunState.RUNNING)
        for run_id in {*running.values_list("run_id", flat=True), *leased.values_list("id", flat=True)}:
            backend_of(run_id).kill_all(run_id)
            with log_and_continue("recovering a run"), writing(run_id) as writer:
                if writer.run.host_id == self.id:
                    end_what_ran(writer)
                    if writer.run.state == RunState.RUNNING:
                        requeue(writer)
        close_leftovers(run__host_id=self.id)
        release_leftovers()


def record_sandbox_time(sandboxes: RunSandboxes) -> None:
    meter(sandboxes.project_id, sandboxes.run_id, sandbox_ms=sandboxes.clock.take_ms())


def _end(sandboxes: RunSandboxes, ending: contextlib.AbstractContextManager[None]) -> None:
    """An engine or another machine can be slow to answer, and must hold up no other run."""

    def end() -> None:
        with ending:
            sandboxes.backend.kill_all(sandboxes.run_id)
        _settle(sandboxes)

    if sandboxes.is_bubblewrap or sandboxes.has_direct_folder:  # the folder's next run is about to start
        end()
    else:
        KeyedThreads("ending a run's sandboxes").start(lambda _: end(), [sandboxes.run_id])


def _settle(ended: RunSandboxes) -> None:
    record_unrecorded(ended)
    record_sandbox_time(ended)


@functools.cache
def local_host() -> LocalHost:
    return LocalHost()
