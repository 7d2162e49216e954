"""This worker as a host: it hands out leases, and keeps watch over its runs' sandboxes."""

import contextlib
import fcntl
import functools
import logging
import threading
import time
from collections.abc import Iterator

from django.conf import settings
from django.db import connection
from django.utils import timezone

from apps.core.errors import NotFound
from apps.core.hints import hint_thread, listen
from apps.execution.endings import confirm_stop
from apps.execution.lease import Lease, lease_end
from apps.execution.models import Host
from apps.execution.recording import SANDBOX_ENDED, record_progress
from apps.execution.run_sandboxes import RunSandboxes
from apps.runs import calls
from apps.runs.models import CallStatus, Run, RunState, Tombstone, ToolCall
from apps.runs.selectors import calls_of
from apps.runs.turns import requeue
from apps.runs.writer import RunWriter, writing
from apps.sandboxes.bubblewrap import BubblewrapBackend
from apps.sandboxes.protocol import Backend

logger = logging.getLogger(__name__)
POLL_SECONDS = 1
RECORD_SECONDS = 0.1
IDLE_SECONDS = 3600


def local_host_id() -> str:
    return "host_" + settings.DATA.secret("host-id")[:16]


class LocalHost:
    def __init__(self) -> None:
        self.id = local_host_id()
        self.backend: Backend = BubblewrapBackend()
        self._runs: dict[str, RunSandboxes] = {}
        self._leases: set[Lease] = set()
        self._lock = threading.Lock()
        self._hinted = threading.Event()
        self.is_closing = False

    def open(self) -> None:
        # Held until we exit. A second worker with our id would take our commands for lost ones.
        self._folder_lock = (settings.DATA.state / "host.lock").open("w")
        fcntl.flock(self._folder_lock, fcntl.LOCK_EX)
        self._recover()
        connection.close()
        hint_thread.submit(self._hear_hints())
        threading.Thread(target=self._watch, name="watch", daemon=True).start()
        threading.Thread(target=self._record, name="recorder", daemon=True).start()

    def begin_closing(self) -> None:
        """Makes our tasks return. It runs in a signal handler, so it only sets flags."""
        self.is_closing = True
        for lease in list(self._leases):
            lease.lost.set()

    def close(self) -> None:
        for run_id in list(self._runs):
            with _surviving("ending a run's sandboxes"):
                self._halt(run_id)
        with _surviving("signing off"):
            Host.objects.filter(id=self.id).update(seen_at=None)

    def grant_lease(self, writer: RunWriter) -> Lease:
        """Under the run's lock, so any later stop finds the sandboxes that this lease will use."""
        run = writer.run
        run.fence += 1
        run.host_id, run.due_at = self.id, lease_end()
        with self._lock:
            sandboxes = RunSandboxes(run.id, self.backend)
            if run.has_sandbox:
                sandboxes = self._runs.setdefault(run.id, sandboxes)
            self._leases.add(lease := Lease(run, sandboxes))
        return lease

    def return_lease(self, lease: Lease) -> None:
        lease.sandboxes.used_at = time.monotonic()
        self._leases.discard(lease)

    def _recover(self) -> None:
        """Our predecessor's sandboxes died with it, so nothing that it was running still is."""
        running = ToolCall.objects.filter(run__host_id=self.id, status=CallStatus.RUNNING)
        leased = Run.objects.filter(host_id=self.id, state=RunState.RUNNING)
        for run_id in {*running.values_list("run_id", flat=True), *leased.values_list("id", flat=True)}:
            self.backend.kill_all(run_id)
            with _surviving("recovering a run"), writing(run_id) as writer:
                for call in calls_of(run_id).filter(status=CallStatus.RUNNING):
                    calls.end(writer, call, CallStatus.INTERRUPTED, SANDBOX_ENDED)
                if writer.run.state == RunState.RUNNING:
                    requeue(writer)

    async def _hear_hints(self) -> None:
        async with listen(self.id) as listener:
            while True:
                await listener.wait(POLL_SECONDS)
                self._hinted.set()

    def _watch(self) -> None:
        duties = (self._stop_runs, self._kill_cancelled, self._tend_leases, self._remove_deleted, self._tidy)
        while not self.is_closing:
            self._hinted.clear()
            with _surviving("the heartbeat"):
                Host(id=self.id, seen_at=timezone.now()).save()
            for duty in duties:
                with _surviving(duty.__name__):
                    duty()
            self._hinted.wait(POLL_SECONDS)

    def _stop_runs(self) -> None:
        for run_id in Run.objects.filter(host_id=self.id, state=RunState.STOPPING).values_list("id", flat=True):
            with _surviving("stopping a run"):
                left = self._halt(run_id)
                with writing(run_id) as writer:
                    confirm_stop(writer, processes_left=left)

    def _kill_cancelled(self) -> None:
        alive = {
            process.call_id: process
            for sandboxes in list(self._runs.values())
            for process in list(sandboxes.processes.values())
            if not process.has_ended
        }
        cancelled = ToolCall.objects.filter(id__in=list(alive), status=CallStatus.CANCELLED)
        for call_id in cancelled.values_list("id", flat=True):
            alive[call_id].kill()

    def _tend_leases(self) -> None:
        leases = list(self._leases)
        fences = dict(Run.objects.filter(id__in=[lease.run.id for lease in leases]).values_list("id", "fence"))
        for lease in leases:
            # A lower number is a claim that hasn't committed yet.
            if lease.run.id not in fences or fences[lease.run.id] > lease.fence:
                lease.lost.set()
            else:
                lease.renew_if_due()

    def _remove_deleted(self) -> None:
        for tombstone in Tombstone.objects.filter(host_id=self.id, workspace_removed=False):
            with _surviving("removing a workspace"):
                if self._halt(tombstone.run_id) == 0:
                    self.backend.remove_workspace(tombstone.run_id)
                    Tombstone.objects.filter(run_id=tombstone.run_id).update(workspace_removed=True)

    def _tidy(self) -> None:
        for run_id, sandboxes in list(self._runs.items()):
            with _surviving("checking protected paths"):
                sandboxes.check_protection()
            with self._lock:  # no lease can be granted meanwhile
                is_leased = any(lease.sandboxes is sandboxes for lease in list(self._leases))
                if is_leased or time.monotonic() - sandboxes.used_at < IDLE_SECONDS:
                    continue
                self._runs.pop(run_id, None)
                sandboxes.shut()
                self.backend.kill_all(run_id)
            _record_run(sandboxes, older_than=0)

    def _halt(self, run_id: str) -> int:
        """End the run's sandboxes, and return how many of its processes are left."""
        sandboxes = self._runs.pop(run_id, None)
        if sandboxes:
            sandboxes.shut()
        left = self.backend.kill_all(run_id)
        if sandboxes:
            _record_run(sandboxes, older_than=0)
        return left

    def _record(self) -> None:
        while not self.is_closing:
            time.sleep(RECORD_SECONDS / 2)
            for sandboxes in list(self._runs.values()):
                _record_run(sandboxes, older_than=RECORD_SECONDS)


def _record_run(sandboxes: RunSandboxes, *, older_than: float) -> None:
    """A quick command is left to its turn, which records it without a commit of its own."""
    before = time.monotonic() - older_than
    for process in list(sandboxes.processes.values()):
        if (since := process.unrecorded_since) and since <= before:
            with _surviving("recording output"):
                try:
                    with writing(sandboxes.run_id) as writer:
                        record_progress(writer, process)
                except NotFound:
                    process.unrecorded_since = None
                except Exception:
                    process.mark_unrecorded()
                    raise


@contextlib.contextmanager
def _surviving(duty: str) -> Iterator[None]:
    """One failed duty must not end the thread that stops runs. The next round tries it again."""
    try:
        yield
    except Exception:
        logger.exception("The host failed at %s", duty)
    finally:
        connection.close()


@functools.cache
def local_host() -> LocalHost:
    return LocalHost()
