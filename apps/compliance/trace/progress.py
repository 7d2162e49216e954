"""Saving how far a trace has got, for its progress bars and for going on after a restart."""

import functools
import time
from collections.abc import Callable

from apps.compliance.models import Trace
from apps.compliance.stores.registry import STORES
from apps.runs.models import Run

SAVE_SECONDS = 0.5
MIN_EXPECTED_BYTES = 4 * 2**20  # a live workspace may not have been measured yet


class ProgressMeter:
    FIELDS = (
        "last_run_id",
        "searched_runs",
        "searched_bytes",
        "total_others",
        "searched_others",
        "current_id",
        "current_share",
        "passed_over",
        "passed_over_digest",
    )

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._saved_at = time.monotonic()
        self._begun_at = self._saved_at
        self._holder_id = ""
        self._holder_bytes = 0
        self._holder_size: Callable[[], int] = int

    def expect_others(self, count: int) -> None:
        self._trace.total_others = count
        self._trace.searched_others = 0  # after a restart, all of them are searched again

    def begin(self, holder_id: str, measure: Callable[[], int]) -> None:
        """Start on a holder. `measure` returns its size, and is called only if its search turns out to be long."""
        self._begun_at = time.monotonic()
        self._holder_id = holder_id
        self._holder_bytes = 0
        self._holder_size = functools.cache(measure)

    def advance(self, searched_bytes: int) -> None:
        self._trace.searched_bytes += searched_bytes
        self._holder_bytes += searched_bytes
        self._save_if_due()

    def finish_run(self, run_id: str) -> None:
        self._trace.last_run_id = run_id
        self._trace.searched_runs += 1
        self._finish_holder()

    def finish_other(self) -> None:
        self._trace.searched_others += 1
        self._finish_holder()

    def _finish_holder(self) -> None:
        self._holder_id = ""
        self._save_if_due()

    def _save_if_due(self) -> None:
        now = time.monotonic()
        if now - self._saved_at < SAVE_SECONDS:
            return
        self._saved_at = now
        is_long = bool(self._holder_id) and now - self._begun_at >= SAVE_SECONDS
        self._trace.current_id = self._holder_id if is_long else ""
        self._trace.current_share = self._holder_share() if is_long else 0
        self._trace.save(update_fields=self.FIELDS)

    def _holder_share(self) -> float:
        """Files unpack to more than their size, so the share goes on growing past it, and never reaches 1."""
        ratio = self._holder_bytes / max(self._holder_size(), MIN_EXPECTED_BYTES)
        return 1 - 1 / (1 + ratio) ** 2


def size_of_run(run: Run) -> int:
    return sum(copy.size or 0 for store in STORES if store.is_erased for copy in store.copies(run))
