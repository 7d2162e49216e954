import secrets
import threading
import time
from datetime import datetime
from typing import Any

from django.db import models

ID_BODY = "[0-9a-f]{27}"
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
