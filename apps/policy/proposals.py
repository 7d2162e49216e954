"""Changing a policy. If it requires a second admin, the change waits as a proposal until one decides."""

from django.db import transaction

from apps.accounts.access import Access, people_with
from apps.accounts.models import Project, Role, User
from apps.accounts.tokens import TOKEN_BYPASSES_SECOND_FACTOR
from apps.audit import log as audit
from apps.audit.log import SYSTEM, Actor
from apps.core.errors import BadRequest, Conflict, Forbidden, NotFound
from apps.core.hints import Hint, send_hint
from apps.policy.document import Policy
from apps.policy.models import Proposal, ProposalStatus
from apps.policy.versions import check_rules, current_policy, lock_policy, require_latest, save_policy


def change_policy(*, project: Project, policy: Policy, actor: Actor, based_on: int | None = None) -> Proposal | None:
    """Save the policy, or return the proposal in which it waits for a second admin."""
    check_rules(policy)
    with transaction.atomic():
        lock_policy(project)
        latest, before = current_policy(project.id)
        if not before.require_second_admin:
            if policy.require_second_admin and people_with(Role.ADMIN, project.id).count() < 2:
                raise BadRequest("Add a second admin before you require one.", param="require_second_admin")
            save_policy(project=project, policy=policy, actor=actor, based_on=based_on)
            return None
        require_latest(based_on, latest)
        document = policy.model_dump(mode="json")
        proposal = project.proposals.create(
            based_on=latest, document=document, author_id=actor.id, author=actor.username
        )
        audit.record("policy.proposed", actor=actor, project_id=project.id, subject_id=proposal.id, policy=document)
        send_hint(Hint.PROJECT_CHANGED, project.id)
    return proposal


def require_may_change(access: Access, project: Project, policy: Policy) -> None:
    """Keep a token that can't decide for lack of a second factor from simply turning that requirement off."""
    _, current = current_policy(project.id)
    lifts_requirement = current.require_second_factor and not policy.require_second_factor
    if lifts_requirement and access.bypasses_second_factor:
        raise Forbidden(f"This would turn require_second_factor off. {TOKEN_BYPASSES_SECOND_FACTOR}")


def get_proposal(project: Project, proposal_id: str) -> Proposal:
    if proposal := project.proposals.filter(id=proposal_id).first():
        return proposal
    raise NotFound(f"There is no proposal '{proposal_id}'.")


@transaction.atomic
def decide_proposal(*, access: Access, project: Project, proposal_id: str, approves: bool) -> Proposal:
    """Approve or deny a proposal. Its author can only deny it, which withdraws it."""
    access.require(project.id, Role.ADMIN)
    lock_policy(project)
    proposal = get_proposal(project, proposal_id)
    if proposal.status != ProposalStatus.PENDING:
        raise Conflict(f"This proposal is no longer pending: it is {proposal.status}.")
    if approves:
        _save_as_approved(access, project, proposal)
    proposal.status = ProposalStatus.APPROVED if approves else ProposalStatus.DENIED
    proposal.decided_by = access.user.username
    proposal.save()
    audit.record(f"policy.proposal_{proposal.status}", actor=access.user, project_id=project.id, subject_id=proposal.id)
    return proposal


def _save_as_approved(access: Access, project: Project, proposal: Proposal) -> None:
    if proposal.author_id == access.user.id:
        raise Forbidden("Another admin has to approve your change.")
    author: Actor = User.objects.filter(id=proposal.author_id).first() or SYSTEM
    if author is not SYSTEM and not people_with(Role.ADMIN, project.id).filter(id=author.id).exists():
        raise Conflict(f"{author.username} is no longer an admin. Deny this proposal, and make a new one.")
    policy = Policy.model_validate(proposal.document)
    require_may_change(access, project, policy)
    number, _ = save_policy(project=project, policy=policy, actor=author, based_on=proposal.based_on)
    project.policy_versions.filter(number=number).update(seconded_by=access.user.username)
