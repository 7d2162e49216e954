"""Emptying the two outboxes on threads of their own, so that a slow mail server or webhook delays no sweep."""

import threading
from collections.abc import Callable

from apps.core.threads import log_and_continue
from apps.notifications.deliveries import deliver_next, due_deliveries
from apps.notifications.notices import due_notices, send_next

_free_senders = threading.Semaphore(8)


def start_senders() -> None:
    """Start one more sender for each outbox in which something is due."""
    if due_notices().exists():
        _start_sender(send_next)
    if due_deliveries().exists():
        _start_sender(deliver_next)


def _start_sender(send_one: Callable[[], bool]) -> None:
    if _free_senders.acquire(blocking=False):
        threading.Thread(target=_send_all, args=[send_one], name="sender", daemon=True).start()


def _send_all(send_one: Callable[[], bool]) -> None:
    with log_and_continue("emptying the outbox"):
        while send_one():
            continue
    _free_senders.release()
