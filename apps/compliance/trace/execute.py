"""Executing a trace, a run at a time. After a restart it goes on from the last run that it finished."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.audit.log import SYSTEM
from apps.compliance import casework
from apps.compliance.holders.interface import Kind
from apps.compliance.holders.registry import OUTSIDE_RUNS, is_record_text
from apps.compliance.models import DeletionRequest, Trace
from apps.compliance.search.folding import fold
from apps.compliance.search.reader_sandbox import ReaderSandbox
from apps.compliance.search.results import Found, Gap, Progress
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.interface import Finding
from apps.compliance.stores.registry import STORES
from apps.compliance.trace import gaps
from apps.compliance.trace.progress import ProgressMeter, size_of_run
from apps.compliance.trace.recording import DIGEST_CHARS, HolderGone, Recorder
from apps.core.errors import NotFound
from apps.core.paging import batches
from apps.runs.models import Run
from apps.sealing.errors import OUTAGES, KeyGone
from apps.vault.masking import known_secrets

logger = logging.getLogger(__name__)
STORE_BROKE = Gap(where="", why="A store changed during the search, or is damaged. Trace again")


def execute_trace(trace_id: str) -> None:
    trace = Trace.objects.filter(id=trace_id, finished_at=None).first()
    if trace is None:
        return
    search = _open_search(trace)
    if search:
        with contextlib.closing(search):
            search.search_everything()
    _finish(trace, was_cut_short=search is None or search.has_lost_hits)


def _open_search(trace: Trace) -> "_Search | None":
    """Return None if the trace has forgotten what to look for."""
    if trace.forgotten_at:
        return None
    try:
        return _Search(trace)
    except KeyGone:
        return None


@transaction.atomic
def _finish(trace: Trace, *, was_cut_short: bool) -> None:
    # With the request locked, a clearing either is inherited here, or sees this trace as finished.
    has_request = DeletionRequest.objects.filter(traces=trace).select_for_update(no_key=True, of=["self"]).exists()
    trace.finished_at = timezone.now()
    trace.was_cut_short = was_cut_short
    trace.current_id = ""
    trace.save(update_fields=["finished_at", "was_cut_short", *ProgressMeter.FIELDS])
    if was_cut_short:
        gaps.add_whole_trace_gap(trace, gaps.CUT_SHORT, fingerprint=trace.id)
    elif trace.passed_over_digest:
        fingerprint = trace.passed_over_digest[:DIGEST_CHARS]
        gaps.add_whole_trace_gap(trace, gaps.PASSED_OVER, fingerprint=fingerprint, count=trace.passed_over or 1)
    if has_request:
        gaps.inherit_clearings(trace)
    casework.audit_in_each_project("trace.finished", trace, actor=SYSTEM, runs=trace.searched_runs)


class _Search:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._values = trace.values
        self._metadata = trace.metadata
        self._searchers: dict[frozenset[bytes], Searcher] = {}
        self._meter = ProgressMeter(trace)
        self._sandbox = ReaderSandbox()
        self.has_lost_hits = False

    def close(self) -> None:
        self._sandbox.close()

    def search_everything(self) -> None:
        if self._metadata:  # only runs have metadata
            self._search_runs()
            self._pass_over_outside_runs()
            return
        self._meter.expect_others(sum(kind.count(self._trace) for kind in OUTSIDE_RUNS))
        self._search_runs()
        for kind in OUTSIDE_RUNS:
            for row in kind.rows_to_search(self._trace):
                self._search_row(kind, row)
                self._meter.finish_other()

    def _search_runs(self) -> None:
        remaining = Run.objects.filter(project_id__in=self._trace.project_ids, id__gt=self._trace.last_run_id)
        for batch in batches(remaining.only("id")):
            for run in batch:
                try:
                    self._search_run(Run.objects.get(id=run.id))
                except (HolderGone, KeyGone, Run.DoesNotExist):
                    self._note_if_unopened(run.id, partial(_lock, Run.objects.filter(id=run.id)))
                self._meter.finish_run(run.id)

    def _search_run(self, run: Run) -> None:
        if self._metadata and not _folded_pairs(self._metadata) <= _folded_pairs(run.metadata):
            self._pass_over(run.id)
            return
        fields = {"holder_id": run.id, "run_id": run.id}
        lock = partial(_lock, Run.objects.filter(id=run.id))
        recorder = Recorder(self._trace, fields, lock, version=run.used_at.isoformat())
        if self._values:
            self._meter.begin(run.id, partial(size_of_run, run))
            searcher = self._searcher(run.project_id, run.owner_id)
            for store in STORES:
                self._collect(recorder, store.name, partial(store.search, run, searcher))
        else:
            match = ", ".join(f"{key} = {value}" for key, value in self._metadata.items())
            recorder.add_found("transcript", Found(where="Its metadata", match=match), item_id="")
        recorder.save()

    def _search_row(self, kind: Kind, row: Any) -> None:
        fields = kind.hit_fields(row)
        recorder = Recorder(self._trace, fields, partial(kind.lock, row))
        self._meter.begin(fields["holder_id"], lambda: getattr(row, "size", 0))
        try:
            searcher = self._searcher(*kind.secrets_scope(row))
            self._collect(recorder, kind.store, partial(kind.search, row, searcher))
            recorder.save()
        except HolderGone:
            pass
        except KeyGone as gone:
            if gone.args[0] == self._trace.id:  # hits in records are sealed under the trace's key
                self.has_lost_hits = True
            elif not is_record_text(fields["holder_id"]):
                self._note_if_unopened(fields["holder_id"], partial(kind.lock, row))

    def _collect(self, recorder: Recorder, store_name: str, search: Callable[[], Iterator[Finding]]) -> None:
        """Run one store's search. If it breaks, the trace gets a gap and goes on."""
        try:
            for result, item_id in search():
                if isinstance(result, Progress):
                    self._meter.advance(result.searched_bytes)
                elif isinstance(result, Gap):
                    recorder.add_gap(store_name, result, item_id)
                else:
                    recorder.add_found(store_name, result, item_id)
        except (HolderGone, KeyGone, *OUTAGES):
            raise
        except NotFound:  # a part of it was deleted meanwhile
            recorder.add_gap(store_name, STORE_BROKE, item_id="")
        except Exception:
            logger.warning(
                "%s could not search %s of %s", self._trace.id, store_name, recorder.holder_id, exc_info=True
            )
            recorder.add_gap(store_name, STORE_BROKE, item_id="")

    @transaction.atomic
    def _note_if_unopened(self, holder_id: str, lock: Callable[[], bool]) -> None:
        """Add a gap for a holder that could not be opened, unless that is because it was erased meanwhile."""
        if lock():
            gaps.add_whole_trace_gap(self._trace, gaps.UNOPENED, fingerprint=holder_id, about_id=holder_id)

    def _pass_over_outside_runs(self) -> None:
        """Count the uploads and their like. Texts in records are passed over too, but each trace adds some."""
        for kind in OUTSIDE_RUNS:
            if not is_record_text(kind.prefix):
                for row in kind.rows_to_search(self._trace):
                    self._pass_over(row.id)
        self._extend_passed_over_digest("records")

    def _pass_over(self, holder_id: str) -> None:
        self._trace.passed_over += 1
        self._extend_passed_over_digest(holder_id)

    def _extend_passed_over_digest(self, name: str) -> None:
        chained = f"{self._trace.passed_over_digest} {name}"
        self._trace.passed_over_digest = hashlib.sha256(chained.encode()).hexdigest()

    def _searcher(self, project_id: str, owner_id: str) -> Searcher:
        """Return a searcher that masks the project's secrets and the owner's. Each set of secrets gets one."""
        secrets = known_secrets(project_id, owner_id)
        if secrets.forms not in self._searchers:
            self._searchers[secrets.forms] = Searcher(self._values, secrets, self._sandbox)
        return self._searchers[secrets.forms]


def _lock(runs: QuerySet[Run]) -> bool:
    return runs.select_for_update(no_key=True).exists()


def _folded_pairs(metadata: dict[str, str]) -> set[tuple[str, str]]:
    return {(fold(key), fold(value)) for key, value in metadata.items()}
