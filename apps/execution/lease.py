"""A task's right to drive a run's turn."""

import contextlib
import threading
import time
from collections.abc import Iterator
from datetime import datetime, timedelta

from django.conf import settings
from django.db import connection
from django.utils import timezone

from apps.core.errors import NotFound
from apps.execution.run_sandboxes import RunSandboxes
from apps.runs.models import Run, RunState
from apps.runs.writer import RunWriter, writing


class LeaseLost(Exception):
    """The turn was cancelled, stopped or given to another task."""


def lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=settings.LEASE_SECONDS)


class Lease:
    def __init__(self, run: Run, sandboxes: RunSandboxes) -> None:
        self.run = run  # as of the last write
        self.fence = run.fence
        self.sandboxes = sandboxes
        self.lost = threading.Event()
        self._renewed_at = time.monotonic()

    def check(self) -> None:
        if self.lost.is_set():
            raise LeaseLost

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
            held.update(due_at=lease_end())
            self._renewed_at = time.monotonic()
