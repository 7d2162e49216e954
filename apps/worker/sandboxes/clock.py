"""Measuring the time for which a run has a sandbox, for the cost report."""

import threading
import time
from concurrent.futures import Future


class SandboxClock:
    """The time for which a run has had any sandbox."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._alive = 0
        self._seconds = 0.0
        self._read_at = time.monotonic()

    def follow(self, ended: Future[None]) -> None:
        self._count(1)
        ended.add_done_callback(lambda _: self._count(-1))

    def take_ms(self) -> int:
        self._count(0)
        with self._lock:
            seconds, self._seconds = self._seconds, 0
        return round(seconds * 1000)

    def _count(self, change: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._seconds += (now - self._read_at) * bool(self._alive)
            self._alive, self._read_at = self._alive + change, now
