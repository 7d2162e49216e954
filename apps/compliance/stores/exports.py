"""The store for what people took away. Sandgate knows of these copies from the audit log."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from apps.audit.log import SYSTEM
from apps.audit.models import Entry
from apps.compliance.stores.files import upload_ids_of
from apps.compliance.stores.interface import NOT_KNOWN, Copy, Place, Store
from apps.core.ids import first_id_at
from apps.core.text import shorten
from apps.environments.models import Upload
from apps.policy.actions import ActionKind
from apps.runs.models import Artifact, Run

# By audit action, or by the name of the export that the gate allowed
EXPORT_LABELS = {
    "artifact.downloaded": "Artifacts downloaded",
    "artifact.downloaded_for_review": "Artifacts downloaded",
    "output.downloaded": "Command output downloaded",
    "evidence.downloaded": "Evidence bundle downloaded",
    "file.downloaded": "Uploads downloaded",
    "audit.exported": "Audit log exported",
    "the workspace's file": "Workspace files opened or downloaded",
    "a saved file": "Saved files downloaded",
    "the workspace's archive": "Whole workspace downloaded",
    "preview.opened": "Preview opened in a browser",
    "the workspace's patch": "Patch downloaded",
}


class Exports(Store):
    name = "exports"
    label = "Downloads and exports"
    categories = "Artifacts, files, patches, output and audit entries"
    readers = "Whoever they were passed on to"
    place = Place.ELSEWHERE
    is_erased = False

    def copies(self, run: Run) -> Iterator[Copy]:
        return (copy for _, copy in self.copies_with_advice([run]))

    def copies_with_advice(self, runs: Sequence[Run]) -> Iterator[tuple[Run, Copy]]:
        entries: dict[str, list[Entry]] = defaultdict(list)
        for run_id, entry in [*_exports_from(runs), *_log_exports_with(runs)]:
            entries[run_id].append(entry)
        upload_ids = {run.id: upload_ids_of(run) for run in runs}
        downloads = _downloads_by_upload(set().union(*upload_ids.values()))
        names = _names_of_subjects([*entries.values(), *downloads.values()])
        for run in runs:
            of_uploads = [entry for upload_id in upload_ids[run.id] for entry in downloads[upload_id]]
            yield from ((run, copy) for copy in _as_copies([*entries[run.id], *of_uploads], names))

    def copies_of_uploads(self, uploads: Sequence[Upload]) -> Iterator[Copy]:
        downloads = list(_downloads_by_upload({upload.id for upload in uploads}).values())
        names = _names_of_subjects(downloads)
        for of_one_upload in downloads:
            yield from _as_copies(of_one_upload, names)


def export_name(entry: Entry) -> str:
    """Return the key in `EXPORT_LABELS` of the export that the entry records, or "" if it records none."""
    name = entry.action
    if entry.action == "action.allowed":
        request = (entry.details or {}).get("request")
        if isinstance(request, dict) and request.get("kind") == ActionKind.EXPORT:
            name = request.get("name", "")
    return name if name in EXPORT_LABELS else ""


def runs_in_log_export(export: Entry, candidate_ids: set[str]) -> set[str]:
    run_ids = (export.details or {}).get("run_ids")
    if isinstance(run_ids, list):
        return candidate_ids.intersection(run_ids)
    # Release 0.1.0 recorded only the filter by run.
    return candidate_ids & {export.subject_id} if export.subject_id else candidate_ids


def _downloads_by_upload(upload_ids: set[str]) -> dict[str, list[Entry]]:
    downloads = defaultdict(list)
    for entry in Entry.objects.filter(action="file.downloaded", subject_id__in=upload_ids):
        downloads[entry.subject_id].append(entry)
    return downloads


def _exports_from(runs: Sequence[Run]) -> Iterator[tuple[str, Entry]]:
    entries = Entry.objects.filter(run_id__in=[run.id for run in runs], action__in=(*EXPORT_LABELS, "action.allowed"))
    return ((entry.run_id, entry) for entry in entries.exclude(actor_id=SYSTEM.id) if export_name(entry))


def _log_exports_with(runs: Sequence[Run]) -> Iterator[tuple[str, Entry]]:
    for project_id in {run.project_id for run in runs}:
        first_ids = {
            run.id: first_id_at(Entry.id_prefix, run.created_at) for run in runs if run.project_id == project_id
        }
        exports = Entry.objects.filter(project_id=project_id, action="audit.exported", id__gt=min(first_ids.values()))
        for export in exports.iterator():
            existing = {run_id for run_id, first_id in first_ids.items() if first_id < export.id}
            yield from ((run_id, export) for run_id in runs_in_log_export(export, existing))


def _names_of_subjects(lists: list[list[Entry]]) -> dict[str, str]:
    """Return the names of the downloaded uploads and artifacts that still exist, by id."""
    ids = {entry.subject_id for entries in lists for entry in entries}
    uploads = Upload.objects.filter(id__in=[each for each in ids if each.startswith("file_")])
    artifacts = Artifact.objects.filter(id__in=[each for each in ids if each.startswith("artifact_")], is_deleted=False)
    return {upload.id: upload.name for upload in uploads} | {artifact.id: artifact.path for artifact in artifacts}


def _file_name(entry: Entry, names: dict[str, str]) -> str:
    """Return the name of the one file that the export took, or "" if it took something else."""
    request = (entry.details or {}).get("request")
    if export_name(entry) in ("the workspace's file", "a saved file") and isinstance(request, dict):
        return str(PurePosixPath("/workspace", request["paths"][0]))
    return names.get(entry.subject_id, "")


def _as_copies(entries: list[Entry], names: dict[str, str]) -> Iterator[Copy]:
    alike: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        alike[EXPORT_LABELS[export_name(entry)], entry.actor_name].append(entry)
    for (what, who), exports in sorted(alike.items()):
        how_often = "on" if len(exports) == 1 else f"{len(exports):,} times, last on"
        last_at = max(entry.time for entry in exports)
        files = {_file_name(entry, names) for entry in exports} - {""}
        yield Copy(
            f"{what} by {who} {how_often} {last_at:%Y-%m-%d %H:%M} UTC",
            "Ask them to delete it, and whatever they made from it.",
            detail=shorten(", ".join(sorted(files)), 1000),
            region=NOT_KNOWN,
            retention=NOT_KNOWN,
            owner=who,
        )
