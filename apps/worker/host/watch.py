"""A host's standing duties. Whatever can be slow has a thread of its own, so that it delays no stop."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from django.conf import settings
from django.db.models import Max

from apps.backends.catalog import KINDS
from apps.core.hints import Hint, hint_thread, listen
from apps.core.prepared import Prepared, Slot
from apps.core.threads import KeyedThreads, log_and_continue
from apps.policy.models import PolicyVersion
from apps.runs.models import CallStatus, Run, RunState, ToolCall
from apps.runs.selectors import boundary_of
from apps.runs.turns import requeue
from apps.runs.writer import writing
from apps.vault.models import Credential
from apps.worker.calls.context import CommandContext
from apps.worker.calls.recording import record_unrecorded
from apps.worker.host.census import CensusReporter
from apps.worker.host.cleanup import Reaper
from apps.worker.host.deferred_stops import stop_enforcer
from apps.worker.host.disk_guard.guard import DiskGuard
from apps.worker.host.gauges import Gauges
from apps.worker.host.local_host import LocalHost
from apps.worker.host.pauses import PauseKeeper
from apps.worker.host.questions import Answerer
from apps.worker.host.stops import carry_out_stop
from apps.worker.review.examiner import Examiner
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from apps.worker.sandboxes.trial import offer_of
from apps.worker.workspace.idle import IdleWorkspaces

POLL_SECONDS, SLOW_POLL_SECONDS = 1, 2
DISK_POLL_SECONDS = 0.02
RECORD_SECONDS = 0.1
OFFER_SECONDS = 30
_stopping = Prepared(lambda: Run.objects.filter(host_id=Slot("host"), state=RunState.STOPPING).values_list("id"))
_running = Prepared(lambda: Run.objects.filter(host_id=Slot("host"), state=RunState.RUNNING).values_list("id", "fence"))


class Watch:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._hinted, self._asked, self._census_asked = threading.Event(), threading.Event(), threading.Event()
        self._stops = KeyedThreads("stopping")
        self._checks, self._narrowings = KeyedThreads("checking protected paths"), KeyedThreads("narrowing")
        self._ended: dict[str, RunSandboxes] = {}

    def start(self) -> None:
        hint_thread.submit(self._hear_hints())
        host, reaper, gauges = self._host, Reaper(self._host), Gauges(self._host)
        pauses = PauseKeeper(host)
        urgent = (self._stop, pauses.tend_pauses, reaper.remove_deleted, self._kill_cancelled, self._tend_leases)
        self._repeat("watch", self._hinted, POLL_SECONDS, *urgent)
        self._repeat("census", self._census_asked, POLL_SECONDS, CensusReporter(host).report_live_runs)
        tidying = (self._enforce_boundaries, host.end_resting_runs, self._end_idle_runs, self._resume_abandoned)
        self._repeat("tidy", threading.Event(), POLL_SECONDS, *tidying)
        self._repeat("keeper", threading.Event(), SLOW_POLL_SECONDS, IdleWorkspaces(host).tend)
        self._repeat("reaper", threading.Event(), POLL_SECONDS, reaper.remove_left_behind)
        self._repeat("providers", threading.Event(), SLOW_POLL_SECONDS, reaper.delete_at_providers)
        self._repeat("offers", threading.Event(), OFFER_SECONDS, self._try_backends)
        self._repeat("gauges", threading.Event(), SLOW_POLL_SECONDS, gauges.record_time, gauges.measure_disk)
        self._repeat("disk", threading.Event(), DISK_POLL_SECONDS, (guard := DiskGuard(host)).guard_disk)
        disk_pauses = (guard.pauses.record_pauses, guard.pauses.resume_once_there_is_room)
        self._repeat("disk-pauses", guard.pauses.added, POLL_SECONDS, *disk_pauses)
        self._repeat("disk-sizes", threading.Event(), SLOW_POLL_SECONDS, guard.sample_sizes)
        self._repeat("deferred-stops", threading.Event(), 0, stop_enforcer(host).enforce_deferred_stops)
        self._repeat("recorder", threading.Event(), RECORD_SECONDS / 2, self._record_output)
        self._repeat("examine", self._asked, POLL_SECONDS, Examiner(self._host, self._asked).examine_requests)
        answerer = Answerer(self._host)
        self._repeat("relay", threading.Event(), RECORD_SECONDS / 2, answerer.take_questions)

    def _repeat(self, name: str, wake: threading.Event, seconds: float, *duties: Callable[[], None]) -> None:
        def repeat() -> None:
            while True:
                wake.clear()
                for duty in duties:
                    with log_and_continue(duty.__name__):
                        duty()
                wake.wait(seconds)

        threading.Thread(target=repeat, name=name, daemon=True).start()

    async def _hear_hints(self) -> None:
        async with listen(
            *(hint.about(self._host.id) for hint in (Hint.RUN_INTERRUPTED, Hint.EXAMINATION_CHANGED, Hint.CENSUS_ASKED))
        ) as listener:
            while True:
                if await listener.wait(POLL_SECONDS):
                    self._hinted.set()
                    self._asked.set()
                    self._census_asked.set()

    def _stop(self) -> None:
        run_ids = [run_id for (run_id,) in _stopping.all(host=self._host.id)]
        self._stops.start(partial(carry_out_stop, self._host, self._ended), run_ids)

    def _resume_abandoned(self) -> None:
        requeue_abandoned(self._host)
        for sandboxes in self._host.runs:
            sandboxes.pass_on_freeze(self._host, self._host)

    def _kill_cancelled(self) -> None:
        alive = {
            process.call_id: process
            for sandboxes in self._host.runs
            for process in list(sandboxes.processes.values())
            if not process.has_ended
        }
        if not alive:
            return
        cancelled = ToolCall.objects.filter(id__in=list(alive), status=CallStatus.CANCELLED)
        for call_id in cancelled.values_list("id", flat=True):
            alive[call_id].kill()

    def _tend_leases(self) -> None:
        leases, closing_since = self._host.leases, self._host.closing_since
        if not leases:
            return
        if closing_since and time.monotonic() - closing_since > settings.DRAIN_SECONDS:
            for lease in leases:
                if lease.run.state == RunState.RUNNING:
                    lease.lost.set()
        fences = dict(Run.objects.filter(id__in=[lease.run.id for lease in leases]).values_list("id", "fence"))
        for lease in leases:
            # A lower number is a claim that hasn't committed yet.
            if lease.run.id not in fences or fences[lease.run.id] > lease.fence:
                lease.lost.set()
            else:
                lease.renew_if_due()

    def _enforce_boundaries(self) -> None:
        """For background processes, which reach no gate."""
        if not (runs := {sandboxes.run_id: sandboxes for sandboxes in self._host.runs}):
            return
        for sandboxes in (each for each in runs.values() if each.has_siblings):
            self._do(sandboxes, sandboxes.check_protection, self._checks)
        versions = _versions_of({each.project_id for each in runs.values()})
        terms = {run_id: versions[each.project_id] for run_id, each in runs.items()}
        for run in Run.objects.filter(id__in=[id for id, each in runs.items() if each.checked_at != terms[id]]):
            narrow = partial(runs[run.id].narrow_to, CommandContext.of(run, boundary_of(run)), checked_at=terms[run.id])
            self._do(runs[run.id], narrow, self._narrowings)

    def _do(self, sandboxes: RunSandboxes, duty: Callable[[], object], errands: KeyedThreads) -> None:
        """Only a bubblewrap is sure to answer at once."""
        if sandboxes.is_default:
            duty()
        else:
            errands.start(lambda _: duty(), [sandboxes.run_id])

    def _try_backends(self) -> None:
        for name in KINDS:
            self._host.offers = {**self._host.offers, name: offer_of(name)}

    def _end_idle_runs(self) -> None:
        while self._host.end_one_idle_run():
            continue

    def _record_output(self) -> None:
        for sandboxes in self._host.runs:
            for process in (processes := list(sandboxes.processes.values())):
                process.release_stale()
            if any(process.unrecorded_since for process in processes):
                with log_and_continue("recording output"):
                    # A quick command is left to its turn, which records it without a commit of its own.
                    record_unrecorded(sandboxes, before=time.monotonic() - RECORD_SECONDS)


def _versions_of(project_ids: set[str]) -> dict[str, object]:
    """A value for each project that changes whenever its policy or one of its credentials does.

    The newest id or time wouldn't do, because transactions can commit in another order than they took those in. A
    policy's number is safe, since it is taken under its project's lock.
    """
    policies = PolicyVersion.objects.filter(project_id__in=project_ids).values_list("project_id")
    numbers = dict(policies.annotate(Max("number")))
    credentials = defaultdict(set)
    rows = Credential.objects.filter(vault__project_id__in=project_ids)
    for project_id, credential_id, updated_at in rows.values_list("vault__project_id", "id", "updated_at"):
        credentials[project_id].add((credential_id, updated_at))
    return {project_id: (numbers.get(project_id), credentials[project_id]) for project_id in project_ids}


def requeue_abandoned(host: LocalHost) -> None:
    """Turns whose task gave up, as it does when Postgres restarts. They needn't wait for their lease to run out."""
    for run_id, fence in _running.all(host=host.id):
        if not any((lease.run.id, lease.fence) == (run_id, fence) for lease in host.leases):
            with log_and_continue("requeueing a turn"), writing(run_id, skip_locked=True) as writer:
                if (writer.run.state, writer.run.fence) == (RunState.RUNNING, fence):
                    requeue(writer)
