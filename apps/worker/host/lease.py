"""A task's right to drive a run's turn."""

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
    def __init__(self, run: Run, sandboxes: RunSandboxes, host_is_leaving: Callable[[Run], bool]) -> None:
        self._host_is_leaving = host_is_leaving
        self.run = run  # as of the last write
        self.fence = run.fence
        self.sandboxes = sandboxes
        self.lost = threading.Event()
        self._renewed_at = time.monotonic()

    def check(self) -> None:
        if self.lost.is_set() or host_lease.has_lapsed:
            raise LeaseLost

    @property
    def is_wanted_back(self) -> bool:
        """The host is draining or the executor is away, and no command that the agent waits for would be cut off."""
        is_leaving = self._host_is_leaving(self.run) or (self.run.has_sandbox and self.sandboxes.is_away)
        return is_leaving and not self.sandboxes.processes.is_running(self.run.awaited_call_id)

    @contextlib.contextmanager
    def writing(self) -> Iterator[RunWriter]:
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
