"""Short-lived rows that can be found and read only with something that the browser sends."""

import base64
import contextlib
import json
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from cryptography.fernet import Fernet
from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apps.dashboard.models import FormRecord


class Record:
    """One row, whose id and encryption key are both derived from `secret`, which the server never stores."""

    def __init__(self, secret: object) -> None:
        text = json.dumps(secret)
        key = salted_hmac("form record key", text, algorithm="sha256").digest()
        self._cipher = Fernet(base64.urlsafe_b64encode(key))
        self._id = salted_hmac("form record id", text, algorithm="sha256").hexdigest()

    def claim(self, lifetime: timedelta) -> bool:
        """Make the row, still without content. Return False if another request has made it, and has not failed."""
        now = timezone.now()
        with _brief_transaction(), connection.cursor() as cursor:
            cursor.execute(
                """
                INSERT INTO dashboard_formrecord AS old (id, has_failed, expires_at) VALUES (%s, false, %s)
                ON CONFLICT (id) DO UPDATE SET content = NULL, has_failed = false, expires_at = excluded.expires_at
                WHERE old.has_failed OR (old.content IS NOT NULL AND old.expires_at <= %s)
                """,
                [self._id, now + lifetime, now],
            )
            return bool(cursor.rowcount)

    def find(self) -> FormRecord | None:
        with _brief_transaction():
            return self._row().first()

    def read(self, row: FormRecord) -> Any:
        if row.content is None:
            return None
        return json.loads(self._cipher.decrypt(bytes(row.content)))

    def write(self, content: Any, lifetime: timedelta) -> None:
        encrypted = self._cipher.encrypt(json.dumps(content).encode())
        row = FormRecord(id=self._id, content=encrypted, expires_at=timezone.now() + lifetime)
        with _brief_transaction():
            row.save()

    def mark_failed(self) -> None:
        with _brief_transaction():
            self._row().filter(content=None).update(has_failed=True)

    def delete(self) -> None:
        with _brief_transaction():
            self._row().delete()

    def _row(self) -> QuerySet[FormRecord]:
        return FormRecord.objects.filter(id=self._id)


def delete_older_than(age: timedelta) -> None:
    """Delete the rows that expired at least `age` ago."""
    with _brief_transaction():
        old = FormRecord.objects.filter(expires_at__lt=timezone.now() - age).select_for_update(skip_locked=True)
        FormRecord.objects.filter(id__in=old.values("id")).delete()


@contextlib.contextmanager
def _brief_transaction() -> Iterator[None]:
    """Open a transaction that soon gives up on a lock, because this table must not hold up the form that it records."""
    with transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL lock_timeout = '2s'")
        yield
