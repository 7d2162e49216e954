"""An erasure's signed receipt, and signing off the copies that it could not reach."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.access import Access
from apps.audit import tree
from apps.audit.log import SYSTEM
from apps.audit.offline import RECEIPT_KIND
from apps.audit.signatures import canonical_json
from apps.backups.models import last_expiry
from apps.compliance import casework
from apps.compliance.data_map import owner_of
from apps.compliance.documents import Owners
from apps.compliance.models import Erasure, ErasureStatus, OutsideCopy
from apps.compliance.notes import blank_for_erasure
from apps.compliance.stores.interface import Copy, Store
from apps.compliance.stores.registry import ERASING_ORDER, STORES_BY_NAME
from apps.core.errors import Conflict, NotFound


@dataclass(frozen=True)
class LeftCopy:
    """A copy that an erasure leaves for a person to deal with."""

    store: Store
    copy: Copy
    run_id: str = ""  # empty if the copy belongs to no single run


def note_outside_copies(erasure: Erasure, left_copies: Iterable[LeftCopy]) -> None:
    """Save the copies that the erasure doesn't list yet. Copies that read the same become one row."""
    rows: dict[tuple[str, ...], OutsideCopy] = {}
    already_noted = set(erasure.outside_copies.values_list("store", "label"))
    for left in left_copies:
        copy = left.copy
        if (left.store.name, copy.label) in already_noted:
            continue
        wording = (left.store.name, copy.label, copy.owner, copy.advice)
        if wording not in rows:
            rows[wording] = OutsideCopy(
                erasure=erasure, store=left.store.name, label=copy.label, owner=copy.owner, advice=copy.advice
            )
        row = rows[wording]
        if left.run_id and left.run_id not in row.run_ids:
            row.run_ids.append(left.run_id)
    OutsideCopy.objects.bulk_create(rows.values())


def issue_receipt(erasure: Erasure, problems: dict[str, str]) -> None:
    """Save the outcome of an attempt with a new receipt, and audit it if the erasure's status changed."""
    unreached = [] if problems else _unreached_copies(erasure)
    status = ErasureStatus.INCOMPLETE if problems else ErasureStatus.COMPLETE
    with transaction.atomic():
        note_outside_copies(erasure, unreached)
        has_status_changed = erasure.status != status
        erasure.status = status
        unreached_stores = {left.store for left in unreached}
        erasure.receipt = tree.signer().document(_receipt_fields(erasure, problems, unreached_stores))
        erasure.save(update_fields=["status", "receipt", "attempts", "due_at"])
        if has_status_changed:
            digest = hashlib.sha256(canonical_json(erasure.receipt)).hexdigest()
            casework.audit_in_each_project(
                f"erasure.{status}", erasure, actor=SYSTEM, failed=sorted(problems), receipt_sha256=digest
            )


@transaction.atomic
def sign_off(*, access: Access, erasure_id: str, copy_id: str, note: str) -> None:
    """Record that a person has dealt with an outside copy."""
    erasure = casework.get(Erasure, access, erasure_id)
    copies = erasure.outside_copies.select_for_update()
    copy = copies.filter(id=copy_id).first() if copy_id.isidentifier() else None
    if copy is None:
        raise NotFound(f"This erasure has no outside copy '{copy_id}'.")
    if copy.signed_off_at:
        raise Conflict(f"{copy.signed_off_by} has already signed this off.")
    copy.note = blank_for_erasure(casework.required_text(note, "note"), erasure)
    copy.signed_off_at = timezone.now()
    copy.signed_off_by = access.user.username
    copy.save()
    # One project's log must not name what was taken from another.
    label = copy.label if len(erasure.project_ids) == 1 else ""
    casework.audit_in_each_project(
        "erasure.signed_off",
        erasure,
        actor=access.user,
        copy_id=copy.id,
        copy=label,
        store=copy.store,
        request_id=erasure.request_id,
    )


def _unreached_copies(erasure: Erasure) -> list[LeftCopy]:
    owners_of_projects = [Owners.of(project_id) for project_id in erasure.project_ids]
    unreached = []
    for store in ERASING_ORDER:
        owner_names = {owner_of(store, owners) for owners in owners_of_projects}
        owner = ", ".join(sorted(owner_names))
        for copy in store.unreached(erasure):
            unreached.append(LeftCopy(store, Copy(copy.label, copy.advice, owner=owner)))
    return unreached


def _receipt_fields(erasure: Erasure, problems: dict[str, str], unreached_stores: set[Store]) -> dict[str, Any]:
    stores = [store for store in STORES_BY_NAME.values() if store.is_on_receipt(erasure) or store.name in problems]
    inside = [_store_entry(store, problems, unreached_stores) for store in stores]
    outside = [_outside_copy_entry(copy) for copy in erasure.outside_copies.order_by("id")]
    return {
        "kind": RECEIPT_KIND,
        "erasure_id": erasure.id,
        "request_id": erasure.request_id,
        "status": str(erasure.status),
        "requested_by": erasure.actor_name,
        "requested_at": timestamp(erasure.created_at),
        "checked_at": timestamp(timezone.now()),
        "run_ids": erasure.run_ids,
        "file_ids": erasure.file_ids,
        "other_ids": erasure.other_ids,
        "stores": [*inside, *outside],
        "last_key_backup_expires_at": timestamp(last_expiry(before=erasure.created_at)),
    }


def _store_entry(store: Store, problems: dict[str, str], unreached_stores: set[Store]) -> dict[str, str]:
    entry = {"store": store.name, "label": store.label}
    if store.name in problems:
        entry["result"] = "failed"
        entry["problem"] = problems[store.name]
    elif store in unreached_stores:
        entry["result"] = "partly out of reach"
    else:
        entry["result"] = "erased and checked"
    return entry


def _outside_copy_entry(copy: OutsideCopy) -> dict[str, Any]:
    return {
        "store": copy.store,
        "label": STORES_BY_NAME[copy.store].label,
        "result": "outside Sandgate's reach",
        "id": copy.id,
        "copy": copy.label,
        "owner": copy.owner,
        "what_to_do": copy.advice,
        "run_ids": copy.run_ids,
    }


def timestamp(moment: datetime | None) -> str | None:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ") if moment else None
