"""A run's live workspace. With artifact review on, reading it needs someone who can review the run."""

from django.http import HttpResponseBase
from ninja import Router

from apps.accounts.tokens import TokenRequest
from apps.approvals.selectors import get_approval
from apps.control_api.approval_schemas import ApprovalOut, SubmittedChanges
from apps.exports import workspace
from apps.lifecycle.ask_host.messages import Changes, Listing
from apps.runs.selectors import get_run

router = Router()


@router.get("/runs/{run_id}/files", response=Listing)
def list_folder(request: TokenRequest, run_id: str, path: str = ".") -> Listing:
    return workspace.list_folder(access=request.auth, run=get_run(request.auth, run_id), path=path)


@router.get("/runs/{run_id}/files/content")
def file_content(request: TokenRequest, run_id: str, path: str) -> HttpResponseBase:
    return workspace.file_response(access=request.auth, run=get_run(request.auth, run_id), path=path)


@router.get("/runs/{run_id}/files/archive")
def archive(request: TokenRequest, run_id: str) -> HttpResponseBase:
    """The whole workspace, as a tar."""
    return workspace.archive_response(access=request.auth, run=get_run(request.auth, run_id))


@router.get("/runs/{run_id}/changes", response=Changes)
def list_changes(request: TokenRequest, run_id: str) -> Changes:
    """What has changed since setup."""
    return workspace.list_changes(access=request.auth, run=get_run(request.auth, run_id))


@router.get("/runs/{run_id}/patch")
def patch(request: TokenRequest, run_id: str, root: str = ".") -> HttpResponseBase:
    """The changes below `root`, for `git apply` in that folder."""
    return workspace.patch_response(access=request.auth, run=get_run(request.auth, run_id), root=root)


@router.post("/runs/{run_id}/patch/review", response=SubmittedChanges)
def submit_patch(request: TokenRequest, run_id: str, root: str = ".") -> SubmittedChanges:
    """Puts the patch up for review. Once it is approved, `artifact_id` downloads like any artifact."""
    run = get_run(request.auth, run_id)
    submitted = workspace.submit_changes(access=request.auth, run=run, root=root)
    approval = get_approval(request.auth, submitted.id)
    artifact = workspace.submitted_patches(run).get(approval_id=approval.id)
    return SubmittedChanges(artifact_id=artifact.id, approval=ApprovalOut.of(request.auth, approval))
