"""A host's standing duties. Whatever can be slow has a thread of its own, so that it delays no stop."""

import threading
import time
from collections.abc import Callable
from functools import partial

from django.db.models import Max
from django.utils import timezone

from apps.core.hints import hint_thread, listen
from apps.execution.endings import confirm_stop
from apps.execution.examiner import Examiner
from apps.execution.host import LocalHost, surviving
from apps.execution.models import Host
from apps.execution.recording import record_unrecorded
from apps.execution.terms import Terms
from apps.execution.workspace.answers import answer
from apps.policy.models import PolicyVersion
from apps.runs.models import CallStatus, Run, RunState, Tombstone, ToolCall
from apps.runs.relay import Answerer
from apps.runs.selectors import boundary_of
from apps.runs.writer import writing
from apps.vault.models import Credential

POLL_SECONDS = 1
RECORD_SECONDS = 0.1


class Watch:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._hinted, self._asked = threading.Event(), threading.Event()
        self._ending: dict[str, threading.Thread] = {}  # by run id

    def start(self) -> None:
        hint_thread.submit(self._hear_hints())
        self._repeat("watch", self._hinted, POLL_SECONDS, self._end_runs, self._kill_cancelled, self._tend_leases)
        self._repeat(
            "tidy",
            threading.Event(),
            POLL_SECONDS,
            self._enforce_boundaries,
            self._host.end_resting_runs,
            self._end_idle_runs,
        )
        self._repeat("recorder", threading.Event(), RECORD_SECONDS / 2, self._record_output)
        self._repeat("examine", self._asked, POLL_SECONDS, Examiner(self._host, self._asked).examine_requests)
        answerer = Answerer(self._host.id, partial(answer, self._host.backend))
        self._repeat("relay", threading.Event(), RECORD_SECONDS / 2, answerer.take_requests)

    def _repeat(self, name: str, wake: threading.Event, seconds: float, *duties: Callable[[], None]) -> None:
        def repeat() -> None:
            while not self._host.is_closing:
                wake.clear()
                for duty in duties:
                    with surviving(duty.__name__):
                        duty()
                wake.wait(seconds)

        threading.Thread(target=repeat, name=name, daemon=True).start()

    async def _hear_hints(self) -> None:
        async with listen(self._host.id) as listener:
            while True:
                if await listener.wait(POLL_SECONDS):
                    self._hinted.set()
                    self._asked.set()

    def _end_runs(self) -> None:
        """Each on a thread of its own: a large workspace can take minutes to remove."""
        self._ending = {run_id: thread for run_id, thread in self._ending.items() if thread.is_alive()}
        stopping = Run.objects.filter(host_id=self._host.id, state=RunState.STOPPING).values_list("id", flat=True)
        deleted = Tombstone.objects.filter(host_id=self._host.id, workspace_removed=False).values_list("pk", flat=True)
        for end, run_ids in ((self._stop, stopping), (self._remove, deleted)):
            for run_id in set(run_ids) - self._ending.keys():
                self._ending[run_id] = thread = threading.Thread(target=end, args=[run_id], daemon=True)
                thread.start()

    def _stop(self, run_id: str) -> None:
        with surviving("stopping a run"):
            left = self._host.halt(run_id)
            with writing(run_id) as writer:
                confirm_stop(writer, processes_left=left)

    def _remove(self, run_id: str) -> None:
        with surviving("removing a workspace"):
            if self._host.halt(run_id) == 0:
                self._host.backend.remove_workspace(run_id)
                Tombstone.objects.filter(run_id=run_id).update(workspace_removed=True)

    def _kill_cancelled(self) -> None:
        alive = {
            process.call_id: process
            for sandboxes in self._host.runs
            for process in list(sandboxes.processes.values())
            if not process.has_ended
        }
        cancelled = ToolCall.objects.filter(id__in=list(alive), status=CallStatus.CANCELLED)
        for call_id in cancelled.values_list("id", flat=True):
            alive[call_id].kill()

    def _tend_leases(self) -> None:
        Host(id=self._host.id, seen_at=timezone.now()).save()
        leases = self._host.leases
        fences = dict(Run.objects.filter(id__in=[lease.run.id for lease in leases]).values_list("id", "fence"))
        for lease in leases:
            # A lower number is a claim that hasn't committed yet.
            if lease.run.id not in fences or fences[lease.run.id] > lease.fence:
                lease.lost.set()
            else:
                lease.renew_if_due()

    def _enforce_boundaries(self) -> None:
        """For background processes, which reach no gate."""
        runs = {sandboxes.run_id: sandboxes for sandboxes in self._host.runs}
        for sandboxes in runs.values():
            sandboxes.check_protection()
        newest = (PolicyVersion.objects.aggregate(id=Max("id")), Credential.objects.aggregate(at=Max("updated_at")))
        for run in Run.objects.filter(id__in=[id for id, sandboxes in runs.items() if sandboxes.checked_at != newest]):
            runs[run.id].narrow_to(Terms.of(run, boundary_of(run)), checked_at=newest)

    def _end_idle_runs(self) -> None:
        while self._host.end_one_idle_run():
            continue

    def _record_output(self) -> None:
        for sandboxes in self._host.runs:
            for process in (processes := list(sandboxes.processes.values())):
                process.release_stale()
            if any(process.unrecorded_since for process in processes):
                with surviving("recording output"):
                    # A quick command is left to its turn, which records it without a commit of its own.
                    record_unrecorded(sandboxes, before=time.monotonic() - RECORD_SECONDS)
