"""The record of sandboxes at providers, from their creation until each is known to be gone, or is given up on."""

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
CLAIM_TIME = timedelta(minutes=6)  # longer than an attempt can take


def provider_key(options: dict[str, Any]) -> str | None:
    """Return the provider's key that a backend's options name, or None if it is gone or has expired."""
    credential = Credential.objects.filter(id=options.get("credential_id", "")).first()
    try:
        if credential is None or credential.is_expired:
            return None
        return credential.secrets["value"]
    except KeyGone:
        return None


def record(run: Run, host_id: str, reference: str) -> None:
    RemoteCopy.objects.create(
        run_id=run.id, host_id=host_id, backend=run.backend, options=run.backend_options, reference=reference[:200]
    )


def mark_for_deletion(**filters: Any) -> None:
    """Mark the live copies that match the filters for deletion."""
    RemoteCopy.objects.filter(state=CopyState.LIVE, **filters).update(state=CopyState.DOOMED, due_at=timezone.now())


def claim_due_deletions(most: int) -> list[RemoteCopy]:
    """Claim up to `most` copies whose deletion is due.

    That includes those whose run was erased or has moved, since their own worker may never come back.
    """
    if not RemoteCopy.objects.filter(state__in=[CopyState.LIVE, CopyState.DOOMED]).exists():
        return []
    in_use = Run.objects.filter(id=OuterRef("run_id"), host_id=OuterRef("host_id"))
    RemoteCopy.objects.filter(~Exists(in_use), state=CopyState.LIVE).update(state=CopyState.DOOMED)
    with transaction.atomic():
        due = RemoteCopy.objects.filter(state=CopyState.DOOMED, due_at__lte=timezone.now())
        copies = list(due.select_for_update(skip_locked=True)[:most])
        RemoteCopy.objects.filter(id__in=[each.id for each in copies]).update(due_at=timezone.now() + CLAIM_TIME)
    return copies


def record_outcome(copy: RemoteCopy, exists: bool | None, problem: str) -> None:
    """Record an attempt to delete a copy. `exists` is the provider's answer afterwards, or None if it gave none."""
    copy.attempts += 1
    copy.due_at = timezone.now() + timedelta(seconds=2**copy.attempts)
    if exists is False:
        copy.state = CopyState.DELETED
        copy.problem = ""
    else:
        answer = "the provider says that it still has it" if exists else "the provider can't say whether it is gone"
        copy.problem = problem[:500] or answer
        will_never_confirm = not problem and not copy.kind.enforces(Control.DELETION)
        if will_never_confirm or copy.attempts >= MAX_ATTEMPTS:
            copy.state = CopyState.UNCONFIRMED
        else:
            copy.state = CopyState.DOOMED
    copy.save(update_fields=["attempts", "due_at", "state", "problem"])
