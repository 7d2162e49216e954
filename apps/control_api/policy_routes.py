"""A project's policy."""

import re
from typing import Any

from django.http import HttpResponse
from ninja import Query, Router, Status

from apps.accounts.models import Role
from apps.accounts.tokens import TokenRequest
from apps.approvals.models import Choice
from apps.control_api.listing import ControlQuery, listing
from apps.control_api.policy_schemas import CheckOut, CheckRequest, ProposalDecision, ProposalOut
from apps.control_api.schemas import Listing
from apps.core.api import refuse_other_filters
from apps.core.errors import BadRequest
from apps.insights.replay import Replay, replay
from apps.policy.decide import try_command
from apps.policy.document import Policy
from apps.policy.proposals import change_policy, decide_proposal, require_may_change
from apps.policy.versions import current_policy

router = Router()


@router.get("/projects/{slug}/policy", response=Policy, by_alias=True)
def retrieve_policy(request: TokenRequest, response: HttpResponse, slug: str) -> Policy:
    """The `ETag` is the version."""
    version, policy = current_policy(request.auth.project(slug).id)
    response["ETag"] = f'"{version}"'
    return policy


@router.put("/projects/{slug}/policy", response={200: Policy, 202: ProposalOut}, by_alias=True)
def replace_policy(request: TokenRequest, response: HttpResponse, slug: str, body: Policy) -> Any:
    """Omitted keys take their defaults. With `If-Match`, a policy that was changed meanwhile gets a 409."""
    project = request.auth.project(slug, Role.ADMIN)
    based_on = _version_in_if_match(request)
    require_may_change(request.auth, project, body)
    if proposal := change_policy(project=project, policy=body, actor=request.auth.user, based_on=based_on):
        return Status(202, ProposalOut.of(proposal))
    return retrieve_policy(request, response, slug)


@router.post("/projects/{slug}/policy/replay", response=Replay)
def replay_policy(request: TokenRequest, slug: str, body: Policy) -> Replay:
    """Which recent actions this document would answer differently. Nothing is saved."""
    return replay(request.auth.project(slug, Role.ADMIN).id, body)


@router.get("/projects/{slug}/policy/proposals", response=Listing[ProposalOut], by_alias=True)
def list_proposals(request: TokenRequest, slug: str, query: Query[ControlQuery]) -> Listing[ProposalOut]:
    refuse_other_filters(request.GET)
    project = request.auth.project(slug, Role.ADMIN)
    return listing(project.proposals.all(), query, ProposalOut.of)


@router.post("/projects/{slug}/policy/proposals/{proposal_id}/decision", response=ProposalOut, by_alias=True)
def send_proposal_decision(request: TokenRequest, slug: str, proposal_id: str, body: ProposalDecision) -> ProposalOut:
    project = request.auth.project(slug)
    approves = body.decision == Choice.APPROVE
    proposal = decide_proposal(access=request.auth, project=project, proposal_id=proposal_id, approves=approves)
    return ProposalOut.of(proposal)


@router.post("/projects/{slug}/policy/check", response=CheckOut)
def check_command(request: TokenRequest, slug: str, body: CheckRequest) -> CheckOut:
    """What would happen to a command. Nothing runs."""
    version, policy = current_policy(request.auth.project(slug).id)
    ruling = try_command(policy, body.command, escalated=body.escalated)
    return CheckOut(decision=ruling.verdict, because=ruling.because, policy_version=version)


def _version_in_if_match(request: TokenRequest) -> int | None:
    etag = request.headers.get("If-Match", "").strip('"')
    if not re.fullmatch(r"[0-9]{0,9}", etag):
        raise BadRequest("If-Match takes the ETag of the policy.", param="If-Match")
    return int(etag) if etag else None
