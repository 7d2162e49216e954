"""A worker's part in a deferred stop: ending the runs' processes, and claiming none until the stop is recorded."""

import contextlib
import functools
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import redis
from django.db import connection

from apps.lifecycle.deferred_stops import store
from apps.lifecycle.deferred_stops.store import DeferredStop, Report
from apps.runs.models import Run
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

logger = logging.getLogger(__name__)
POLL_SECONDS = 1
ENDINGS_AT_ONCE = 16


class StopEnforcer:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._news: redis.client.PubSub | None = None
        self._in_file: list[DeferredStop] = []
        self._in_redis: list[DeferredStop] = []
        self._reports: dict[str, Report] = {}  # by stop
        self._read()  # before this worker claims its first run

    def forbids(self, run: Run) -> bool:
        return any(stop.covers(run.id, run.project_id) for stop in self._stops)

    def wait_and_enforce(self) -> None:
        self._wait_for_news()
        self._read()
        stops = self._stops
        earlier = self._reports
        self._reports = {stop.id: self._enforce(stop, earlier.get(stop.id, Report())) for stop in stops}
        for stop in stops:
            with contextlib.suppress(redis.RedisError):
                store.report(stop, self._host.id, self._reports[stop.id])

    @property
    def _stops(self) -> list[DeferredStop]:
        return list({stop.id: stop for stop in (*self._in_file, *self._in_redis)}.values())

    def _read(self) -> None:
        """If a place can't be read, the stops that it last had stay in force."""
        with contextlib.suppress(OSError):
            self._in_file = store.in_file()
        with contextlib.suppress(redis.RedisError):
            self._in_redis = store.in_redis()

    def _wait_for_news(self) -> None:
        try:
            if self._news is None:
                self._news = store.client().pubsub()
                self._news.subscribe(store.channel())
            self._news.get_message(timeout=POLL_SECONDS)
        except redis.RedisError:
            if self._news:
                self._news.close()
            self._news = None
            time.sleep(POLL_SECONDS)

    def _enforce(self, stop: DeferredStop, earlier: Report) -> Report:
        """This is repeated each second, which also catches a command that was just starting."""
        leases = [lease for lease in self._host.leases if stop.covers(lease.run.id, lease.run.project_id)]
        for lease in leases:
            lease.lost.set()
        due = {lease.sandboxes for lease in leases if lease.run.is_active}
        for sandboxes in self._host.runs:
            may_have_processes = sandboxes.has_sandbox_alive or sandboxes.run_id in earlier.unconfirmed
            if may_have_processes and stop.covers(sandboxes.run_id, sandboxes.project_id):
                due.add(sandboxes)
        with ThreadPoolExecutor(ENDINGS_AT_ONCE) as threads:
            outcomes = dict(zip((each.run_id for each in due), threads.map(_end, due), strict=True))
        unconfirmed = {run_id for run_id, is_gone in outcomes.items() if not is_gone}
        return Report(ended=sorted({*earlier.ended, *outcomes} - unconfirmed), unconfirmed=sorted(unconfirmed))


def _end(sandboxes: RunSandboxes) -> bool:
    """Return whether no process is left."""
    try:
        sandboxes.end_all()
        return not (sandboxes.is_placed and sandboxes.backend.kill_all(sandboxes.run_id))
    except Exception as error:  # another machine's backend may need Postgres to look
        logger.warning("The end of %s could not be confirmed: %s", sandboxes.run_id, type(error).__name__)
        return False
    finally:
        connection.close()


def enforce_deferred_stops(host: LocalHost) -> None:
    stop_enforcer(host).wait_and_enforce()


@functools.cache
def stop_enforcer(host: LocalHost) -> StopEnforcer:
    return StopEnforcer(host)
