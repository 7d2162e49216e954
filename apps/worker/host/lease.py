"""A task's right to drive a run.

A lease holds the run's fence as it was at the claim. Each write through the lease compares that with the run's row, so
a task whose run was cancelled, stopped, paused or requeued can write nothing more.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone

from apps.core.errors import NotFound
from apps.core.threads import Overtaken
from apps.runs.models import Run, RunState
from apps.runs.writer import RunWriter, writing
from apps.worker.host.host_lease import host_lease
from apps.worker.sandboxes.run_sandboxes import RunSandboxes


class LeaseLost(Overtaken):
    """The turn was cancelled, stopped or given to another task."""


def lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=settings.LEASE_SECONDS)


class Lease:
    def __init__(self, run: Run, sandboxes: RunSandboxes, host_wants_rid_of: Callable[[Run], bool]) -> None:
        self._host_wants_rid_of = host_wants_rid_of
        self.run = run  # as it was at this lease's last write
        self.fence = run.fence
        self.sandboxes = sandboxes
        self.lost = threading.Event()  # lets a task that waits notice the loss without a query
        self._renewed_at = time.monotonic()

    def check(self) -> None:
        if self.lost.is_set() or host_lease.has_lapsed:
            raise LeaseLost

    @property
    def is_wanted_back(self) -> bool:
        """Whether the task should end now and requeue its run.

        That is so if the worker is draining or the executor is away, unless a command that the agent waits for would
        be cut off.
        """
        is_leaving = self._host_wants_rid_of(self.run) or (self.run.has_sandbox and self.sandboxes.is_away)
        return is_leaving and not self.sandboxes.processes.is_running(self.run.awaited_call_id)

    @contextlib.contextmanager
    def writing(self) -> Iterator[RunWriter]:
        """Like `apps.runs.writer.writing`, but raise LeaseLost if the run's fence has moved on."""
        self.check()
        try:
            with writing(self.run.id) as writer:
                if writer.run.fence != self.fence:
                    raise LeaseLost
                self.run = writer.run
                yield writer
        except NotFound:
            raise LeaseLost from None
        finally:
            if not connection.in_atomic_block:
                connection.close()  # back to the pool: a wait always follows

    def renew_if_due(self) -> None:
        if time.monotonic() - self._renewed_at > settings.LEASE_SECONDS / 4:
            held = Run.objects.filter(id=self.run.id, fence=self.fence, state=RunState.RUNNING)
            with transaction.atomic():  # a run that is being written waits for the next round, and delays no other
                if held.select_for_update(no_key=True, skip_locked=True).exists():
                    held.update(due_at=lease_end())
                    self._renewed_at = time.monotonic()
