"""The record of sandboxes at providers, from their creation until each is known to be gone, or given up on."""

import contextlib
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from apps.backends.catalog import Control
from apps.backends.models import CopyState, RemoteCopy
from apps.runs.models import Run
from apps.sealing.keys import KeyGone
from apps.vault.models import Credential

MAX_ATTEMPTS = 3
CLAIM = timedelta(minutes=6)  # longer than an attempt can take


def key_of(options: dict[str, Any]) -> str | None:
    credential = Credential.objects.filter(id=options.get("credential_id", "")).first()
    with contextlib.suppress(KeyGone):
        return credential.secrets["value"] if credential and not credential.is_expired else None
    return None


def record(run: Run, host_id: str, reference: str) -> None:
    RemoteCopy.objects.create(
        run_id=run.id, host_id=host_id, backend=run.backend, options=run.backend_options, reference=reference[:200]
    )


def doom(**which: Any) -> None:
    RemoteCopy.objects.filter(state=CopyState.LIVE, **which).update(state=CopyState.DOOMED, due_at=timezone.now())


def claim_doomed(most: int) -> list[RemoteCopy]:
    """Also those whose run was erased or has moved, since their own worker may never come back."""
    if not RemoteCopy.objects.filter(state__in=[CopyState.LIVE, CopyState.DOOMED]).exists():
        return []
    in_use = Run.objects.filter(id=OuterRef("run_id"), host_id=OuterRef("host_id"))
    RemoteCopy.objects.filter(~Exists(in_use), state=CopyState.LIVE).update(state=CopyState.DOOMED)
    with transaction.atomic():
        due = RemoteCopy.objects.filter(state=CopyState.DOOMED, due_at__lte=timezone.now())
        copies = list(due.select_for_update(skip_locked=True)[:most])
        RemoteCopy.objects.filter(id__in=[each.id for each in copies]).update(due_at=timezone.now() + CLAIM)
    return copies


def record_outcome(copy: RemoteCopy, exists: bool | None, problem: str) -> None:
    copy.attempts += 1
    copy.due_at = timezone.now() + timedelta(seconds=2**copy.attempts)
    if exists is False:
        copy.state, copy.problem = CopyState.DELETED, ""
    else:
        said = "the provider says that it still has it" if exists else "the provider can't say whether it is gone"
        copy.problem = problem[:500] or said
        never_says = not problem and not copy.kind.enforces(Control.DELETION)
        is_settled = never_says or copy.attempts >= MAX_ATTEMPTS
        copy.state = CopyState.UNCONFIRMED if is_settled else CopyState.DOOMED
    copy.save(update_fields=["attempts", "due_at", "state", "problem"])
