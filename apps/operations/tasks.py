import threading

from celery import shared_task

from apps.execution.host import surviving
from apps.notifications.outbox import due_notices, send_next
from apps.operations.sweep import sweep

# On threads of their own, so that a slow mail server delays no sweep.
_senders = threading.Semaphore(4)


@shared_task(name="sweep")
def sweep_task() -> None:
    with surviving("sweeping"):  # Celery would log the exception's text
        sweep()
        if due_notices().exists() and _senders.acquire(blocking=False):
            threading.Thread(target=_send_notices, name="sender", daemon=True).start()


def _send_notices() -> None:
    with surviving("sending notices"):
        while send_next():
            continue
    _senders.release()
