"""Saving what a trace found, or could not search, in one holder."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from django.db import transaction

from apps.audit.models import INSTALLATION_KEY
from apps.compliance.models import GapTally, Hit, Trace
from apps.compliance.search.results import Found, Gap, MatchKind
from apps.sealing import keys

MAX_HITS = 100  # in one store of one holder. Those inside a word are counted apart, so that they crowd out no other.
TOO_MANY_HITS = f"Only the first {MAX_HITS} hits in this store are listed"
ROWS_AT_ONCE = 1000
DIGEST_CHARS = 32


class HolderGone(Exception):
    """The holder was erased or deleted during its search."""


class Recorder:
    """Saves one holder's rows in batches, since a run can have tens of thousands of gaps.

    `fields` are those of `Hit` that name the holder. `lock` locks the holder, and returns whether it still exists.
    `version` changes when the holder may have. It stands in for the version of a place that has none, such as a folder.
    """

    def __init__(self, trace: Trace, fields: dict[str, str], lock: Callable[[], bool], version: str = "") -> None:
        self._trace = trace
        self._fields = fields
        self.holder_id = fields["holder_id"]
        self._lock = lock
        self._version = version
        self._unsaved: list[Hit] = []
        self._has_saved = False
        self._hit_counts: Counter[tuple[str, bool]] = Counter()
        self._gap_counts: Counter[str] = Counter()  # of gaps that read the same

    def add_found(self, store: str, found: Found, item_id: str) -> None:
        is_inside_word = found.kind is MatchKind.INSIDE_WORD
        self._hit_counts[store, is_inside_word] += 1
        count = self._hit_counts[store, is_inside_word]
        if count <= MAX_HITS:
            hit = Hit(trace=self._trace, store=store, item_id=item_id, match=found.kind, **self._fields)
            hit.found = found
            self._add(hit)
        elif count == MAX_HITS + 1 and not is_inside_word:
            self.add_gap(store, Gap(where="", why=TOO_MANY_HITS), item_id="")

    def add_gap(self, store: str, gap: Gap, item_id: str) -> None:
        hit = Hit(trace=self._trace, store=store, item_id=item_id, gap_count=1, **self._fields)
        hit.cause = keys.load(INSTALLATION_KEY).digest(gap.why.encode(errors="replace"))[:DIGEST_CHARS]
        identity = self._identity(hit, gap)
        if _is_of_file(gap) and identity in self._gap_counts:
            return  # another store has the same file at the same path, and one look at it is enough
        self._gap_counts[identity] += 1
        hit.fingerprint = _short_hash(f"{identity} {self._gap_counts[identity]}")
        hit.gap = gap
        self._add(hit)

    def save(self) -> None:
        if not self._unsaved:
            return
        ours: dict[str, Any] = {"trace": self._trace, "holder_id": self.holder_id}
        with transaction.atomic():
            if not self._lock():
                raise HolderGone
            self._require_trace_key()
            if not self._has_saved:
                Hit.objects.filter(**ours).delete()  # from before a restart
            Hit.objects.bulk_create(self._unsaved)
            if self._gap_counts:
                GapTally.objects.update_or_create(defaults={"count": self._gap_counts.total()}, **ours)
        self._has_saved = True
        self._unsaved = []

    def _add(self, hit: Hit) -> None:
        self._unsaved.append(hit)
        if len(self._unsaved) >= ROWS_AT_ONCE:
            self.save()

    def _require_trace_key(self) -> None:
        """Keep the trace from being forgotten while rows that are sealed under its key are saved."""
        unforgotten = Trace.objects.filter(id=self._trace.id, forgotten_at=None)
        if self._unsaved[0].key_id == self._trace.id and not unforgotten.select_for_update(no_key=True).exists():
            raise keys.KeyGone(self._trace.id)

    def _identity(self, hit: Hit, gap: Gap) -> str:
        """Return what another trace will also get for this gap, unless the file has changed."""
        identity = json.dumps([hit.holder_id, "" if _is_of_file(gap) else hit.store, hit.item_id, hit.cause])
        if hit.key_id != self._trace.id:  # no other trace has this one's key
            version = gap.version or hit.item_id or self._version
            identity += keys.load(hit.key_id).digest(json.dumps([gap.where, version]).encode())
        return _short_hash(identity)


def _is_of_file(gap: Gap) -> bool:
    return bool(gap.path and gap.version)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_CHARS]
