"""The sequencer: it adds entries to the tree and signs checkpoints. It runs only where the keys are."""

import contextlib
import fcntl
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.audit import merkle
from apps.audit.models import Checkpoint, Entry, Leaf, Unsequenced
from apps.audit.signatures import Head, Signer, Unverified
from apps.core.data_folder import replace_durably
from apps.sealing import keys

BATCH = 2000
SIGNED_WITHIN = timedelta(minutes=1)  # it usually takes two seconds


def signer() -> Signer:
    if keys.read_stored(keys.SIGNING_KEY) is None:
        with contextlib.suppress(FileExistsError):
            keys.create(keys.SIGNING_KEY)
    seed = keys.read_stored(keys.SIGNING_KEY)
    assert seed is not None
    return Signer(seed)


def anchor() -> Path:
    """The newest checkpoint, out of the database's reach, so that cutting off the log's end shows."""
    return settings.DATA.state / "checkpoint"


def newest_checkpoint() -> Checkpoint | None:
    return Checkpoint.objects.order_by("-size").first()


def unsigned_since() -> datetime | None:
    """Return the time of the first entry that waits for a checkpoint, if it has waited for too long."""
    waiting = Unsequenced.objects.order_by("id").values("entry_id")[:BATCH]
    overdue = Entry.objects.filter(id__in=waiting, time__lt=timezone.now() - SIGNED_WITHIN)
    return overdue.order_by("time").values_list("time", flat=True).first()


def sequence() -> None:
    """Raises Unverified, and signs nothing, if the stored tree isn't the one that was signed before."""
    if not (last := Unsequenced.objects.order_by("-id").first()):
        return
    with (settings.DATA.state / "sequencer.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        while batch := dict(Unsequenced.objects.filter(id__lte=last.id).order_by("id").values_list()[:BATCH]):
            replace_durably(anchor(), _extend(batch).encode())


def proofs(indexes: Iterable[int], size: int) -> dict[int, list[bytes]]:
    indexes = list(indexes)
    completed = _completed(each for index in indexes for sibling in merkle.siblings(index, size) for each in sibling)
    return {index: merkle.inclusion_proof(index, size, completed) for index in indexes}


@transaction.atomic
def _extend(batch: dict[int, str]) -> str:
    ours, newest = signer(), newest_checkpoint()
    signed = [newest.note] if newest else []
    signed += [anchor().read_text()] if anchor().exists() else []
    for head in map(ours.verifier.open_checkpoint, signed):
        if head.size > (newest.size if newest else 0) or _frontier(head.size).root != head.root:
            raise Unverified("The stored tree is not the one that was signed.")
    frontier = _frontier(ours.verifier.open_checkpoint(newest.note).size if newest else 0)
    placed = Leaf.objects.filter(entry_id__in=batch.values()).values_list("entry_id", flat=True)
    entries = Entry.objects.defer("sealed_salted_details").in_bulk(set(batch.values()) - set(placed))
    Leaf.objects.bulk_create(
        Leaf(index=frontier.size, entry_id=entry.id, hashes=frontier.append(entry.canonical()))
        for entry_id in batch.values()
        if (entry := entries.pop(entry_id, None))
    )
    Unsequenced.objects.filter(id__in=batch).delete()
    note = ours.checkpoint(Head(frontier.size, frontier.root))
    Checkpoint.objects.bulk_create([Checkpoint(size=frontier.size, note=note)], ignore_conflicts=True)
    return note


def _frontier(size: int) -> merkle.Frontier:
    wanted = merkle.subtrees(0, size)
    return merkle.Frontier(size, merkle.hashes_of(wanted, _completed(wanted)))


def _completed(wanted: Iterable[merkle.Subtree]) -> dict[int, bytes]:
    rows = Leaf.objects.filter(index__in={last for _, last in wanted}).values_list("index", "hashes")
    return {index: bytes(hashes) for index, hashes in rows}
