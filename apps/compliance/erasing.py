"""Carrying out an erasure: each store erases, and then each looks again. It is safe to repeat at any point."""

import contextlib
import logging
from collections.abc import Iterator
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from apps.accounts.access import Access
from apps.compliance import casework, receipts
from apps.compliance.models import Erasure, ErasureStatus
from apps.compliance.stores.interface import Store
from apps.compliance.stores.keeping import list_erasure
from apps.compliance.stores.registry import BACKUPS, ERASING_ORDER
from apps.compliance.waking import wake_on_commit

logger = logging.getLogger(__name__)
PATIENCE = timedelta(seconds=15)  # for caches and workers, before what is left counts as a failure
LONGEST_WAIT_SECONDS = 60


def carry_out(erasure_id: str) -> None:
    if (erasure := Erasure.objects.filter(id=erasure_id, due_at__lte=timezone.now()).first()) is None:
        return
    problems = strike(erasure)
    has_failed = bool(problems)
    for store in ERASING_ORDER:
        with _noting_failure(erasure, store, problems):
            if left := store.remains(erasure):
                problems.setdefault(store.name, left)
    is_early = timezone.now() - (erasure.keys_destroyed_at or erasure.created_at) < PATIENCE
    if problems and is_early and not has_failed and erasure.status == ErasureStatus.RUNNING:
        return
    if problems:
        erasure.attempts += 1
    wait = timedelta(seconds=min(2 ** min(erasure.attempts, 10), LONGEST_WAIT_SECONDS))
    erasure.due_at = timezone.now() + wait if problems else None
    receipts.issue(erasure, problems)


def strike(erasure: Erasure, *, skip_backups: bool = False) -> dict[str, str]:
    """Returns the failures, by store. One doesn't hold up the others."""
    problems: dict[str, str] = {}
    with _noting_failure(erasure, BACKUPS, problems):
        list_erasure(erasure)
    for store in ERASING_ORDER:
        if not (skip_backups and store is BACKUPS):
            with _noting_failure(erasure, store, problems):
                store.erase(erasure)
    return problems


@transaction.atomic
def retry_now(*, access: Access, erasure_id: str) -> None:
    erasure = casework.get_erasure(access, erasure_id)
    Erasure.objects.filter(id=erasure.id).exclude(due_at=None).update(due_at=timezone.now())
    wake_on_commit()


@contextlib.contextmanager
def _noting_failure(erasure: Erasure, store: Store, problems: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning("%s failed at the store %s", erasure.id, store.name, exc_info=True)
        # Its text could quote content.
        cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        problems.setdefault(store.name, f"Erasing it failed ({cause}). The server's log has the details.")
