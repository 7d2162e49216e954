"""Counting what a run uses."""

import dataclasses
import threading
import time
from concurrent.futures import Future

from apps.budgets.meter import meter
from apps.budgets.models import ModelPrice
from apps.core import prepared
from apps.llm.conversation import Usage
from apps.runs.models import Run, Turn
from apps.runs.writer import RunWriter


def record_usage(writer: RunWriter, price: ModelPrice | None, usage: Usage) -> None:
    run, counts = writer.run, {name: count for name, count in dataclasses.asdict(usage).items() if count > 0}
    if not counts:
        return
    for name, count in counts.items():
        setattr(run, name, getattr(run, name) + count)
    sums = ", ".join(f"{name} = {name} + %s" for name in counts)
    prepared.execute(f"UPDATE {Turn._meta.db_table} SET {sums} WHERE id = %s", [*counts.values(), run.active_turn_id])
    tokens = {name: counts.get(name, 0) for name in ("input_tokens", "cached_tokens", "output_tokens")}
    if price:
        run.spent_micros += (cost := price.micros_for(**tokens))
        meter(run.project_id, run.id, **tokens, model_micros=cost)
    else:
        run.has_unpriced_usage = True
        meter(run.project_id, run.id, **tokens, unpriced_tokens=tokens["input_tokens"] + tokens["output_tokens"])


def charge_estimate(writer: RunWriter, price: ModelPrice | None, usage: Usage, *, was_wasted: bool) -> None:
    """For a request that reported no usage, so that it too counts towards a spend limit."""
    if price and (cost := price.micros_for(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)):
        writer.run.spent_micros += cost
        meter(writer.run.project_id, writer.run.id, **{"retry_micros" if was_wasted else "model_micros": cost})


def record_handling(run: Run) -> None:
    meter(run.project_id, run.id, handlings=1)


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
