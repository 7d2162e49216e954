from collections.abc import Callable

import redis
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from apps.execution.models import answering_hosts


def _database() -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")
    return True


def _redis() -> bool:
    with redis.Redis.from_url(settings.REDIS_URL, socket_timeout=2, socket_connect_timeout=2) as client:
        return bool(client.ping())


def _answers(check: Callable[[], bool]) -> bool:
    try:
        return check()
    except (DatabaseError, redis.RedisError, OSError):
        return False


def redis_answers() -> bool:
    return _answers(_redis)


def readiness() -> dict[str, bool]:
    database = _answers(_database)
    return {"database": database, "redis": redis_answers(), "worker": database and _answers(answering_hosts().exists)}
