"""Working out, from a finished trace's hits, where the data came in, what holds it and where it went."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from django.db.models import Q, QuerySet

from apps.audit.models import Entry
from apps.compliance.flow import left_out
from apps.compliance.flow.earliest import earliest
from apps.compliance.flow.records import MAX_ROWS, RunRecords, Sighting, first_of_each, load_rows
from apps.compliance.flow.shapes import Certainty, Flow, Holding, Passage, Place, PlaceKind
from apps.compliance.flow.sources import Origins, sources_of
from apps.compliance.flow.to_downloads import to_downloads, upload_download
from apps.compliance.flow.to_models import to_models
from apps.compliance.flow.to_network import to_network
from apps.compliance.holders import registry as holders
from apps.compliance.holders.interface import Holder
from apps.compliance.models import Hit, Trace
from apps.compliance.search.results import Found, MatchKind
from apps.compliance.stores.exports import runs_in_log_export
from apps.compliance.stores.files import input_files
from apps.compliance.trace.recording import MAX_HITS
from apps.compliance.trace.request import findings_of
from apps.core.errors import BadRequest, Conflict, NotFound
from apps.core.ids import first_id_at
from apps.lifecycle.ask_host.messages import AREA_PATHS
from apps.runs.models import Run
from apps.sealing.errors import KeyGone

MAX_HOLDERS = 2000
RUNS_AT_ONCE = 25
STARTING_POINTS = ("upload", "template", "saved agent")  # the nouns of the holders that runs start from


def flow_of(trace: Trace, *, value: int | None = None, holder_id: str = "") -> Flow:
    """`value` is the index of the only value to follow, and `holder_id` the only run or other holder to show."""
    if trace.finished_at is None:
        raise Conflict("This trace is still running. Ask again when it is complete.")
    if value is not None and trace.forgotten_at:
        raise BadRequest("This trace has forgotten its values, so it can't be narrowed to one.", param="value")
    if value is not None and not 0 <= value < len(trace.values):
        raise BadRequest(f"This trace has no value number {value}. They are counted from 0.", param="value")
    return _Builder(trace, value, holder_id).build()


class _Builder:
    def __init__(self, trace: Trace, value: int | None, holder_id: str) -> None:
        self._trace = trace
        self._value = value
        self._holder_id = holder_id
        self._findings = findings_of([trace])
        self._hits = self._findings.filter(gap_count=0).exclude(match=MatchKind.INSIDE_WORD)
        self._flow = Flow()
        self._passages: dict[tuple[object, ...], Passage] = {}
        self._omissions = left_out.Omissions()
        self._uploads_of_runs: dict[str, list[str]] = defaultdict(list)  # the runs that have a hit in each

    def build(self) -> Flow:
        shown = self._holders()
        runs = [holder for holder in shown if holder.is_run]
        log_exports = self._log_exports(runs)
        remaining = iter(runs)
        while batch := list(islice(remaining, RUNS_AT_ONCE)):
            self._add_runs(batch, log_exports)
        self._add_others([holder for holder in shown if not holder.is_run])
        self._add_upload_downloads()
        self._flow.timeline = sorted(self._passages.values(), key=lambda each: (each.first_at, each.direction))
        self._flow.erasure_ids = left_out.erasure_ids(self._trace)
        self._flow.unsearched_count = left_out.unsearched_count(self._findings)
        self._flow.left_out = left_out.sentences(self._trace, self._flow, self._findings, self._omissions)
        return self._flow

    def _holders(self) -> list[Holder]:
        ids = self._hits.order_by("holder_id").values_list("holder_id", flat=True).distinct()
        if self._holder_id:
            if not holders.kind_of(self._holder_id) or not ids.filter(holder_id=self._holder_id).exists():
                raise NotFound(f"This trace has no hits in '{self._holder_id}'.")
            return list(holders.describe([self._holder_id]).values())
        self._omissions.holders_beyond_limit = max(ids.count() - MAX_HOLDERS, 0)
        return list(holders.describe(ids[:MAX_HOLDERS]).values())

    def _sightings(self, holder_ids: Iterable[str]) -> dict[str, list[Sighting]]:
        """Return the hits of the chosen value in those holders that have any."""
        by_holder = {}
        for holder_id, hits in first_of_each(self._hits.filter(holder_id__in=list(holder_ids)), "holder_id"):
            sightings = [Sighting(hit.store, _found_in(hit)) for hit in hits]
            stores = [hit.store for hit in hits]
            if any(stores.count(store) >= MAX_HITS for store in set(stores)):
                self._omissions.with_too_many_hits.add(holder_id)
            if chosen := [each for each in sightings if self._value is None or each.value in (self._value, None)]:
                by_holder[holder_id] = chosen
        return by_holder

    def _add_runs(self, batch: list[Holder], log_exports: dict[str, list[Entry]]) -> None:
        trace = self._trace
        assert trace.finished_at is not None
        sightings = self._sightings(holder.id for holder in batch)
        # An input that can't be read is listed once, under the uploads, though the snapshots have it too.
        gaps = self._findings.filter(holder_id__in=sightings, store__in=("uploads", "snapshots")).exclude(gap_count=0)
        with_gaps = set(gaps.order_by().values_list("holder_id", flat=True).distinct())
        all_records = [
            RunRecords(run, sightings[run.id], trace.created_at, trace.finished_at, run.id in with_gaps)
            for run in _readable(Run.objects.filter(id__in=sightings).select_related("owner").order_by("id"))
        ]
        load_rows(all_records)
        origins = self._origins([records.run for records in all_records])
        by_id = {holder.id: holder for holder in batch}
        for records in all_records:
            with contextlib.suppress(KeyGone):  # it was erased meanwhile
                self._add_run(by_id[records.run.id], records, origins, log_exports[records.run.id])

    def _add_run(self, holder: Holder, records: RunRecords, origins: Origins, log_exports: list[Entry]) -> None:
        run = records.run
        since = earliest(records)
        may_lack_first_hit = self._value is not None and run.id in self._omissions.with_too_many_hits
        if may_lack_first_hit:
            since = run.created_at
        # Several hits can tell of one arrival.
        arrivals = {(*_key_of(each), each.first_at): each for each in sources_of(records, origins, since)}
        passages = [*arrivals.values(), *to_downloads(records, since, log_exports)]
        if since:
            passages += [*to_models(records, since), *to_network(records, since)]
        self._add(holder, records.sightings, passages).since = since
        self._omissions.note(records)
        for file in input_files(run.environment):
            if file.file_id and records.holds(file.id):
                self._uploads_of_runs[file.file_id].append(run.id)

    def _add_others(self, others: list[Holder]) -> None:
        remaining = iter(others)
        while batch := list(islice(remaining, RUNS_AT_ONCE)):
            sightings = self._sightings(holder.id for holder in batch)
            for holder in batch:
                if holder.id in sightings:
                    self._add(holder, sightings[holder.id], list(_made_by_owner(holder)))

    def _add(self, holder: Holder, sightings: list[Sighting], passages: list[Passage]) -> Holding:
        stores = list(dict.fromkeys(holders.store_label(each.store) for each in sightings))
        files = _files_with(sightings)
        holding = Holding(holder.id, holder.noun, holder.title, holder.owner, holder.url, None, stores, files)
        self._flow.holders.append(holding)
        for passage in passages:
            self._count(passage)
        return holding

    def _count(self, passage: Passage) -> None:
        first = self._passages.setdefault(_key_of(passage), passage)
        if first is not passage:
            first.first_at = min(first.first_at, passage.first_at)
            first.last_at = max(first.last_at, passage.last_at)
            first.count += 1

    def _origins(self, runs: list[Run]) -> Origins:
        shared_ids = {each for run in runs for each in (run.saved_agent_id, run.environment.template_id) if each}
        upload_ids = {file.file_id for run in runs for file in input_files(run.environment) if file.file_id}
        parent_ids = {run.forked_from for run in runs if run.forked_from}
        described = holders.describe([*shared_ids, *upload_ids, *parent_ids])
        titles = {holder.id: holder.title for holder in described.values()}
        return Origins(titles, self._sightings(shared_ids))

    def _log_exports(self, runs: list[Holder]) -> dict[str, list[Entry]]:
        """Return the exports of the audit log that each run is in."""
        by_run: dict[str, list[Entry]] = defaultdict(list)
        if not runs:
            return by_run
        first_id = first_id_at(Entry.id_prefix, min(run.created_at for run in runs))
        exports = Entry.objects.filter(action="audit.exported", project_id__in=self._trace.project_ids, id__gt=first_id)
        for export in self._first_rows(exports):
            candidates = {run.id for run in runs if export.project_id in run.project_ids}
            for run_id in runs_in_log_export(export, candidates):
                by_run[run_id].append(export)
        return by_run

    def _add_upload_downloads(self) -> None:
        """A download belongs to the upload, or if that isn't shown, to the runs that have a copy of it."""
        owners = {
            **self._uploads_of_runs,
            **{each.id: [each.id] for each in self._flow.holders if each.noun == "upload"},
        }
        is_download = Q(action="file.downloaded", project_id__in=self._trace.project_ids, subject_id__in=owners)
        for entry in self._first_rows(Entry.objects.filter(is_download)):
            for holder_id in owners[entry.subject_id]:
                self._count(upload_download(entry, holder_id))

    def _first_rows(self, entries: QuerySet[Entry]) -> Iterator[Entry]:
        for number, entry in enumerate(entries.order_by("id")[: MAX_ROWS + 1].iterator(100)):
            if number == MAX_ROWS:
                self._omissions.has_too_many_downloads = True
                return
            yield entry


def _found_in(hit: Hit) -> Found:
    """Return an empty `Found` if the hit's key is gone. The hit still counts."""
    try:
        return hit.found or Found(where="")
    except KeyGone:
        return Found(where="")


def _files_with(sightings: list[Sighting]) -> list[str]:
    """Sandgate's own copy of the workspace, with which it compares changes, is named only if no other file is."""
    paths = sorted({each.found.path for each in sightings if each.found.path and each.store != "pull_requests"})
    baseline, _, _ = AREA_PATHS["baseline"].partition("{}")
    return [path for path in paths if not path.startswith(baseline)] or paths


def _readable(runs: Iterable[Run]) -> Iterator[Run]:
    """Leave out the runs whose keys have just been destroyed."""
    for run in runs:
        with contextlib.suppress(KeyGone):
            if run.agent and run.environment:
                yield run


def _made_by_owner(holder: Holder) -> Iterator[Passage]:
    if holder.noun in STARTING_POINTS:
        person = Place(PlaceKind.PERSON, holder.owner)
        what = "They uploaded it." if holder.noun == "upload" else f"They made this {holder.noun}."
        yield Passage("in", holder.id, person, Certainty.SEEN, what, holder.created_at, holder.created_at)


def _key_of(passage: Passage) -> tuple[object, ...]:
    return passage.direction, passage.holder_id, passage.place, passage.certainty, passage.what
