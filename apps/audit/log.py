"""Writing to the audit log. An entry's details are sealed under its run's key, so erasing the run erases them."""

import contextlib
import hashlib
import json
import os
from dataclasses import dataclass
from typing import Protocol

from django.db import DataError, IntegrityError, InternalError, ProgrammingError, connection
from django.utils import timezone

from apps.audit.models import INSTALLATION_KEY, Entry
from apps.audit.offline import SALT_BYTES
from apps.core import prepared
from apps.sealing import keys
from apps.sealing.errors import KeyGone


class AuditFailed(Exception):
    """Postgres is there, but refused the entry."""


class Actor(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def username(self) -> str: ...


@dataclass(frozen=True)
class _SystemActor:
    id: str = "system"
    username: str = "system"


SYSTEM: Actor = _SystemActor()
ERASED = "run.erased"


def record(
    action: str,
    *,
    actor: Actor,
    project_id: str,
    run_id: str = "",
    subject_id: str = "",
    exception: str = "",
    **details: object,
) -> None:
    """Add an entry. Call this inside the transaction that makes the change, so that both commit or neither does."""
    if not connection.in_atomic_block:
        raise RuntimeError("An audit entry belongs in the transaction of the change that it records.")
    if not run_id:
        _ensure_installation_key()
    salted = os.urandom(SALT_BYTES) + json.dumps(details, sort_keys=True).encode()
    entry = Entry(
        time=timezone.now(),
        action=action,
        actor_id=actor.id,
        actor_name=actor.username,
        project_id=project_id,
        run_id=run_id,
        subject_id=subject_id,
        exception=exception,
        commitment=hashlib.sha256(salted).hexdigest(),
    )
    try:
        entry.salted_details = salted
    except KeyGone:
        if action != ERASED:  # a restore records an erasure for a run whose key is already gone
            raise
    try:
        prepared.insert([entry])
    except (IntegrityError, InternalError, ProgrammingError, DataError) as error:
        raise AuditFailed from error


def _ensure_installation_key() -> None:
    try:
        keys.load(INSTALLATION_KEY)
    except KeyGone:
        with contextlib.suppress(FileExistsError):
            keys.create(INSTALLATION_KEY)
