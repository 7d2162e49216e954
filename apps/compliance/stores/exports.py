"""The store for what people took away. Sandgate knows of these copies from the audit log."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from apps.audit.log import SYSTEM
from apps.audit.models import Entry
from apps.compliance.stores.files import input_files
from apps.compliance.stores.interface import NOT_KNOWN, Copy, Place, Store
from apps.core.ids import first_id_at
from apps.environments.models import Upload
from apps.policy.actions import ActionKind
from apps.runs.models import Run

# By audit action, or by the name of the export that the gate allowed
EXPORT_LABELS = {
    "artifact.downloaded": "Artifacts downloaded",
    "artifact.downloaded_for_review": "Artifacts downloaded",
    "output.downloaded": "Command output downloaded",
    "evidence.downloaded": "Evidence bundle downloaded",
    "file.downloaded": "Uploads downloaded",
    "audit.exported": "Audit log exported",
    "the workspace's file": "Workspace files opened or downloaded",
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
        upload_ids = [file.file_id for file in input_files(run.environment) if file.file_id]
        return _as_copies([*_exports_from(run), *_log_exports_with(run), *downloads_of(run.project_id, upload_ids)])

    def copies_of_upload(self, upload: Upload) -> Iterator[Copy]:
        return _as_copies(downloads_of(upload.project_id, [upload.id]))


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


def downloads_of(project_id: str, upload_ids: list[str]) -> list[Entry]:
    return list(Entry.objects.filter(project_id=project_id, action="file.downloaded", subject_id__in=upload_ids))


def _exports_from(run: Run) -> list[Entry]:
    entries = Entry.objects.filter(run_id=run.id, action__in=(*EXPORT_LABELS, "action.allowed"))
    return [entry for entry in entries.exclude(actor_id=SYSTEM.id) if export_name(entry)]


def _log_exports_with(run: Run) -> list[Entry]:
    first_id = first_id_at(Entry.id_prefix, run.created_at)
    exports = Entry.objects.filter(project_id=run.project_id, action="audit.exported", id__gt=first_id)
    return [export for export in exports.iterator() if runs_in_log_export(export, {run.id})]


def _as_copies(entries: list[Entry]) -> Iterator[Copy]:
    times: dict[tuple[str, str], list[datetime]] = defaultdict(list)
    for entry in entries:
        times[EXPORT_LABELS[export_name(entry)], entry.actor_name].append(entry.time)
    for (what, who), moments in sorted(times.items()):
        how_often = "on" if len(moments) == 1 else f"{len(moments):,} times, last on"
        yield Copy(
            f"{what} by {who} {how_often} {max(moments):%Y-%m-%d %H:%M} UTC",
            "Ask them to delete it, and whatever they made from it.",
            region=NOT_KNOWN,
            retention=NOT_KNOWN,
            owner=who,
        )
