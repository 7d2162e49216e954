"""An erasure's signed receipt, and signing off the copies that it could not reach."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.access import Access
from apps.audit import tree
from apps.audit.log import SYSTEM
from apps.audit.offline import RECEIPT
from apps.audit.signatures import canonical_json
from apps.backups.models import last_expiry
from apps.compliance import casework
from apps.compliance.data_map import owner_of
from apps.compliance.documents import Owners
from apps.compliance.models import Erasure, ErasureStatus, OutsideCopy
from apps.compliance.stores.interface import Copy, Store
from apps.compliance.stores.registry import BY_NAME, ERASING_ORDER, STORES
from apps.core.errors import Conflict, NotFound


def note_outside_copies(erasure: Erasure, copies: Iterable[tuple[str, Store, Copy]]) -> None:
    """Each with the id of its run, if it has one. Those that read the same become one."""
    rows: dict[tuple[str, ...], OutsideCopy] = {}
    noted = set(erasure.outside_copies.values_list("store", "label"))
    for run_id, store, copy in copies:
        if (store.name, copy.label) in noted:
            continue
        words = {"store": store.name, "label": copy.label, "owner": copy.owner, "advice": copy.advice}
        row = rows.setdefault(tuple(words.values()), OutsideCopy(erasure=erasure, **words))
        row.run_ids += [run_id] if run_id and run_id not in row.run_ids else []
    OutsideCopy.objects.bulk_create(rows.values())


def issue(erasure: Erasure, problems: dict[str, str]) -> None:
    unreached = [] if problems else list(_unreached(erasure))
    status = ErasureStatus.INCOMPLETE if problems else ErasureStatus.COMPLETE
    with transaction.atomic():
        note_outside_copies(erasure, unreached)
        is_news, erasure.status = erasure.status != status, status
        erasure.receipt = tree.signer().document(_fields(erasure, problems, {store for _, store, _ in unreached}))
        erasure.save(update_fields=["status", "receipt", "attempts", "due_at"])
        if is_news:
            digest = hashlib.sha256(canonical_json(erasure.receipt)).hexdigest()
            casework.record(f"erasure.{status}", erasure, actor=SYSTEM, failed=sorted(problems), receipt_sha256=digest)


@transaction.atomic
def sign_off(*, access: Access, erasure_id: str, copy_id: str, note: str) -> None:
    erasure = casework.get(Erasure, access, erasure_id)
    copies = erasure.outside_copies.select_for_update()
    if not copy_id.isidentifier() or (copy := copies.filter(id=copy_id).first()) is None:
        raise NotFound(f"This erasure has no outside copy '{copy_id}'.")
    if copy.signed_off_at:
        raise Conflict(f"{copy.signed_off_by} has already signed this off.")
    copy.note = casework.required(note, "note")
    copy.signed_off_at, copy.signed_off_by = timezone.now(), access.user.username
    copy.save()
    casework.record("erasure.signed_off", erasure, actor=access.user, copy_id=copy.id, store=copy.store)


def _unreached(erasure: Erasure) -> Iterable[tuple[str, Store, Copy]]:
    owners = [Owners.of(project_id) for project_id in erasure.project_ids]
    for store in ERASING_ORDER:
        owner = ", ".join(sorted({owner_of(store, each) for each in owners}))
        yield from (("", store, Copy(copy.label, copy.advice, owner=owner)) for copy in store.unreached(erasure))


def _result(store: Store, problems: dict[str, str], is_unreached: bool) -> dict[str, str]:
    if store.name in problems:
        return {"result": "failed", "problem": problems[store.name]}
    return {"result": "partly out of reach" if is_unreached else "erased and checked"}


def _fields(erasure: Erasure, problems: dict[str, str], unreached: set[Store]) -> dict[str, Any]:
    inside = [
        {"store": store.name, "label": store.label, **_result(store, problems, store in unreached)}
        for store in STORES
        if store.is_erased
    ]
    outside = [
        {
            "store": copy.store,
            "label": BY_NAME[copy.store].label,
            "result": "outside Sandgate's reach",
            "id": copy.id,
            "copy": copy.label,
            "owner": copy.owner,
            "what_to_do": copy.advice,
            "run_ids": copy.run_ids,
        }
        for copy in erasure.outside_copies.order_by("id")
    ]
    return {
        "kind": RECEIPT,
        "erasure_id": erasure.id,
        "request_id": erasure.request_id,
        "status": str(erasure.status),
        "requested_by": erasure.actor_name,
        "requested_at": _time(erasure.created_at),
        "checked_at": _time(timezone.now()),
        "run_ids": erasure.run_ids,
        "file_ids": erasure.file_ids,
        "stores": [*inside, *outside],
        "last_key_backup_expires_at": _time(last_expiry(before=erasure.created_at)),
    }


def _time(moment: datetime | None) -> str | None:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ") if moment else None
