"""Getting a stop to the workers when Postgres can't take it."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any

import redis
from pydantic import BaseModel, Field

from apps.audit.log import Actor
from apps.core.errors import SandgateError, Unavailable
from apps.core.outages import DATABASE_FAILURES
from apps.lifecycle.deferred_stops import store
from apps.lifecycle.deferred_stops.store import DeferredStop, Report

logger = logging.getLogger(__name__)
CONFIRM_SECONDS = 20
POLL_SECONDS = 0.1


class DeferredStopOut(BaseModel):
    """Postgres can't write, so the stop went straight to the workers, and is recorded later."""

    is_deferred: bool
    is_confirmed: bool = Field(description="Each worker that Redis reaches looked again, and found no process left.")
    run_ids: list[str] = Field(description="Those whose processes were ended.")
    message: str


class StopDeferred(SandgateError):
    """The stop is in force, and only its record has to wait. It is raised since the usual answer can't be made."""

    status = 202

    def __init__(self, listeners: int, reports: list[Report]) -> None:
        self.run_ids = sorted(run_id for each in reports for run_id in each.ended)
        is_unconfirmed = len(reports) < listeners or any(each.unconfirmed for each in reports)
        self.is_confirmed = bool(reports) and not is_unconfirmed
        if self.is_confirmed:
            workers = "The worker" if len(reports) == 1 else f"The {len(reports)} workers"
            runs = "1 run" if len(self.run_ids) == 1 else f"{len(self.run_ids):,} runs"
            outcome = f"{workers} that Redis reaches ended {runs}, and found no process left."
        else:
            outcome = "Not every worker has confirmed that the processes have ended, and Sandgate keeps trying."
        delay = "Postgres can't write, so the stop will be recorded, and shown on pages, once it can."
        super().__init__(f"{delay} {outcome}")

    def envelope(self) -> dict[str, Any]:
        answer = DeferredStopOut(
            is_deferred=True, is_confirmed=self.is_confirmed, run_ids=self.run_ids, message=self.message
        )
        return answer.model_dump()


@contextlib.contextmanager
def deferring_if_unwritable(stop: DeferredStop, actor: Actor, reason: str) -> Iterator[None]:
    """Use this around the recording of a stop, after checking that `actor` may ask for it."""
    try:
        yield
    except DATABASE_FAILURES:
        raise defer(stop, actor, reason) from None


def defer(stop: DeferredStop, actor: Actor, reason: str) -> StopDeferred:
    """Hand the stop to the workers, and wait for what they report."""
    stop.sign(actor, reason)
    is_kept = False
    listeners = 0
    with contextlib.suppress(OSError):
        store.add_to_file(stop)
        is_kept = True
    with contextlib.suppress(redis.RedisError):
        listeners = store.publish(stop)
        is_kept = True
    if not is_kept:
        raise Unavailable("Nothing was stopped: neither Postgres, Redis nor the disk took the stop. End the workers.")
    logger.warning("Postgres could not take %s by %s, so it is deferred", stop.id, actor.id)
    deadline = time.monotonic() + CONFIRM_SECONDS
    reports: list[Report] = []
    while len(reports) < listeners and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        reports = store.reports_on(stop) or reports
    return StopDeferred(listeners, reports)
