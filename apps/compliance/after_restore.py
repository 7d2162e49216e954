"""Repeating erasures in a restored database. Their keys were not restored, so nothing here may unseal a run."""

from collections import defaultdict

from apps.audit import log as audit
from apps.audit.log import SYSTEM
from apps.backups import erasure_list
from apps.compliance.documents import Retention
from apps.compliance.erasure.request import hide_run, new_erasure, save_erasure
from apps.compliance.erasure.selection import Selection
from apps.compliance.holders import registry as holders
from apps.compliance.holders.interface import Holder
from apps.compliance.models import Erasure, Hold, Trace
from apps.compliance.trace.request import mark_forgotten
from apps.environments.models import Template, Upload
from apps.project_settings.models import ProjectDocument
from apps.runs.models import Run, SavedAgent
from apps.runs.states import PlaceMove, move_place
from apps.sealing import keys

REASON = "Repeated after a restore: it was erased after the backup was taken. The first receipt lists outside copies."


def repeat_erasures() -> None:
    """Erase whatever has no key: either it is on the list of erasures, or an erasure took its key out of the backup."""
    key_ids = {key_id for key_id, _ in keys.all_stored()}
    keyless_traces = [trace for trace in Trace.objects.filter(forgotten_at=None) if trace.id not in key_ids]
    mark_forgotten(keyless_traces, actor=SYSTEM)
    _end_retention()
    keyless_run_ids = set(Run.objects.values_list("id", flat=True)) - key_ids
    keyless_upload_ids = set(Upload.objects.values_list("id", flat=True)) - key_ids
    runs = Run.objects.filter(id__in=keyless_run_ids).order_by("id")
    uploads = Upload.objects.filter(id__in=keyless_upload_ids)
    project_ids = {*runs.values_list("project_id", flat=True), *uploads.values_list("project_id", flat=True)}
    for project_id in sorted(project_ids):
        selection = Selection(list(runs.filter(project_id=project_id)), list(uploads.filter(project_id=project_id)))
        _erase_again(selection)
    keyless_ids = {*Template.objects.values_list("id", flat=True), *SavedAgent.objects.values_list("id", flat=True)}
    others_by_projects = defaultdict(list)
    for other in [*holders.describe(sorted(keyless_ids - key_ids)).values(), *_texts_to_blank_again()]:
        others_by_projects[other.project_ids].append(other)
    for others in others_by_projects.values():
        _erase_again(Selection([], [], others))


def _texts_to_blank_again() -> list[Holder]:
    """Return the texts that were blanked after the backup was taken.

    If the backup already has that erasure, or its repetition, then the record's present text is a newer one.
    """
    texts = {}
    for entry in erasure_list.own_entries():
        if not entry.blanked_ids:
            continue
        later_erasures = Erasure.objects.filter(other_ids__overlap=entry.blanked_ids, created_at__gte=entry.time)
        done = {holder_id for ids in later_erasures.values_list("other_ids", flat=True) for holder_id in ids}
        for text in holders.describe(sorted(set(entry.blanked_ids) - done)).values():
            if text.is_erasable and text.created_at <= entry.time:  # a later row can have an earlier one's number
                texts[text.id] = text
    return list(texts.values())


def _erase_again(selection: Selection) -> None:
    erasure = new_erasure(selection, SYSTEM)
    erasure.reason = REASON
    for run in selection.runs:
        audit.record(audit.ERASED, actor=SYSTEM, project_id=run.project_id, run_id=run.id, subject_id=erasure.id)
        Hold.objects.filter(run=run).delete()  # it must have been released before the erasure
        run.approval_set.filter(status="pending").update(status="cancelled")
        if run.host_id:  # the first erasure dealt with its workspace
            move_place(run, PlaceMove.FORGET_WORKER)
        erasure.key_ids += hide_run(run, SYSTEM)
    erasure.key_ids += [trace.id for trace in selection.traces_with_hits()]  # so that their requests list it
    save_erasure(erasure, SYSTEM)


def _end_retention() -> None:
    """Switch retention off, because it would erase runs that were used or held after the backup was taken."""
    for project_id, retention in Retention.of_all().items():
        if retention.days:
            ProjectDocument.objects.filter(project_id=project_id, name=Retention.name).delete()
            audit.record("retention.ended_by_restore", actor=SYSTEM, project_id=project_id, days=retention.days)
