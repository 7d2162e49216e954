import secrets
import threading
import time
from datetime import UTC, date, datetime, timedelta
from typing import Any

from django.db import models

ID_BODY = "[0-9a-f]{27}"
FIRST_DAY, LAST_DAY = date(1970, 1, 3), date(2112, 1, 1)  # that an id's thirteen digits can stand for
SLACK = timedelta(minutes=1)  # between making a row's id and reading the clock for it
_lock = threading.Lock()
_last_microsecond = 0


def new_id(prefix: str) -> str:
    """Ids sort by creation time, so lists page on the primary key."""
    global _last_microsecond
    with _lock:
        _last_microsecond = microsecond = max(time.time_ns() // 1000, _last_microsecond + 1)
    return f"{prefix}_{microsecond:013x}{secrets.token_hex(7)}"


def first_id_at(prefix: str, moment: datetime) -> str:
    """It sorts before the ids that were made from then on, and after the others."""
    return f"{prefix}_{int(moment.timestamp() * 1e6):013x}"


def made_on_days(prefix: str, column: str, since: date | None, until: date | None) -> models.Q:
    """The rows whose `column` is within those days in UTC. Bounds on the id let Postgres go straight to them."""
    days = models.Q()
    if since:
        days &= models.Q(id__gte=first_id_at(prefix, _start_of(since) - SLACK), **{f"{column}__date__gte": since})
    if until:
        end = _start_of(until) + timedelta(days=1)
        days &= models.Q(id__lt=first_id_at(prefix, end + SLACK), **{f"{column}__date__lte": until})
    return days


def _start_of(day: date) -> datetime:
    return datetime.combine(min(max(day, FIRST_DAY), LAST_DAY), datetime.min.time(), UTC)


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
