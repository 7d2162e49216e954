import threading
from collections.abc import Callable

from celery import shared_task
from django.conf import settings

from apps.backups.pruning import due_backups, prune
from apps.core.prepared import Lookout
from apps.core.threads import log_and_continue
from apps.notifications.deliveries import deliver_next, due_deliveries
from apps.notifications.outbox import due_notices, send_next
from apps.operations.sweep import sweep

# On threads of their own, so that a slow mail server or backup disk delays no sweep.
_senders = threading.Semaphore(8)
_pruner = threading.Lock()
_outboxes = ((Lookout(due_notices), send_next), (Lookout(due_deliveries), deliver_next))


@shared_task(name="sweep")
def sweep_task() -> None:
    with log_and_continue("sweeping"):  # Celery would log the exception's text
        sweep()
        settings.DATA.pulse("beat")
        if due_backups().exists() and _pruner.acquire(blocking=False):
            threading.Thread(target=_prune_key_backups, name="pruner", daemon=True).start()
        for due, send_one in _outboxes:
            if due.sees_any() and _senders.acquire(blocking=False):
                threading.Thread(target=_empty_outbox, args=[send_one], name="sender", daemon=True).start()


def _empty_outbox(send_one: Callable[[], bool]) -> None:
    with log_and_continue("emptying the outbox"):
        while send_one():
            continue
    _senders.release()


def _prune_key_backups() -> None:
    with log_and_continue("pruning key backups"):
        prune()
    _pruner.release()
