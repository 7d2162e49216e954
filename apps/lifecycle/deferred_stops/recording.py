"""Recording the stops that were deferred while Postgres could not write."""

import contextlib
import logging

import redis
from django.db.models import Max

from apps.core.errors import ServerError
from apps.lifecycle.bulk_stop import stop_each, stop_projects, turn_switch_on
from apps.lifecycle.deferred_stops import store
from apps.lifecycle.deferred_stops.store import DeferredStop
from apps.runs.models import Halt
from apps.sealing.values import BrokenSeal

logger = logging.getLogger(__name__)


def record_deferred_stops() -> None:
    """The oldest comes first. If Postgres still can't write, this raises, and the stops stay in force."""
    stops = {stop.id: stop for stop in store.in_file()}
    with contextlib.suppress(redis.RedisError):
        in_redis = {stop.id: stop for stop in store.in_redis()}
        for stop_id in stops.keys() - in_redis.keys():  # Redis has restarted, or was down
            store.publish(stops[stop_id])
        stops |= in_redis
    for stop_id in sorted(stops):
        try:
            _record(stops[stop_id])
        except (ServerError, BrokenSeal):  # trying again would keep other runs from starting for ever
            logger.exception("The deferred %s could not be recorded whole", stop_id)
        store.remove(stops[stop_id])


def _record(stop: DeferredStop) -> None:
    author = stop.author
    halted_at = None
    if stop.is_switch:
        turn_switch_on(actor=author, reason=author.reason, project_ids=stop.project_ids)
        halted_at = Halt.objects.aggregate(latest=Max("created_at"))["latest"]
    elif stop.project_ids:
        stop_projects(stop.project_ids, author, author.reason)
    # An idle run whose processes a worker has ended for this stop no longer looks live.
    ended = [run_id for report in store.reports_on(stop) for run_id in report.ended + report.unconfirmed]
    stop_each(dict.fromkeys([*stop.run_ids, *ended]), author, author.reason, halted_at)
