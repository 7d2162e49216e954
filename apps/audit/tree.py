"""The audit log's Merkle tree in Postgres.

New entries wait in a queue. To sequence them is to give each its place in the tree, and to sign a checkpoint for the
longer tree. That works only where the keys are.
"""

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
from apps.audit.signatures import Head, Signer, Unverified, Verifier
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


def checkpoint_file() -> Path:
    """Return where the newest checkpoint is kept outside the database, so that cutting off the log's end shows."""
    return settings.DATA.state / "checkpoint"


def newest_checkpoint() -> Checkpoint | None:
    return Checkpoint.objects.order_by("-size").first()


def unsigned_since() -> datetime | None:
    """Return the time of the first entry that waits for a checkpoint, if it has waited for too long."""
    waiting = Unsequenced.objects.order_by("id").values("entry_id")[:BATCH]
    overdue = Entry.objects.filter(id__in=waiting, time__lt=timezone.now() - SIGNED_WITHIN)
    return overdue.order_by("time").values_list("time", flat=True).first()


def sequence() -> None:
    """Add the queued entries to the tree. Raise Unverified, and sign nothing, if the stored tree was changed."""
    last_queued = Unsequenced.objects.order_by("-id").first()
    if last_queued is None:
        return
    queue = Unsequenced.objects.filter(id__lte=last_queued.id).order_by("id")
    with (settings.DATA.state / "sequencer.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        while batch := dict(queue.values_list("id", "entry_id")[:BATCH]):
            note = _extend(batch)
            replace_durably(checkpoint_file(), note.encode())


def proofs(indexes: Iterable[int], size: int) -> dict[int, list[bytes]]:
    """Return each leaf's inclusion proof in the tree of that size, by the leaf's index."""
    indexes = list(indexes)
    needed = []
    for index in indexes:
        for sibling in merkle.siblings(index, size):
            needed += sibling
    completed = _load_hashes(needed)
    return {index: merkle.inclusion_proof(index, size, completed) for index in indexes}


def signed_ids(entries: Iterable[Entry], head: Head) -> set[str]:
    """Return the ids of the entries that are in the tree with this head, just as they read now."""
    by_id = {entry.id: entry for entry in entries}
    placed = Leaf.objects.filter(entry_id__in=by_id, index__gte=0, index__lt=head.size)
    ids = dict(placed.values_list("index", "entry_id"))
    leaves = {index: by_id[entry_id].canonical() for index, entry_id in ids.items()}
    completed = _load_hashes(merkle.subtrees_around(sorted(leaves), 0, head.size))
    if merkle.are_included(leaves, head.size, head.root, completed):
        return set(ids.values())
    # Only a proof for each tells which are wrong.
    return {
        ids[index]
        for index, proof in proofs(leaves, head.size).items()
        if merkle.is_included(leaves[index], index, proof, head.size, head.root)
    }


@transaction.atomic
def _extend(batch: dict[int, str]) -> str:
    """Add the batch, which has entry ids by their id in the queue, and return the new checkpoint's note."""
    our_signer = signer()
    frontier = _load_frontier(_verified_size(our_signer.verifier))
    placed_ids = Leaf.objects.filter(entry_id__in=batch.values()).values_list("entry_id", flat=True)
    unplaced = Entry.objects.defer("sealed_salted_details").in_bulk(set(batch.values()) - set(placed_ids))
    leaves = []
    for entry_id in batch.values():
        if entry := unplaced.pop(entry_id, None):
            index = frontier.size
            hashes = frontier.append(entry.canonical())
            leaves.append(Leaf(index=index, entry_id=entry.id, hashes=hashes))
    Leaf.objects.bulk_create(leaves)
    Unsequenced.objects.filter(id__in=batch).delete()
    note = our_signer.checkpoint(Head(frontier.size, frontier.root))
    Checkpoint.objects.bulk_create([Checkpoint(size=frontier.size, note=note)], ignore_conflicts=True)
    return note


def _verified_size(verifier: Verifier) -> int:
    """Return the signed tree's size, after checking the stored tree against the newest checkpoint and its file."""
    newest = newest_checkpoint()
    stored_size = newest.size if newest else 0
    notes = [newest.note] if newest else []
    if checkpoint_file().exists():
        notes.append(checkpoint_file().read_text())
    for note in notes:
        head = verifier.open_checkpoint(note)
        if head.size > stored_size or _load_frontier(head.size).root != head.root:
            raise Unverified("The stored tree is not the one that was signed.")
    return verifier.open_checkpoint(newest.note).size if newest else 0


def _load_frontier(size: int) -> merkle.Frontier:
    wanted = merkle.subtrees(0, size)
    return merkle.Frontier(size, merkle.hashes_of(wanted, _load_hashes(wanted)))


def _load_hashes(wanted: Iterable[merkle.Subtree]) -> dict[int, bytes]:
    """Return the stored hashes of the leaves that complete these subtrees, by the leaf's index."""
    last_leaves = {last_leaf for _, last_leaf in wanted}
    rows = Leaf.objects.filter(index__in=last_leaves).values_list("index", "hashes")
    return {index: bytes(hashes) for index, hashes in rows}
