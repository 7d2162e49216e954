"""Downloading, previewing and deleting artifacts. An artifact downloads if it needs no review, or has passed one."""

from collections.abc import Iterable

from django.db.models import Q
from django.http import StreamingHttpResponse

from apps.accounts.access import Access
from apps.approvals import exports, gate
from apps.approvals.decisions import cancel_pending
from apps.approvals.eligibility import why_cannot_decide
from apps.approvals.models import Approval, ApprovalStatus
from apps.core.downloads import download
from apps.core.errors import Forbidden, NotFound
from apps.exports.file_previews import PREVIEW_BYTES, Preview, preview_of
from apps.runs.models import Artifact, EventKind, Run
from apps.runs.selectors import boundary_of, get_artifact, require_may_delete, require_not_held
from apps.runs.writer import writing
from apps.sealing import blobs

DECIDED_STATUSES = (ApprovalStatus.APPROVED, ApprovalStatus.DENIED)


def review_states(run: Run, artifacts: Iterable[Artifact]) -> dict[str, str | None]:
    """Return each artifact's state by its id: `pending`, `approved` or `denied`, or None if it needs no review.

    A denial still counts after artifact review is turned off.
    """
    approval_ids = {artifact.id: artifact.approval_id for artifact in artifacts}
    if not approval_ids:
        return {}
    decided = Approval.objects.filter(id__in=approval_ids.values(), status__in=DECIDED_STATUSES)
    statuses = dict(decided.values_list("id", "status"))
    if_undecided = ApprovalStatus.PENDING if boundary_of(run).policy.artifact_review else None
    return {artifact_id: statuses.get(approval_id, if_undecided) for artifact_id, approval_id in approval_ids.items()}


def artifact_response(*, access: Access, run: Run, artifact: Artifact) -> StreamingHttpResponse:
    state = review_states(run, [artifact])[artifact.id]
    if state == ApprovalStatus.DENIED:
        approval = Approval.objects.get(id=artifact.approval_id)
        raise Forbidden(f"This file can't be downloaded. {gate.explain_denial(approval)}")
    if state == ApprovalStatus.PENDING:
        approval = request_review(artifact)
        raise Forbidden(f"This file can be downloaded once a reviewer has approved it: {approval.url}")
    return _download(access, artifact, "artifact.downloaded")


def request_review(artifact: Artifact) -> Approval:
    """Return the artifact's approval. Make a new one if that has lapsed, or if review was off when it was published."""
    if approval := _current_approval(artifact):
        return approval
    export = exports.examine_artifact(artifact)
    with writing(artifact.run_id) as writer:
        artifact.refresh_from_db()  # someone else may have deleted it, or asked for its review, before we had the lock
        if artifact.is_deleted:
            raise NotFound(f"There is no artifact '{artifact.id}'.")
        if approval := _current_approval(artifact):
            return approval
        writer.emit(EventKind.RUN_CHANGED)
        ruling = gate.judge(writer, export.action, subject_id=artifact.id)
        return exports.request_review(writer, artifact, export, ruling)


def preview_for_review(*, access: Access, approval: Approval) -> Preview | None:
    """Return the start of the file, but only to someone who can decide, since a preview is a way to read it."""
    artifact = _artifact_under_review(approval)
    if artifact is None or why_cannot_decide(access, approval.run, approval.kind):
        return None
    _audit(access, artifact, "artifact.previewed")
    first_chunk, _ = blobs.read_chunk(artifact.id, 0)
    return preview_of(first_chunk[: PREVIEW_BYTES + 1])


def response_for_review(*, access: Access, approval: Approval) -> StreamingHttpResponse:
    if why_not := why_cannot_decide(access, approval.run, approval.kind):
        raise Forbidden(why_not)
    artifact = _artifact_under_review(approval)
    if artifact is None:
        raise NotFound("This request has no file, or its file was deleted.")
    return _download(access, artifact, "artifact.downloaded_for_review")


def delete_artifact(*, access: Access, run: Run, artifact_id: str) -> None:
    require_may_delete(access, run)
    with writing(run.id) as writer:
        artifact = get_artifact(run, artifact_id)
        require_not_held(writer.run)
        artifact.is_deleted = True
        artifact.sealed_path = b""
        writer.save(artifact)
        blobs.delete(artifact.id)
        cancel_pending(writer, actor=access.user, only=Q(id=artifact.approval_id))
        writer.audit("artifact.deleted", actor=access.user, subject_id=artifact.id)


def _current_approval(artifact: Artifact) -> Approval | None:
    statuses = (ApprovalStatus.PENDING, *DECIDED_STATUSES)
    return Approval.objects.filter(id=artifact.approval_id, status__in=statuses).first()


def _artifact_under_review(approval: Approval) -> Artifact | None:
    return Artifact.objects.filter(run_id=approval.run_id, approval_id=approval.id, is_deleted=False).first()


def _download(access: Access, artifact: Artifact, action: str) -> StreamingHttpResponse:
    _audit(access, artifact, action)
    return download(artifact.path, blobs.read(artifact.id), artifact.size)


def _audit(access: Access, artifact: Artifact, action: str) -> None:
    with writing(artifact.run_id) as writer:
        writer.audit(action, actor=access.user, subject_id=artifact.id)
