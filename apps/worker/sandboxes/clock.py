"""Measuring the time for which a run has a sandbox, for the cost report."""

import threading
import time
from concurrent.futures import Future


class SandboxClock:
    """The time for which a run has had any sandbox."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._live_sandboxes = 0
        self._seconds = 0.0
        self._read_at = time.monotonic()

    def follow(self, ended: Future[None]) -> None:
        """Count a sandbox as alive from now until `ended` is done."""
        self._count(1)
        ended.add_done_callback(lambda _: self._count(-1))

    def take_ms(self) -> int:
        """Return the time that has been counted since the last call."""
        self._count(0)
        with self._lock:
            seconds = self._seconds
            self._seconds = 0
        return round(seconds * 1000)

    def _count(self, change: int) -> None:
        with self._lock:
            now = time.monotonic()
            if self._live_sandboxes:
                self._seconds += now - self._read_at
            self._live_sandboxes += change
            self._read_at = now
