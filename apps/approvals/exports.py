"""Requests to let an artifact out."""

import hashlib

from apps.approvals import gate
from apps.approvals.models import Approval
from apps.core.secret_shapes import findings_in, is_secret_name
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import Ruling
from apps.runs.models import Artifact, ItemKind
from apps.runs.writer import RunWriter
from apps.sealing import blobs


def export_of(artifact: Artifact) -> Action:
    return Action(kind=ActionKind.EXPORT, paths=[artifact.path], name="the changes" if artifact.is_patch else None)


def examined(artifact: Artifact) -> Action:
    """The export, with all that a reviewer is told. This reads the whole file, so call it outside the run's lock."""
    digest = hashlib.sha256()
    for chunk in blobs.read(artifact.id):
        digest.update(chunk)
    findings = ["Its name is that of a file of secrets."] * is_secret_name(artifact.path)
    facts = {
        "size": artifact.size,
        "sha256": digest.hexdigest(),
        "findings": findings + findings_in(blobs.read(artifact.id)),
    }
    return export_of(artifact).model_copy(update=facts)


def hold(writer: RunWriter, artifact: Artifact, action: Action, ruling: Ruling) -> Approval:
    approval = gate.ask(writer, writer.add_marker(ItemKind.REQUEST), artifact.id, action, ruling)
    artifact.approval_id = approval.id
    writer.save(artifact)
    return approval
