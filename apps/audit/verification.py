"""Checking the whole log against its checkpoints, from the entries themselves."""

import contextlib
import hashlib
import heapq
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
    entries: int  # that a checkpoint vouches for
    problem: str = ""


def verify(older: Sequence[str] = ()) -> Report:
    """`older` are checkpoints that were kept elsewhere."""
    with contextlib.suppress(Unverified):  # the walk says more
        tree.sequence()
    walk, verifier = _Walk(), tree.signer().verifier
    kept = [("The checkpoint that you gave", note) for note in older]
    kept += [("The checkpoint in the data folder", tree.anchor().read_text())] if tree.anchor().exists() else []
    try:
        others = sorted((_opened(verifier, *each) for each in kept), key=_size)
        for name, head in heapq.merge(_stored(verifier), others, key=_size):
            walk.reach(name, head)
        _require_no_strays()
    except Unverified as error:
        return Report(walk.vouched_for, str(error))
    return Report(walk.vouched_for)


class _Walk:
    def __init__(self) -> None:
        self.vouched_for = 0
        self._frontier = Frontier()
        self._ahead: list[tuple[Leaf, Entry | None]] = []

    def reach(self, name: str, head: Head) -> None:
        first = ""
        while (index := self._frontier.size) < head.size:
            if (pair := self._next()) is None:
                raise Unverified(f"Entry {index} is missing. {name} covers {head.size:,} entries.")
            self._take(*pair)
            first = first or f"Entry {index} ({pair[0].entry_id}) is the first that may be wrong. "
        if self._frontier.root != head.root:
            raise Unverified(f"{first}{name} doesn't match the first {head.size:,} entries: they were rewritten.")
        self.vouched_for = head.size

    def _next(self) -> tuple[Leaf, Entry | None] | None:
        if not self._ahead:
            leaves = list(Leaf.objects.filter(index__gte=self._frontier.size).order_by("index")[: tree.BATCH])
            entries = Entry.objects.in_bulk([leaf.entry_id for leaf in leaves])
            self._ahead = [(leaf, entries.get(leaf.entry_id)) for leaf in reversed(leaves)]
        return self._ahead.pop() if self._ahead else None

    def _take(self, leaf: Leaf, entry: Entry | None) -> None:
        if leaf.index != self._frontier.size:
            raise Unverified(f"Entry {self._frontier.size} was removed.")
        which = f"Entry {leaf.index} ({leaf.entry_id})"
        if entry is None:
            raise Unverified(f"{which} was removed.")
        if self._frontier.append(entry.canonical()) != bytes(leaf.hashes):
            raise Unverified(f"{which} was changed or moved.")
        with contextlib.suppress(BrokenSeal):
            if (opening := entry.opening) is None or hashlib.sha256(opening).hexdigest() == entry.commitment:
                return
        raise Unverified(f"{which} has details that were changed.")


def _stored(verifier: Verifier) -> Iterator[tuple[str, Head]]:
    size, newest = -1, tree.newest_checkpoint()
    rows = Checkpoint.objects.filter(size__lte=newest.size if newest else 0).order_by("size")
    while batch := list(rows.filter(size__gt=size)[: tree.BATCH]):
        for row in batch:
            size = row.size
            name, head = _opened(verifier, f"The checkpoint of {row.created_at:%Y-%m-%d %H:%M:%S} UTC", row.note)
            if head.size != size:
                raise Unverified(f"{name} was moved.")
            yield name, head


def _opened(verifier: Verifier, name: str, note: str) -> tuple[str, Head]:
    try:
        return name, verifier.open_checkpoint(note)
    except Unverified as error:
        raise Unverified(f"{name} can't be used. {error}") from None


def _size(checkpoint: tuple[str, Head]) -> int:
    return checkpoint[1].size


def _require_no_strays() -> None:
    """An entry that pages would show, and that no checkpoint covers or will cover."""
    newest = Checkpoint.objects.order_by("-size").values("size")[:1]
    covered = Leaf.objects.filter(entry_id=OuterRef("pk"), index__gte=0, index__lt=newest)
    queued = Unsequenced.objects.filter(entry_id=OuterRef("pk"))
    for stray in Entry.objects.filter(~Exists(covered), ~Exists(queued)).values_list("id", flat=True)[:1]:
        raise Unverified(f"The entry {stray} is not in the tree, so Sandgate didn't write it.")
