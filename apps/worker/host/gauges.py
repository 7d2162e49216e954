"""Measuring the time and the disk that a worker's sandboxes take, and keeping the disk within its limit."""

import time
from weakref import WeakKeyDictionary

from apps.budgets.limits import Limits
from apps.core.threads import log_and_continue
from apps.lifecycle.end_turn import fail_turn
from apps.runs.models import EventKind, Run
from apps.runs.writer import writing
from apps.worker.host.local_host import LocalHost, record_sandbox_time
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

TIME_SECONDS = 30
DISK_SECONDS = 2
REST_FACTOR = 10  # a workspace that is slow to measure is measured less often


class Gauges:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._timed_at = time.monotonic()
        self._due: WeakKeyDictionary[RunSandboxes, float] = WeakKeyDictionary()

    def record_time(self) -> None:
        if time.monotonic() - self._timed_at > TIME_SECONDS:
            self._timed_at = time.monotonic()
            for sandboxes in self._host.runs:
                record_sandbox_time(sandboxes)

    def measure_disk(self) -> None:
        if not self._host.runs:
            return
        now = time.monotonic()
        limits = Limits.of_all()
        for sandboxes in self._host.runs:
            most_mb = limits[sandboxes.project_id].disk_mb
            due_at = self._due.get(sandboxes, 0)
            may_have_grown = sandboxes.live or sandboxes.used_at > due_at - DISK_SECONDS
            if most_mb and due_at <= now and may_have_grown:
                with log_and_continue("measuring a workspace"):
                    self._measure(sandboxes, most_mb)

    def _measure(self, sandboxes: RunSandboxes, most_mb: int) -> None:
        began = time.monotonic()
        size = sandboxes.backend.disk_bytes(sandboxes.run_id)
        took = time.monotonic() - began
        self._due[sandboxes] = began + max(DISK_SECONDS, took * REST_FACTOR)
        _enforce(sandboxes, size, most_mb)


def _enforce(sandboxes: RunSandboxes, size: int | None, most_mb: int) -> None:
    """Store the size, which is None if it can't be measured, and end the run's processes if it is over the limit.

    Only growth counts as going over, so that the next turn can delete files.
    """
    before = Run.objects.filter(id=sandboxes.run_id).values_list("disk_bytes", flat=True).first() or 0
    is_over = bool(sandboxes.list_processes()) if size is None else size > max(most_mb * 2**20, before)
    if not is_over and size in (None, before):
        return
    with writing(sandboxes.run_id) as writer:
        run = writer.run
        if run.placement != sandboxes.placement:
            return
        run.disk_bytes = size or before
        if run.disk_bytes >> 20 != before >> 20:
            writer.emit(EventKind.RUN_CHANGED)
        if not is_over:
            return
        sandboxes.end_all()
        finding = "are in a folder too deep or locked to check against" if size is None else "have grown past"
        message = f"The run's files {finding} the project's limit of {most_mb:,} MiB, so its processes were killed."
        writer.add_note(f"{message} Delete files before you write more.")
        if run.is_active:
            fail_turn(writer, code="usage_limit_exceeded", message=message)
        run.is_warm = False
        run.trouble = "usage_limit_exceeded"
    if final := sandboxes.backend.disk_bytes(run.id):  # it grew until the kill
        with writing(run.id) as writer:
            writer.run.disk_bytes = final
