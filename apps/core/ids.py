"""Ids, such as `run_…`: a prefix, 13 hex digits of the time in microseconds, and 14 random ones."""

import secrets
import threading
import time
from datetime import UTC, date, datetime, timedelta
from typing import Any

from django.db import models

ID_BODY = "[0-9a-f]{27}"
# The range of days that an id's thirteen digits can stand for.
FIRST_DAY = date(1970, 1, 3)
LAST_DAY = date(2112, 1, 1)
SLACK = timedelta(minutes=1)  # the most time between making a row's id and reading the clock for its timestamp
_lock = threading.Lock()
_last_microsecond = 0


def new_id(prefix: str) -> str:
    """Return an id that sorts by creation time, so that lists can page on the primary key."""
    global _last_microsecond
    with _lock:
        microsecond = max(time.time_ns() // 1000, _last_microsecond + 1)
        _last_microsecond = microsecond
    return f"{prefix}_{microsecond:013x}{secrets.token_hex(7)}"


def first_id_at(prefix: str, moment: datetime) -> str:
    """Return a bound that sorts before the ids made from `moment` on, and after all earlier ones."""
    return f"{prefix}_{int(moment.timestamp() * 1e6):013x}"


def made_at(row_id: str) -> datetime:
    microseconds = int(row_id.rpartition("_")[2][:13], 16)
    return datetime.fromtimestamp(microseconds / 1e6, UTC)


def time_of(row_id: str) -> datetime:
    """Return when the id was made."""
    microseconds = int(row_id.rpartition("_")[2][:13], 16)
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)


def made_on_days(prefix: str, column: str, since: date | None, until: date | None) -> models.Q:
    """Match the rows whose `column` is within those days in UTC. Bounds on the id let Postgres go straight to them."""
    conditions: dict[str, str | date] = {}
    if since:
        conditions["id__gte"] = first_id_at(prefix, _start_of(since) - SLACK)
        conditions[f"{column}__date__gte"] = since
    if until:
        end = _start_of(until) + timedelta(days=1)
        conditions["id__lt"] = first_id_at(prefix, end + SLACK)
        conditions[f"{column}__date__lte"] = until
    return models.Q(**conditions)


def _start_of(day: date) -> datetime:
    day_in_range = min(max(day, FIRST_DAY), LAST_DAY)
    return datetime.combine(day_in_range, datetime.min.time(), UTC)


class Identified(models.Model):
    """A row whose id exists before it is saved, because sealed values are bound to it."""

    id_prefix: str

    id = models.CharField(primary_key=True, max_length=40, db_collation="C")

    class Meta:
        abstract = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not args and "id" not in kwargs:
            kwargs["id"] = new_id(self.id_prefix)
        super().__init__(*args, **kwargs)
