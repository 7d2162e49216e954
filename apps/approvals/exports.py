"""Requests to export an artifact, which is to let people download it."""

import hashlib
from dataclasses import dataclass

from apps.approvals import gate
from apps.approvals.change_ranking import counts_of, most_harmful
from apps.approvals.models import Approval
from apps.approvals.patch_contents import changes_in
from apps.approvals.shapes import Change, PinnedFiles
from apps.core.secret_shapes import findings_in, is_secret_name
from apps.policy.actions import Action, ActionKind
from apps.policy.verdicts import Ruling
from apps.runs.models import Artifact, ItemKind
from apps.runs.writer import RunWriter
from apps.sealing import blobs

MAX_LISTED_FILES = 500


@dataclass(frozen=True)
class ExportDetails:
    """An export, with all that a reviewer is told. The names of a patch's files are only for reviewers."""

    action: Action
    files: PinnedFiles | None


def export_action(artifact: Artifact) -> Action:
    return Action(kind=ActionKind.EXPORT, paths=[artifact.path], name="the changes" if artifact.is_patch else None)


def examine_artifact(artifact: Artifact) -> ExportDetails:
    """Gather what a reviewer is told of an artifact. This reads the whole file, so call it outside the run's lock."""
    digest = hashlib.sha256()
    for chunk in blobs.read(artifact.id):
        digest.update(chunk)
    findings = []
    if is_secret_name(artifact.path):
        findings.append("Its name is that of a file of secrets.")
    findings += findings_in(blobs.read(artifact.id))
    details: dict[str, object] = {"size": artifact.size, "sha256": digest.hexdigest(), "findings": findings}
    files = None
    if artifact.is_patch:
        changes = changes_in(blobs.read(artifact.id))
        details["changed_counts"] = counts_of(changes)
        listed = most_harmful(changes, MAX_LISTED_FILES)
        files = PinnedFiles(patched=[Change(path=path, change=kind) for path, kind in listed])
    return ExportDetails(export_action(artifact).model_copy(update=details), files)


def request_review(writer: RunWriter, artifact: Artifact, export: ExportDetails, ruling: Ruling) -> Approval:
    """Open the request that the artifact waits for before anyone can download it."""
    item = writer.add_marker(ItemKind.REQUEST)
    approval = gate.ask(writer, item, artifact.id, export.action, ruling, export.files)
    artifact.approval_id = approval.id
    writer.save(artifact)
    return approval
