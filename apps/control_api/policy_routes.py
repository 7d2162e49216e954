"""A project's policy."""

import re

from django.http import HttpResponse
from ninja import Router

from apps.accounts.models import Role
from apps.accounts.tokens import TokenRequest
from apps.control_api.schemas import CheckOut, CheckRequest
from apps.core.errors import BadRequest
from apps.policy.decide import try_command
from apps.policy.document import Policy
from apps.policy.versions import current_policy, save_policy

router = Router()


@router.get("/projects/{slug}/policy", response=Policy)
def retrieve_policy(request: TokenRequest, response: HttpResponse, slug: str) -> Policy:
    """The `ETag` is the version."""
    version, policy = current_policy(request.auth.project(slug).id)
    response["ETag"] = f'"{version}"'
    return policy


@router.put("/projects/{slug}/policy", response=Policy)
def replace_policy(request: TokenRequest, response: HttpResponse, slug: str, body: Policy) -> Policy:
    """Omitted keys take their defaults. With `If-Match`, a policy that was changed meanwhile gets a 409."""
    project = request.auth.project(slug, Role.ADMIN)
    seen = request.headers.get("If-Match", "").strip('"')
    if not re.fullmatch(r"[0-9]{0,9}", seen):
        raise BadRequest("If-Match takes the ETag of the policy.", param="If-Match")
    based_on = int(seen) if seen else None
    version, policy = save_policy(project=project, policy=body, actor=request.auth.user, based_on=based_on)
    response["ETag"] = f'"{version}"'
    return policy


@router.post("/projects/{slug}/policy/check", response=CheckOut)
def check_command(request: TokenRequest, slug: str, body: CheckRequest) -> CheckOut:
    """What would happen to a command. Nothing runs."""
    version, policy = current_policy(request.auth.project(slug).id)
    ruling = try_command(policy, body.command, escalated=body.escalated)
    return CheckOut(decision=ruling.verdict, because=ruling.because, policy_version=version)
