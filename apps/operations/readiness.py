"""Whether Sandgate can do its work, and if not, why."""

from collections.abc import Callable
from typing import Any

import redis
from django.conf import settings
from django.db import Error as DatabaseError

from apps.core import outages
from apps.lifecycle.models import answering_hosts


def _ping_redis() -> bool:
    with redis.Redis.from_url(settings.REDIS_URL, socket_timeout=2, socket_connect_timeout=2) as client:
        return bool(client.ping())


def _passes(check: Callable[[], bool]) -> bool:
    try:
        return check()
    except (DatabaseError, redis.RedisError, OSError):
        return False


def redis_answers() -> bool:
    return _passes(_ping_redis)


def readiness() -> dict[str, Any]:
    """Return whether each part works. If the disk or Postgres has a problem, `problems` names it."""
    database_problem = outages.database_problem()
    has_worker = database_problem != "database_down" and _passes(answering_hosts().exists)
    # A full pooler refuses only new connections. If the query for workers passed, this process still has some.
    has_database = database_problem is None or (database_problem == "database_pooler_full" and has_worker)
    report: dict[str, Any] = {"database": has_database, "redis": redis_answers(), "worker": has_worker}
    codes = [code for code in (outages.disk_problem(), database_problem) if code]
    if codes:
        report["problems"] = [{"code": code, "message": outages.MESSAGES[code]} for code in codes]
    return report


def is_ready(report: dict[str, Any]) -> bool:
    """A disk that is only low leaves Sandgate ready, or one run could have a load balancer shut everyone out."""
    is_disk_full = any(problem["code"] == "disk_full" for problem in report.get("problems", ()))
    return report["database"] and report["redis"] and report["worker"] and not is_disk_full
