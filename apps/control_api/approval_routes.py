"""The routes for approvals, the decisions on them, and grants."""

from django.http import HttpResponseBase
from ninja import Query, Router

from apps.accounts.tokens import TokenRequest
from apps.approvals import grants
from apps.approvals.models import ApprovalStatus
from apps.approvals.selectors import get_approval, visible_approvals
from apps.control_api.approval_schemas import ApprovalOut, DecisionRequest, GrantOut
from apps.control_api.listing import ControlQuery
from apps.control_api.schemas import Listing
from apps.core.api import refuse_other_filters
from apps.core.paging import paginate
from apps.exports.artifacts import response_for_review
from apps.lifecycle.decide import send_answer

router = Router()


@router.get("/approvals", response=Listing[ApprovalOut])
def list_approvals(
    request: TokenRequest, query: Query[ControlQuery], run: str | None = None, status: ApprovalStatus | None = None
) -> Listing[ApprovalOut]:
    """Oldest first."""
    refuse_other_filters(request.GET, "run", "status")
    approvals = visible_approvals(request.auth)
    if run:
        approvals = approvals.filter(run_id=run)
    if status:
        approvals = approvals.filter(status=status)
    page = paginate(approvals, limit=query.limit, after=query.after)
    return Listing(data=ApprovalOut.of_many(request.auth, page.rows), has_more=page.has_more)


@router.get("/approvals/{approval_id}", response=ApprovalOut)
def retrieve_approval(request: TokenRequest, approval_id: str) -> ApprovalOut:
    return ApprovalOut.of(request.auth, get_approval(request.auth, approval_id))


@router.post("/approvals/{approval_id}/decision", response=ApprovalOut)
def send_decision(request: TokenRequest, approval_id: str, body: DecisionRequest) -> ApprovalOut:
    approval = send_answer(access=request.auth, approval_id=approval_id, answer=body.as_answer())
    return ApprovalOut.of(request.auth, approval)


@router.get("/approvals/{approval_id}/file")
def file_under_review(request: TokenRequest, approval_id: str) -> HttpResponseBase:
    """The file that a request of the kind `export` is about, for someone who can decide it."""
    return response_for_review(access=request.auth, approval=get_approval(request.auth, approval_id))


@router.get("/grants", response=Listing[GrantOut])
def list_grants(request: TokenRequest, query: Query[ControlQuery], run: str | None = None) -> Listing[GrantOut]:
    """Oldest first. `run` is where they were made."""
    refuse_other_filters(request.GET, "run")
    visible = grants.visible_grants(request.auth)
    if run:
        visible = visible.filter(run_id=run)
    page = paginate(visible, limit=query.limit, after=query.after)
    return Listing(data=GrantOut.of_many(page.rows), has_more=page.has_more)


@router.get("/grants/{grant_id}", response=GrantOut)
def retrieve_grant(request: TokenRequest, grant_id: str) -> GrantOut:
    return GrantOut.of(grants.get_grant(request.auth, grant_id))


@router.delete("/grants/{grant_id}", response=GrantOut)
def revoke_grant(request: TokenRequest, grant_id: str) -> GrantOut:
    return GrantOut.of(grants.revoke(access=request.auth, grant_id=grant_id))
