"""Checking the whole log against its checkpoints, from the entries themselves."""

import contextlib
import hashlib
import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django.db.models import Exists, OuterRef

from apps.audit import tree
from apps.audit.merkle import Frontier
from apps.audit.models import Checkpoint, Entry, Leaf, Unsequenced
from apps.audit.signatures import Head, Unverified, Verifier
from apps.sealing.values import BrokenSeal


@dataclass(frozen=True)
class Report:
    entries: int  # how many a checkpoint vouches for
    problem: str = ""


@dataclass(frozen=True)
class _NamedHead:
    name: str  # what a message calls the checkpoint
    head: Head


def verify(older: Sequence[str] = ()) -> Report:
    """Check the log against every stored checkpoint, and against the `older` ones that were kept elsewhere."""
    with contextlib.suppress(Unverified):  # the checks below say more exactly what is wrong
        tree.sequence()
    verifier = tree.signer().verifier
    outside_notes = [("The checkpoint that you gave", note) for note in older]
    if tree.checkpoint_file().exists():
        outside_notes.append(("The checkpoint in the data folder", tree.checkpoint_file().read_text()))
    rebuilt = _RebuiltTree()
    try:
        outside = [_open_checkpoint(verifier, name, note) for name, note in outside_notes]
        outside.sort(key=_size)
        for checkpoint in heapq.merge(_stored_checkpoints(verifier), outside, key=_size):
            rebuilt.extend_to(checkpoint)
        _require_all_entries_in_tree()
    except Unverified as error:
        return Report(rebuilt.verified_size, str(error))
    return Report(rebuilt.verified_size)


class _RebuiltTree:
    """The Merkle tree as the entries give it now, built up from one checkpoint to the next."""

    def __init__(self) -> None:
        self.verified_size = 0
        self._frontier = Frontier()
        self._loaded: deque[tuple[Leaf, Entry | None]] = deque()

    def extend_to(self, checkpoint: _NamedHead) -> None:
        head = checkpoint.head
        first_suspect = ""
        while self._frontier.size < head.size:
            index = self._frontier.size
            if not self._loaded:
                self._load_batch()
            if not self._loaded:
                raise Unverified(f"Entry {index} is missing. {checkpoint.name} covers {head.size:,} entries.")
            leaf, entry = self._loaded.popleft()
            self._append(leaf, entry)
            if not first_suspect:
                first_suspect = f"Entry {index} ({leaf.entry_id}) is the first that may be wrong. "
        if self._frontier.root != head.root:
            raise Unverified(
                f"{first_suspect}{checkpoint.name} doesn't match the first {head.size:,} entries: they were rewritten."
            )
        self.verified_size = head.size

    def _load_batch(self) -> None:
        leaves = Leaf.objects.filter(index__gte=self._frontier.size).order_by("index")[: tree.BATCH]
        entries = Entry.objects.in_bulk([leaf.entry_id for leaf in leaves])
        self._loaded.extend((leaf, entries.get(leaf.entry_id)) for leaf in leaves)

    def _append(self, leaf: Leaf, entry: Entry | None) -> None:
        if leaf.index != self._frontier.size:
            raise Unverified(f"Entry {self._frontier.size} was removed.")
        name = f"Entry {leaf.index} ({leaf.entry_id})"
        if entry is None:
            raise Unverified(f"{name} was removed.")
        hashes = self._frontier.append(entry.canonical())
        if hashes != bytes(leaf.hashes):
            raise Unverified(f"{name} was changed or moved.")
        if has_changed_details(entry):
            raise Unverified(f"{name} has details that were changed.")


def has_changed_details(entry: Entry) -> bool:
    try:
        opening = entry.opening
    except BrokenSeal:
        return True
    if opening is None:  # the run was erased
        return False
    return hashlib.sha256(opening).hexdigest() != entry.commitment


def _stored_checkpoints(verifier: Verifier) -> Iterator[_NamedHead]:
    """Yield the checkpoints from the smallest up, without those that are signed meanwhile."""
    newest = tree.newest_checkpoint()
    rows = Checkpoint.objects.filter(size__lte=newest.size if newest else 0).order_by("size")
    last_size = -1
    while batch := rows.filter(size__gt=last_size)[: tree.BATCH]:
        for row in batch:
            name = f"The checkpoint of {row.created_at:%Y-%m-%d %H:%M:%S} UTC"
            checkpoint = _open_checkpoint(verifier, name, row.note)
            if checkpoint.head.size != row.size:
                raise Unverified(f"{name} was moved.")
            last_size = row.size
            yield checkpoint


def _open_checkpoint(verifier: Verifier, name: str, note: str) -> _NamedHead:
    try:
        return _NamedHead(name, verifier.open_checkpoint(note))
    except Unverified as error:
        raise Unverified(f"{name} can't be used. {error}") from None


def _size(checkpoint: _NamedHead) -> int:
    return checkpoint.head.size


def _require_all_entries_in_tree() -> None:
    """Look for a forged entry: one that pages would show, but that no checkpoint covers or will cover."""
    newest_size = Checkpoint.objects.order_by("-size").values("size")[:1]
    covered = Leaf.objects.filter(entry_id=OuterRef("pk"), index__gte=0, index__lt=newest_size)
    queued = Unsequenced.objects.filter(entry_id=OuterRef("pk"))
    forged_ids = Entry.objects.filter(~Exists(covered), ~Exists(queued)).values_list("id", flat=True)[:1]
    if forged_ids:
        raise Unverified(f"The entry {forged_ids[0]} is not in the tree, so Sandgate didn't write it.")
