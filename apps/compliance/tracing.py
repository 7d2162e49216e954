"""Carrying out a trace, a run at a time. After a restart it goes on from the last run that it finished."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial

from django.db import transaction
from django.utils import timezone

from apps.audit.log import SYSTEM
from apps.compliance import casework
from apps.compliance.models import Hit, Trace
from apps.compliance.search.matching import Matcher, fold
from apps.compliance.search.results import Found, Gap, Result
from apps.compliance.stores.files import search_inputs, search_named
from apps.compliance.stores.interface import Finding
from apps.compliance.stores.registry import STORES
from apps.compliance.stores.rows import search_row
from apps.core.errors import NotFound
from apps.core.paging import batches
from apps.environments.models import Template, Upload
from apps.runs.models import Run
from apps.runs.writer import writing
from apps.sealing import blobs
from apps.sealing.errors import OUTAGES, KeyGone
from apps.vault.selectors import known_secrets

logger = logging.getLogger(__name__)
MAX_HITS = 100  # in one store of one run
SAVE_SECONDS = 0.5


def carry_out(trace_id: str) -> None:
    if (trace := Trace.objects.filter(id=trace_id, finished_at=None).first()) is None:
        return
    try:
        search = None if trace.forgotten_at else _Search(trace)
    except KeyGone:
        search = None
    if search:
        search.runs()
        search.shared_files()
    with transaction.atomic():
        trace.finished_at, trace.was_cut_short = timezone.now(), search is None
        trace.save(update_fields=["finished_at", "was_cut_short", "searched_bytes", "searched_runs"])
        casework.record("trace.finished", trace, actor=SYSTEM, runs=trace.searched_runs)


class _Search:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._values, self._metadata = trace, trace.values, trace.metadata
        self._matchers: dict[str, tuple[object, Matcher]] = {}
        self._saved_at = time.monotonic()

    def runs(self) -> None:
        trace = self._trace
        runs = Run.objects.filter(project_id__in=trace.project_ids, id__gt=trace.last_run_id)
        for run_id in (run.id for batch in batches(runs.only("id")) for run in batch):
            with contextlib.suppress(NotFound, KeyGone, Run.DoesNotExist):  # it was erased meanwhile
                if hits := self._in_run(Run.objects.get(id=run_id)):
                    with writing(run_id):
                        Hit.objects.filter(trace=trace, run_id=run_id).delete()  # from before a restart
                        Hit.objects.bulk_create(hits)
            trace.last_run_id, trace.searched_runs = run_id, trace.searched_runs + 1
            self._save_progress()

    def shared_files(self) -> None:
        """Uploads and templates, which belong to no run and have no metadata."""
        for kind in () if self._metadata else (Upload, Template):
            for batch in batches(kind._default_manager.filter(project_id__in=self._trace.project_ids), 20):
                for row in batch:
                    with contextlib.suppress(KeyGone):
                        self._in_shared(row)  # type: ignore[arg-type]

    def _in_shared(self, row: Upload | Template) -> None:
        def findings() -> Iterator[Finding]:
            if isinstance(row, Upload):
                results = [search_named(matcher, row.name, blobs.read(row.id))]
            else:
                results = [search_row(matcher, "Its name or settings", row), search_inputs(matcher, row.environment)]
            return (("", result) for each in results for result in each)

        matcher, holder = self._matcher(row.project_id), {f"{type(row).__name__.lower()}_id": row.id}
        if hits := self._collect("uploads", findings, holder):
            with transaction.atomic():
                if type(row)._default_manager.filter(id=row.id).select_for_update().exists():
                    Hit.objects.filter(trace=self._trace, **holder).delete()
                    Hit.objects.bulk_create(hits)

    def _in_run(self, run: Run) -> list[Hit]:
        has, holder = {(fold(key), fold(value)) for key, value in run.metadata.items()}, {"run_id": run.id}
        if any((fold(key), fold(value)) not in has for key, value in self._metadata.items()):
            return []
        if not self._values:
            match = ", ".join(f"{key} = {value}" for key, value in self._metadata.items())
            return self._collect("transcript", lambda: iter([("", Found(where="Its metadata", match=match))]), holder)
        matcher = self._matcher(run.project_id)
        return [
            hit for store in STORES for hit in self._collect(store.name, partial(store.search, run, matcher), holder)
        ]

    def _collect(self, store: str, findings: Callable[[], Iterator[Finding]], holder: dict[str, str]) -> list[Hit]:
        hits: list[Hit] = []
        gaps: dict[str, Hit] = {}

        def add(result: Result, item_id: str = "") -> None:
            if isinstance(result, Found):
                hits.append(hit := Hit(trace=self._trace, store=store, item_id=item_id, **holder))
                hit.found = result
            elif isinstance(result, Gap):
                if result.why not in gaps:
                    gaps[result.why] = Hit(trace=self._trace, store=store, **holder)
                    gaps[result.why].gap = result
                gaps[result.why].gap_count += 1
            else:
                self._trace.searched_bytes += result.searched_bytes
                self._save_progress()

        try:
            for item_id, result in findings():
                if isinstance(result, Found) and len(hits) == MAX_HITS:
                    add(Gap(where=result.where, why=f"The search of a store ends after {MAX_HITS} hits in one run"))
                    break
                add(result, item_id)
        except (KeyGone, NotFound, *OUTAGES):
            raise
        except Exception:
            logger.warning("%s could not search %s of %s", self._trace.id, store, *holder.values(), exc_info=True)
            add(Gap(where="", why="A store changed during the search, or is damaged. Trace again"))
        return [*hits, *gaps.values()]

    def _matcher(self, project_id: str) -> Matcher:
        secrets = known_secrets(project_id)
        if project_id not in self._matchers or self._matchers[project_id][0] is not secrets:
            self._matchers[project_id] = secrets, Matcher(self._values, secrets)
        return self._matchers[project_id][1]

    def _save_progress(self) -> None:
        if time.monotonic() - self._saved_at > SAVE_SECONDS:
            self._saved_at = time.monotonic()
            self._trace.save(update_fields=["last_run_id", "searched_runs", "searched_bytes"])
