import contextlib

from celery import current_app
from django.db import transaction
from kombu.exceptions import OperationalError


def wake_on_commit() -> None:
    """Start compliance's periodic work as soon as the transaction commits. If that fails, its next round does it."""

    def send() -> None:
        with contextlib.suppress(OperationalError):
            current_app.send_task("comply", queue="sweeps", retry=False, ignore_result=True)

    transaction.on_commit(send, robust=True)
