"""Handing out proofs of the audit log: a checkpoint, and one run's evidence bundle."""

import json
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpResponse

from apps.accounts.access import Access, readable_audit
from apps.audit import log as audit
from apps.audit import tree
from apps.audit.models import Checkpoint, Entry, Leaf
from apps.audit.offline import BUNDLE_KIND
from apps.audit.signatures import Unverified, to_base64
from apps.core.downloads import attachment_headers
from apps.core.errors import Conflict, NotFound
from apps.core.paging import batches
from apps.runs.models import Run


def checkpoint_now() -> Checkpoint:
    """Return a checkpoint that covers every entry that was committed before this call."""
    try:
        tree.sequence()
    except Unverified as error:
        raise Conflict(f"The audit log signs nothing new. {error} Verify it to find the entry.") from None
    checkpoint = tree.newest_checkpoint()
    if checkpoint is None:
        raise NotFound("The audit log is empty.")
    return checkpoint


def bundle_response(*, access: Access, run_id: str) -> HttpResponse:
    """Return the run's entries in a signed document, each with the proof that it is in the log."""
    entries = readable_audit(access).filter(run_id=run_id) if run_id.isidentifier() else Entry.objects.none()
    first = entries.first()
    if first is None:
        raise NotFound(f"There is no run '{run_id}'.")
    if Run.objects.filter(id=run_id).exists():
        with transaction.atomic():
            audit.record("evidence.downloaded", actor=access.user, project_id=first.project_id, run_id=run_id)
    checkpoint = checkpoint_now()
    proved = _with_proofs(entries, checkpoint)
    contents = {"kind": BUNDLE_KIND, "run_id": run_id, "checkpoint": checkpoint.note, "entries": proved}
    bundle = tree.signer().document(contents)
    return HttpResponse(json.dumps(bundle, indent=1), headers=attachment_headers(f"{run_id}.evidence.json"))


def _with_proofs(entries: QuerySet[Entry], checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """Return the entries that the checkpoint covers, in the order of the log's tree."""
    proved = []
    for batch in batches(entries):
        leaves = Leaf.objects.filter(entry_id__in=[entry.id for entry in batch], index__lt=checkpoint.size)
        indexes = dict(leaves.values_list("entry_id", "index"))
        proofs = tree.proofs(indexes.values(), checkpoint.size)
        for entry in batch:
            if entry.id in indexes:
                index = indexes[entry.id]
                proved.append(_bundle_entry(entry, index, proofs[index]))
    return sorted(proved, key=lambda each: each["index"])


def _bundle_entry(entry: Entry, index: int, proof: list[bytes]) -> dict[str, Any]:
    opening = entry.opening
    return {
        "index": index,
        "leaf": entry.canonical().decode(),
        "opening": None if opening is None else to_base64(opening),
        "proof": [to_base64(step) for step in proof],
    }
