"""When the data went from a run or an upload to a person's own computer."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache, cached_property
from pathlib import PurePosixPath

from apps.audit.models import Entry
from apps.compliance.flow.earliest import noticed_at
from apps.compliance.flow.records import FILE_STORES, RunRecords, Sighting, end_of
from apps.compliance.flow.shapes import Certainty, Passage, Place, PlaceKind
from apps.compliance.search.results import RowPart
from apps.compliance.stores.exports import export_name
from apps.core.ids import time_of
from apps.runs.models import Snapshot
from apps.runs.snapshots import Content, read_index

WORKSPACE = PurePosixPath("/workspace")


def upload_download(entry: Entry, holder_id: str) -> Passage:
    what = "It was in the upload that they downloaded."
    return Passage("out", holder_id, _taker(entry), Certainty.SEEN, what, first_at=entry.time, last_at=entry.time)


def to_downloads(records: RunRecords, since: datetime | None, log_exports: list[Entry]) -> Iterator[Passage]:
    downloads = _Downloads(records, since)
    for entry in [*records.entries.values(), *log_exports]:
        name = export_name(entry)
        if not name:
            continue
        thing, is_seen, is_possible = downloads.judge(name, entry)
        if is_seen:
            yield records.went_out(_taker(entry), f"It was in {thing}, which they took.", entry.time, is_seen=True)
        elif is_possible:
            what = f"They took {thing} after the data was in the run."
            yield records.went_out(_taker(entry), what, entry.time, is_seen=False)


def _taker(entry: Entry) -> Place:
    return Place(PlaceKind.DOWNLOAD, entry.actor_name)


class _Downloads:
    def __init__(self, records: RunRecords, since: datetime | None) -> None:
        self._records = records
        self._since = since
        self._is_unchanged_between = cache(records.is_unchanged_between)
        self._contents: dict[str, dict[str, Content | None]] = {}  # of the files with hits, by snapshot and path

    def judge(self, name: str, entry: Entry) -> tuple[str, bool, bool]:
        """Return what was taken, whether the data is known to have been in it, and whether it can have been."""
        records = self._records
        if artifact := records.artifacts.get(entry.subject_id):
            thing = "an artifact that has been deleted" if artifact.is_deleted else f"the artifact {artifact.path}"
            return thing, records.holds(artifact.id), self._had_it_at(artifact.created_at)
        if call := records.calls.get(entry.subject_id):
            is_seen = records.holds(call.id, RowPart.OUTPUT) and end_of(call) <= entry.time
            return "a command's output", is_seen, self._had_it_at(min(end_of(call), entry.time))
        if preview := records.previews.get(entry.subject_id):  # only the first visit is on record
            return "pages from a preview", False, self._had_it_at(preview.expires_at or entry.time)
        if name == "a saved file":
            return self._judge_saved_file(entry)
        is_possible = self._had_it_at(entry.time)
        if name == "evidence.downloaded":
            return "the evidence bundle", self._was_in_audit_log(entry.time), is_possible
        if name == "audit.exported":  # the export's entry names its runs, but not which of their entries it has
            return "an export of the audit log", False, is_possible or self._was_in_audit_log(entry.time)
        if name == "the workspace's archive":
            return "the whole workspace", self._was_in_files(WORKSPACE, entry.time), is_possible
        if name == "the workspace's file":
            path = _path_in(entry)
            if (entry.details or {}).get("shown") == "part":  # a hit doesn't say how far into its file it is
                return f"a look at part of the file {path}", False, is_possible
            return f"the file {path}", self._was_in_files(path, entry.time), is_possible
        return "a patch of the run's changes" if name == "the workspace's patch" else "a file", False, is_possible

    def _judge_saved_file(self, entry: Entry) -> tuple[str, bool, bool]:
        """The entry's subject is the input or the snapshot that the file came from."""
        records = self._records
        path = _path_in(entry)
        is_seen = any(each.row_id == entry.subject_id and each.found.path == str(path) for each in records.sightings)
        saved_at = time_of(entry.subject_id) if entry.subject_id in records.snapshots else records.run.created_at
        return f"a saved version of the file {path}", is_seen, self._had_it_at(saved_at)

    def _had_it_at(self, moment: datetime) -> bool:
        return self._since is not None and self._since <= moment

    def _was_in_audit_log(self, moment: datetime) -> bool:
        sightings = [each for each in self._records.sightings if each.store == "audit" and each.row_id]
        return any(time_of(each.row_id) <= moment for each in sightings)

    def _was_in_files(self, path: PurePosixPath, moment: datetime) -> bool:
        below = [each for each in self._in_files if PurePosixPath(each.found.path).is_relative_to(path)]
        return any(self._was_as_found(each, moment) for each in below)

    def _was_as_found(self, sighting: Sighting, moment: datetime) -> bool:
        """Return whether the file is known to have been, at that moment, as the trace found it."""
        records = self._records
        if sighting.store == "workspace":
            moments = (records.traced_from, records.traced_until)
            return all(self._is_unchanged_between(each, moment) for each in moments)
        found_in = records.snapshots.get(sighting.row_id)
        if found_in is None:
            return False
        if self._is_unchanged_between(noticed_at(records, sighting), moment):
            return True
        earlier = [each for each in records.snapshots.values() if time_of(each.id) <= moment]
        if not earlier or not earlier[-1].has_files:
            return False
        if not self._is_unchanged_between(time_of(earlier[-1].id), moment):
            return False
        content = self._content_in(found_in, sighting.found.path)
        return content is not None and content == self._content_in(earlier[-1], sighting.found.path)

    def _content_in(self, snapshot: Snapshot, path: str) -> str | None:
        if snapshot.id not in self._contents:
            paths = {each.found.path for each in self._in_files}
            index = read_index(snapshot)
            self._contents[snapshot.id] = {f"/{key}": each.content for key, each in index.items() if f"/{key}" in paths}
        content = self._contents[snapshot.id].get(path)
        return content.digest if content else None

    @cached_property
    def _in_files(self) -> list[Sighting]:
        return [each for each in self._records.sightings if each.store in FILE_STORES and each.found.path]


def _path_in(entry: Entry) -> PurePosixPath:
    request = (entry.details or {})["request"]
    assert isinstance(request, dict)
    return WORKSPACE / request["paths"][0]
