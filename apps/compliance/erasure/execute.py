"""Executing an erasure: each store erases its part, and then checks that nothing remains.

It is safe to repeat at any point. An erasure that has problems is tried again until it has none.
"""

import contextlib
import logging
from collections.abc import Iterator
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from apps.accounts.access import Access
from apps.compliance import casework, receipts
from apps.compliance.models import Erasure, ErasureStatus
from apps.compliance.stores.backups import add_to_erasure_list
from apps.compliance.stores.interface import Store
from apps.compliance.stores.registry import BACKUPS, ERASING_ORDER
from apps.compliance.waking import wake_on_commit

logger = logging.getLogger(__name__)
GRACE_PERIOD = timedelta(seconds=15)  # for caches and workers, before what remains counts as a failure
MAX_RETRY_SECONDS = 60


def execute_erasure(erasure_id: str) -> None:
    """Make one attempt at the erasure if it is due, and issue its receipt."""
    erasure = Erasure.objects.filter(id=erasure_id, due_at__lte=timezone.now()).first()
    if erasure is None:
        return
    failures = erase_from_stores(erasure)  # the stores that raised an error
    problems = _find_remains(erasure) | failures  # those, and the stores in which data is left
    if problems and not failures and _is_in_grace_period(erasure):
        return  # it stays due, so the next round checks again
    if problems:
        erasure.attempts += 1
        erasure.due_at = timezone.now() + _retry_delay(erasure.attempts)
    else:
        erasure.due_at = None
    receipts.issue_receipt(erasure, problems)


def erase_from_stores(erasure: Erasure, *, skip_backups: bool = False) -> dict[str, str]:
    """Return the failures, by store name. A store that fails doesn't hold up the others."""
    failures: dict[str, str] = {}
    with _noting_failure(erasure, BACKUPS, failures):
        add_to_erasure_list(erasure)
    for store in ERASING_ORDER:
        if skip_backups and store is BACKUPS:
            continue
        with _noting_failure(erasure, store, failures):
            store.erase(erasure)
    return failures


@transaction.atomic
def retry_now(*, access: Access, erasure_id: str) -> None:
    erasure = casework.get_erasure(access, erasure_id)
    Erasure.objects.filter(id=erasure.id).exclude(due_at=None).update(due_at=timezone.now())
    wake_on_commit()


def _find_remains(erasure: Erasure) -> dict[str, str]:
    """Return what is left, by store name."""
    problems: dict[str, str] = {}
    for store in ERASING_ORDER:
        with _noting_failure(erasure, store, problems):
            if remains := store.remains(erasure):
                problems[store.name] = remains
    return problems


def _is_in_grace_period(erasure: Erasure) -> bool:
    started_at = erasure.keys_destroyed_at or erasure.created_at
    return erasure.status == ErasureStatus.RUNNING and timezone.now() - started_at < GRACE_PERIOD


def _retry_delay(attempts: int) -> timedelta:
    seconds = 2 ** min(attempts, 10)
    return timedelta(seconds=min(seconds, MAX_RETRY_SECONDS))


@contextlib.contextmanager
def _noting_failure(erasure: Erasure, store: Store, problems: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning("%s failed at the store %s", erasure.id, store.name, exc_info=True)
        # The error's own text stays off the receipt, because it could quote a run's content.
        cause = type(error).__name__
        if isinstance(error, OSError) and error.strerror:
            cause = error.strerror
        problems.setdefault(store.name, f"Erasing it failed ({cause}). The server's log has the details.")
