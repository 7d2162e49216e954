"""Executing a trace, a run at a time. After a restart it goes on from the last run that it finished."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.audit.log import SYSTEM
from apps.compliance import casework
from apps.compliance.holders.interface import Kind
from apps.compliance.holders.registry import OUTSIDE_RUNS
from apps.compliance.models import Hit, Trace
from apps.compliance.search.matching import fold
from apps.compliance.search.reader_sandbox import ReaderSandbox
from apps.compliance.search.results import Found, Gap, Progress
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.interface import Finding
from apps.compliance.stores.registry import STORES
from apps.core.errors import NotFound
from apps.core.paging import batches
from apps.runs.models import Run
from apps.runs.writer import writing
from apps.sealing.errors import OUTAGES, KeyGone
from apps.vault.masking import known_secrets

logger = logging.getLogger(__name__)
MAX_HITS = 100  # in one store of one run
SAVE_SECONDS = 0.5


def execute_trace(trace_id: str) -> None:
    trace = Trace.objects.filter(id=trace_id, finished_at=None).first()
    if trace is None:
        return
    search = _open_search(trace)
    if search:
        with contextlib.closing(search):
            search.search_runs()
            search.search_outside_runs()
    with transaction.atomic():
        trace.finished_at = timezone.now()
        trace.was_cut_short = search is None or search.has_lost_hits
        trace.save(update_fields=["finished_at", "was_cut_short", "searched_bytes", "searched_runs"])
        casework.audit_in_each_project("trace.finished", trace, actor=SYSTEM, runs=trace.searched_runs)


def _open_search(trace: Trace) -> "_Search | None":
    """Return None if the trace has forgotten what to look for."""
    if trace.forgotten_at:
        return None
    try:
        return _Search(trace)
    except KeyGone:
        return None


class _StoreHits:
    """The unsaved rows for what one store found. Gaps with the same cause share a row, which counts them."""

    def __init__(self, trace: Trace, store_name: str, holder: dict[str, str]) -> None:
        self._new_hit = partial(Hit, trace=trace, store=store_name, **holder)
        self._hits: list[Hit] = []
        self._gaps_by_cause: dict[str, Hit] = {}

    @property
    def is_full(self) -> bool:
        return len(self._hits) == MAX_HITS

    @property
    def rows(self) -> list[Hit]:
        return [*self._hits, *self._gaps_by_cause.values()]

    def add_found(self, found: Found, item_id: str) -> None:
        hit = self._new_hit(item_id=item_id, match=found.kind)
        self._hits.append(hit)
        hit.found = found

    def add_gap(self, gap: Gap) -> None:
        if gap.why not in self._gaps_by_cause:
            self._gaps_by_cause[gap.why] = self._new_hit()
            self._gaps_by_cause[gap.why].gap = gap
        self._gaps_by_cause[gap.why].gap_count += 1


class _Search:
    """One trace's search. A `holder` says what a hit is in, as fields of `Hit` with their values."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._values = trace.values
        self._metadata = trace.metadata
        self._sandbox = ReaderSandbox()
        self._searchers: dict[frozenset[bytes], Searcher] = {}
        self._saved_at = time.monotonic()
        self.has_lost_hits = False

    def close(self) -> None:
        self._sandbox.close()

    def search_runs(self) -> None:
        trace = self._trace
        remaining = Run.objects.filter(project_id__in=trace.project_ids, id__gt=trace.last_run_id)
        for batch in batches(remaining.only("id")):
            for run in batch:
                with contextlib.suppress(NotFound, KeyGone, Run.DoesNotExist):  # it was erased meanwhile
                    self._search_run(run.id)
                trace.last_run_id = run.id
                trace.searched_runs += 1
                self._save_progress()

    def search_outside_runs(self) -> None:
        if self._metadata:  # only runs have metadata
            return
        for kind in OUTSIDE_RUNS:
            for row in kind.rows_to_search(self._trace):
                try:
                    self._search_row(kind, row)
                except KeyGone as gone:
                    # Hits in records are sealed under the trace's key. Any other key went with the row.
                    self.has_lost_hits |= gone.args[0] == self._trace.id

    def _search_run(self, run_id: str) -> None:
        hits = self._hits_in_run(Run.objects.get(id=run_id))
        if not hits:
            return
        with writing(run_id):
            Hit.objects.filter(trace=self._trace, run_id=run_id).delete()  # from before a restart
            Hit.objects.bulk_create(hits)

    def _search_row(self, kind: Kind, row: Any) -> None:
        holder = kind.hit_fields(row)
        searcher = self._searcher(*kind.secrets_scope(row))
        hits = self._collect(kind.store, partial(kind.search, row, searcher), holder)
        if not hits:
            return
        with transaction.atomic():
            if not kind.lock(row):
                return
            unforgotten = Trace.objects.filter(id=self._trace.id, forgotten_at=None)
            if hits[0].key_id == self._trace.id and not unforgotten.select_for_update(no_key=True).exists():
                raise KeyGone(self._trace.id)
            Hit.objects.filter(trace=self._trace, **holder).delete()  # from before a restart
            Hit.objects.bulk_create(hits)

    def _hits_in_run(self, run: Run) -> list[Hit]:
        if not _folded_pairs(self._metadata) <= _folded_pairs(run.metadata):
            return []
        holder = {"holder_id": run.id, "run_id": run.id}
        if not self._values:
            return self._collect("transcript", self._metadata_as_finding, holder)
        searcher = self._searcher(run.project_id, run.owner_id)
        hits = []
        for store in STORES:
            hits += self._collect(store.name, partial(store.search, run, searcher), holder)
        return hits

    def _metadata_as_finding(self) -> Iterator[Finding]:
        match = ", ".join(f"{key} = {value}" for key, value in self._metadata.items())
        yield Finding(Found(where="Its metadata", match=match))

    def _collect(self, store_name: str, search: Callable[[], Iterator[Finding]], holder: dict[str, str]) -> list[Hit]:
        """Run one store's search. If it breaks, the trace gets a gap and goes on."""
        hits = _StoreHits(self._trace, store_name, holder)
        try:
            for result, item_id in search():
                if isinstance(result, Progress):
                    self._trace.searched_bytes += result.searched_bytes
                    self._save_progress()
                elif isinstance(result, Gap):
                    hits.add_gap(result)
                elif hits.is_full:
                    why = f"The search of a store ends after {MAX_HITS} hits in one run"
                    hits.add_gap(Gap(where=result.where, why=why))
                    break
                else:
                    hits.add_found(result, item_id)
        except (KeyGone, NotFound, *OUTAGES):
            raise
        except Exception:
            logger.warning(
                "%s could not search %s of %s", self._trace.id, store_name, holder["holder_id"], exc_info=True
            )
            hits.add_gap(Gap(where="", why="A store changed during the search, or is damaged. Trace again"))
        return hits.rows

    def _searcher(self, project_id: str, owner_id: str) -> Searcher:
        """Return a searcher that masks the project's secrets and the owner's. Each set of secrets gets one."""
        secrets = known_secrets(project_id, owner_id)
        if secrets.forms not in self._searchers:
            self._searchers[secrets.forms] = Searcher(self._values, secrets, self._sandbox)
        return self._searchers[secrets.forms]

    def _save_progress(self) -> None:
        if time.monotonic() - self._saved_at > SAVE_SECONDS:
            self._saved_at = time.monotonic()
            self._trace.save(update_fields=["last_run_id", "searched_runs", "searched_bytes"])


def _folded_pairs(metadata: dict[str, str]) -> set[tuple[str, str]]:
    return {(fold(key), fold(value)) for key, value in metadata.items()}
