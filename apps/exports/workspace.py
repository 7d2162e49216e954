"""Reading a live workspace's folders, files and changes. With artifact review on, only the run's reviewers may."""

import itertools
from collections.abc import Iterator
from typing import Literal

from django.db.models import QuerySet
from django.http import StreamingHttpResponse

from apps.accounts.access import Access
from apps.approvals import gate
from apps.approvals.eligibility import EligibilityCache, why_cannot_decide
from apps.approvals.models import Approval
from apps.core.downloads import download
from apps.core.errors import BadRequest, Conflict, Forbidden, TooLarge
from apps.core.paths import relative_path
from apps.exports.artifacts import request_review
from apps.exports.file_previews import PREVIEW_BYTES, Preview, preview_of
from apps.lifecycle.ask_host.files import after_setup, ask_about_files
from apps.lifecycle.ask_host.messages import Changes, Listing, Question
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import decide
from apps.policy.verdicts import Ruling, Verdict
from apps.runs.models import Artifact, Run
from apps.runs.selectors import boundary_of, is_owner
from apps.runs.writer import writing
from apps.sealing import blobs, keys

MAX_REVIEWED_PATCH_BYTES = 64 * 2**20
FOR_REVIEWERS = "Artifact review is on, so the workspace is open only to those who can review this run."
# By the export's name. An erasure takes that name with the verdict's details, so a download has an entry of its own.
DOWNLOAD_ACTIONS = {
    "the workspace's file": "workspace.file_downloaded",
    "the workspace's archive": "workspace.downloaded",
    "the workspace's patch": "workspace.patch_downloaded",
    "a saved file": "workspace.saved_file_downloaded",
}
Shown = Literal["", "whole", "part"]  # how much of a file was put on a page


def may_browse(access: Access, run: Run, facts: EligibilityCache | None = None) -> bool:
    facts = facts or EligibilityCache()
    if not facts.policy(run.project_id).artifact_review:
        return True
    return not why_cannot_decide(access, run, ActionKind.EXPORT, facts)


def list_folder(*, access: Access, run: Run, path: str) -> Listing:
    answer = _export(access, run, Question(about="folder", path=path))
    return Listing.model_validate_json(b"".join(answer))


def list_files(*, access: Access, run: Run, path: str, after: str | None, limit: int, is_descending: bool) -> Listing:
    question = Question(about="files", path=path, after=after, limit=limit, is_descending=is_descending)
    answer = _export(access, after_setup(run), question)
    return Listing.model_validate_json(b"".join(answer))


def preview_file(*, access: Access, run: Run, path: str) -> Preview:
    question = Question(about="file", path=path)
    start = b""
    for chunk in _ask(access, run, question):
        start += chunk
        if len(start) > PREVIEW_BYTES:
            break
    preview = preview_of(start[: PREVIEW_BYTES + 1])
    is_whole = not preview.is_cut and (preview.text is not None or preview.image_url is not None)
    require_export_allowed(access, run, _name_of(question), question.path, shown="whole" if is_whole else "part")
    return preview


def file_response(*, access: Access, run: Run, path: str) -> StreamingHttpResponse:
    return download(path, _export(access, run, Question(about="file", path=path)))


def archive_response(*, access: Access, run: Run) -> StreamingHttpResponse:
    return download(f"{run.id}.tar", _export(access, after_setup(run), Question(about="archive")))


def list_changes(*, access: Access, run: Run) -> Changes:
    answer = _export(access, run, Question(about="changes"))
    return Changes.model_validate_json(b"".join(answer))


def patch_response(*, access: Access, run: Run, root: str) -> StreamingHttpResponse:
    """Return the changes below `root` as a patch whose paths are relative to that folder."""
    return download(f"{run.id}.patch", _export(access, run, Question(about="patch", path=root)))


def submit_changes(*, access: Access, run: Run, root: str) -> Approval:
    """Put the patch, as it is now, up for review as a whole. Once approved, it downloads like an artifact."""
    if not is_owner(access, run) and why_cannot_decide(access, run, ActionKind.EXPORT):
        raise Forbidden("Only the run's owner or a reviewer can put its changes up for review.")
    if not boundary_of(run).policy.artifact_review:
        raise Conflict("Artifact review is off, so the patch can simply be downloaded.")
    patch = _read_patch(run, root)
    if not patch:
        raise Conflict("Nothing has changed since setup.")
    version = keys.load(run.id).digest(patch)
    with writing(run.id) as writer:
        artifact = submitted_patches(run).filter(version=version).first()
        if artifact is None:
            artifact = Artifact(run_id=run.id, is_patch=True, version=version)
            artifact.size = blobs.store(artifact.id, [patch], key_id=run.id)
            artifact.path = "changes.patch"
            writer.save(artifact)
            writer.audit("changes.submitted", actor=access.user, subject_id=artifact.id, root=root)
    return request_review(artifact)


def _read_patch(run: Run, root: str) -> bytes:
    patch = bytearray()
    for piece in ask_about_files(run, Question(about="patch", path=_relative_path(root))):
        patch += piece
        if len(patch) > MAX_REVIEWED_PATCH_BYTES:
            raise TooLarge(f"The patch is over {MAX_REVIEWED_PATCH_BYTES >> 20} MiB, too large to review as a whole.")
    return bytes(patch)


def submitted_patches(run: Run) -> QuerySet[Artifact]:
    return Artifact.objects.filter(run=run, is_patch=True, is_deleted=False).order_by("-id")


def _export(access: Access, run: Run, question: Question) -> Iterator[bytes]:
    """Ask the run's worker the question, if this person may have the answer."""
    # An export counts as a copy, so it is recorded once there is something to give, and before any of that is given.
    answer = _ask(access, run, question)
    start = list(itertools.islice(answer, 1))
    require_export_allowed(access, run, _name_of(question), question.path)
    return itertools.chain(start, answer)


def _ask(access: Access, run: Run, question: Question) -> Iterator[bytes]:
    """The caller must pass `require_export_allowed` before it gives out any of the answer."""
    question.path = _relative_path(question.path)
    if not may_browse(access, run):
        require_export_allowed(access, run, _name_of(question), question.path)  # which records the denial
    return ask_about_files(run, question)


def _name_of(question: Question) -> str:
    return f"the workspace's {question.about}"


def require_export_allowed(
    access: Access, run: Run, name: str, path: str, subject_id: str = "", shown: Shown = ""
) -> None:
    """Have the gate judge and record the export. Where it would ask, a reviewer is allowed and anyone else denied."""
    action = Action(kind=ActionKind.EXPORT, name=name, paths=[path])
    subject_id = subject_id or run.id
    details = {"shown": shown} if shown else {}
    with writing(run.id) as writer:
        ruling = decide(writer.boundary, action)
        if ruling.verdict is Verdict.ASK:
            if why_cannot_decide(access, run, ActionKind.EXPORT):
                ruling = Ruling(Verdict.DENY, FOR_REVIEWERS)
            else:
                ruling = Ruling(Verdict.ALLOW, "It goes to a reviewer.")
        gate.record(writer, action, ruling, subject_id=subject_id, actor=access.user, **details)
        if ruling.verdict is Verdict.ALLOW and name in DOWNLOAD_ACTIONS:
            taken = "workspace.file_opened" if shown else DOWNLOAD_ACTIONS[name]
            writer.audit(taken, actor=access.user, subject_id=subject_id, path=path)
    if ruling.verdict is not Verdict.ALLOW:  # outside the transaction, so that the record of a denial is kept
        raise Forbidden(ruling.because)


def _relative_path(path: str) -> str:
    try:
        return relative_path(path or ".")
    except ValueError as error:
        raise BadRequest(f"Invalid path: {error}.", param="path") from error
