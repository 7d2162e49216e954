"""A run's pull requests, and the forges that a project has connected for them."""

from datetime import datetime

from ninja import Query, Router
from pydantic import BaseModel, Field

from apps.accounts.models import Role
from apps.accounts.tokens import TokenRequest
from apps.approvals import gate
from apps.control_api.listing import ControlQuery, listing
from apps.control_api.schemas import Listing
from apps.core.api import refuse_other_filters
from apps.forges.models import Forge, ForgeKind
from apps.pull_requests import asking, connecting
from apps.pull_requests.connecting import NewForge
from apps.pull_requests.models import PullRequest
from apps.pull_requests.selectors import get_pull_request, pull_requests_of
from apps.pull_requests.text import NewPullRequest
from apps.runs.opening import open_run
from apps.runs.selectors import get_run

router = Router()
PULL_REQUESTS = "/runs/{run_id}/pull-requests"
FORGES = "/projects/{slug}/forges"


class PullRequestOut(BaseModel):
    """One request to push a commit. Those that go to the same pull request have the same `url`."""

    id: str
    status: str = Field(description="pending, sending, open, failed, denied, expired or cancelled.")
    approval_id: str
    url: str | None = Field(description="Of the pull request on its forge, once there is one.")
    message: str | None = Field(description="Why it was denied, failed or was cancelled, or what else to know.")
    is_update: bool
    repository: str
    base: str
    head: str
    commit: str
    title: str
    created_at: datetime

    @classmethod
    def of(cls, request: PullRequest) -> "PullRequestOut":
        is_denied = request.status in ("denied", "expired")
        return cls(
            id=request.id,
            status=request.status,
            approval_id=request.approval_id,
            url=request.url or None,
            message=gate.explain_denial(request.approval) if is_denied else request.message or None,
            is_update=request.is_update,
            created_at=request.created_at,
            **request.action.model_dump(include={"repository", "base", "head", "commit", "title"}),
        )


class ForgeOut(BaseModel):
    id: str
    kind: ForgeKind
    url: str
    account: str = Field(description="Whose token it is. The token is never returned.")
    created_at: datetime

    @classmethod
    def of(cls, forge: Forge) -> "ForgeOut":
        return cls.model_validate(forge, from_attributes=True)


@router.post(PULL_REQUESTS, response=PullRequestOut)
def request_pull_request(request: TokenRequest, run_id: str, body: NewPullRequest) -> PullRequestOut:
    """It makes a commit of the files as they are, and asks a reviewer. The same again returns the same request."""
    run = get_run(request.auth, run_id)
    return PullRequestOut.of(asking.request_pull_request(access=request.auth, run=run, wanted=body))


@router.get(PULL_REQUESTS, response=Listing[PullRequestOut])
def list_pull_requests(request: TokenRequest, run_id: str, query: Query[ControlQuery]) -> Listing[PullRequestOut]:
    run = open_run(request.auth, run_id, unless_own=True)
    refuse_other_filters(request.GET)
    return listing(pull_requests_of(run), query, PullRequestOut.of)


@router.get(PULL_REQUESTS + "/{pull_request_id}", response=PullRequestOut)
def retrieve_pull_request(request: TokenRequest, run_id: str, pull_request_id: str) -> PullRequestOut:
    return PullRequestOut.of(get_pull_request(open_run(request.auth, run_id, unless_own=True), pull_request_id))


@router.post(PULL_REQUESTS + "/{pull_request_id}/retry", response=PullRequestOut)
def retry_pull_request(request: TokenRequest, run_id: str, pull_request_id: str) -> PullRequestOut:
    """It sends a failed request's commit again, with the approval that it has."""
    run = get_run(request.auth, run_id)
    return PullRequestOut.of(asking.retry_pull_request(access=request.auth, run=run, pull_request_id=pull_request_id))


@router.post(PULL_REQUESTS + "/{pull_request_id}/withdraw", response=PullRequestOut)
def withdraw_pull_request(request: TokenRequest, run_id: str, pull_request_id: str) -> PullRequestOut:
    """It cancels a request that is pending or has failed."""
    run = get_run(request.auth, run_id)
    withdrawn = asking.withdraw_pull_request(access=request.auth, run=run, pull_request_id=pull_request_id)
    return PullRequestOut.of(withdrawn)


@router.post(FORGES, response=ForgeOut)
def connect_forge(request: TokenRequest, slug: str, body: NewForge) -> ForgeOut:
    """The token is tried first."""
    project = request.auth.project(slug, Role.ADMIN)
    return ForgeOut.of(connecting.connect_forge(access=request.auth, project_id=project.id, new=body))


@router.get(FORGES, response=Listing[ForgeOut])
def list_forges(request: TokenRequest, slug: str, query: Query[ControlQuery]) -> Listing[ForgeOut]:
    project = request.auth.project(slug, Role.ADMIN)
    refuse_other_filters(request.GET)
    return listing(project.forges.all(), query, ForgeOut.of)


@router.delete(FORGES + "/{forge_id}", response={204: None})
def disconnect_forge(request: TokenRequest, slug: str, forge_id: str) -> None:
    project = request.auth.project(slug, Role.ADMIN)
    connecting.disconnect_forge(access=request.auth, project_id=project.id, forge_id=forge_id)
