"""Grants: making one from a request's decisions, reading them, and revoking them.

A grant answers later requests in advance. `grant_matching` finds the one that covers an action.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals.eligibility import BY_POLICY, EligibilityCache, exception_used_by
from apps.approvals.models import Approval, Decision, Grant, Scope
from apps.approvals.shapes import GrantMatch
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.audit.models import Entry
from apps.core.errors import BadRequest, Forbidden, NotFound
from apps.core.hints import Hint, send_hint
from apps.policy import prefixes
from apps.policy.actions import ActionKind
from apps.runs.models import ToolCall
from apps.runs.selectors import OVERSEERS, visible_runs
from apps.runs.writer import RunWriter
from apps.sealing.owners import under_new_key

DEFAULT_SECONDS = {Scope.ONCE: 0, Scope.RUN: 3600, Scope.PROJECT: 7 * 86400}
MAX_SECONDS = 90 * 86400
COMMAND_KINDS = (ActionKind.COMMAND, ActionKind.SETUP)


@dataclass(frozen=True)
class GrantRequest:
    """How far a reviewer wants an approval to reach."""

    scope: Scope = Scope.ONCE
    seconds: int | None = None
    prefix: list[str] | None = None


# Making a grant


def why_not_grantable(approval: Approval) -> str:
    """Return why this request can only be approved once, or "" if a grant can be made from it."""
    action = approval.action
    if approval.run.is_tour:
        return "The tour's requests are approved once."
    if action.kind not in (*COMMAND_KINDS, ActionKind.NETWORK) or action.credential:
        return "Only a command or a connection can be granted."
    if prefixes.runs_bare_interpreter(action.script):
        return "A bare shell or interpreter runs whatever it is given, so it is never granted."
    if action.unpinned:
        return "Not all that it runs could be pinned, so it can only be approved once."
    return ""


def may_grant_for_project(access: Access, approval: Approval, facts: EligibilityCache | None = None) -> bool:
    """The policy lets an owner decide only for their own run, so their grant must reach no other."""
    return exception_used_by(access.user.id, approval.run, approval.kind, facts) != BY_POLICY


def check_request(approval: Approval, request: GrantRequest) -> None:
    """Refuse what a reviewer asks for if it is malformed, or too wide for this approval."""
    if request.scope == Scope.ONCE:
        if request.seconds or request.prefix is not None:
            raise BadRequest("An expiry or a prefix needs the scope 'run' or 'project'.", param="scope")
        return
    if why_not := why_not_grantable(approval):
        raise BadRequest(why_not, param="scope")
    if request.prefix is None:
        return
    if not prefixes.starts_with(approval.action.script, request.prefix):
        raise BadRequest(
            "A prefix must begin every command of a script of plain words, as this one must be.", param="prefix"
        )
    if not prefixes.is_narrow(request.prefix):
        raise BadRequest("That prefix would grant a shell, an interpreter or any command at all.", param="prefix")


def narrowest_scope(decisions: Sequence[Decision]) -> Scope:
    narrowest_first = list(Scope)
    return min((Scope(each.scope) for each in decisions), key=narrowest_first.index)


def _narrowest_prefix(decisions: Sequence[Decision]) -> list[str] | None:
    """Return the longest prefix, or None if an approver gave none and so granted only the exact command."""
    asked = [each.prefix or [] for each in decisions]
    return max(asked, key=len) if all(asked) else None


def create(writer: RunWriter, approval: Approval, decisions: Sequence[Decision]) -> Grant | None:
    """Make the narrowest grant that the approvers asked for, so that each of them has agreed to all of it.

    Return None if one of them approved only once.
    """
    scope = narrowest_scope(decisions)
    if scope == Scope.ONCE:
        return None
    seconds = min(each.grant_seconds for each in decisions)
    grant = Grant(
        project_id=writer.run.project_id,
        scope=scope,
        run_id=approval.run_id,
        approval_id=approval.id,
        owner=decisions[0].reviewer,
        approver_ids=[each.reviewer_id for each in decisions],
        expires_at=timezone.now() + timedelta(seconds=seconds),
    )
    with under_new_key(grant.id):
        grant.cover = GrantMatch(
            action=approval.action.model_copy(update={"justification": None}),
            prefix=_narrowest_prefix(decisions),
            risks=approval.risks,
            mode=writer.boundary.mode,
            direct_sources=writer.run.environment.direct_sources,
        )
        grant.save(force_insert=True)
        writer.audit(
            "grant.created", actor=decisions[-1].reviewer, subject_id=grant.id, scope=scope, covers=grant.summary
        )
    return grant


# Reading grants


def visible_grants(access: Access) -> QuerySet[Grant]:
    overseen = Q(project_id__in=access.project_ids(*OVERSEERS))
    own_run_ids = visible_runs(access).filter(owner=access.user).values("id")
    made_as_owner = Q(scope=Scope.RUN, run_id__in=own_run_ids, approver_ids__contains=[access.user.id])
    return Grant.objects.filter(overseen | made_as_owner).select_related("owner", "project")


def get_grant(access: Access, grant_id: str) -> Grant:
    if grant := visible_grants(access).filter(id=grant_id).first():
        return grant
    raise NotFound(f"There is no grant '{grant_id}'.")


def get_grant_to_read(access: Access, grant_id: str) -> Grant:
    """Like `get_grant`, but a member also finds a grant that was made in a run of theirs, or answered for one."""
    grant = Grant.objects.filter(id=grant_id).select_related("owner", "project").first()
    if grant and (access.has(grant.project_id, *OVERSEERS) or _concerns_visible_run(access, grant)):
        return grant
    raise NotFound(f"There is no grant '{grant_id}'.")


def uses_of(access: Access, grant_id: str) -> QuerySet[Entry]:
    """Return the grant's uses in the runs that this person can see."""
    overseen = Q(project_id__in=access.project_ids(*OVERSEERS))
    own = Q(run_id__in=visible_runs(access).filter(owner=access.user).values("id"))
    return Entry.objects.filter(overseen | own, subject_id=grant_id, action="grant.used")


def _concerns_visible_run(access: Access, grant: Grant) -> bool:
    runs = visible_runs(access).filter(project_id=grant.project_id)
    # A call or a request names its grant before the use is recorded.
    mentions = (
        runs.filter(id=grant.run_id),
        uses_of(access, grant.id),
        ToolCall.objects.filter(run__in=runs, grant_id=grant.id),
        Approval.objects.filter(run__in=runs, grant_id=grant.id),
    )
    return any(each.exists() for each in mentions)


# Ending a grant


def may_revoke(access: Access, grant: Grant) -> bool:
    """Any reviewer may, and an owner can take back what they granted for their run."""
    if access.has(grant.project_id, Role.REVIEWER):
        return True
    return grant.scope == Scope.RUN and access.user.id in grant.approver_ids


@transaction.atomic
def revoke(*, access: Access, grant_id: str) -> Grant:
    grant = get_grant(access, grant_id)
    if not may_revoke(access, grant):
        raise Forbidden("This needs the role reviewer in the project.")
    unrevoked = Grant.objects.filter(id=grant.id, revoked_at=None)
    if unrevoked.update(revoked_at=timezone.now(), revoked_by=access.user.username):
        _record_revocation(grant, access.user)
    return get_grant(access, grant_id)


def erase_made_in(run_id: str, *, actor: Actor) -> None:
    """Erase the grants made in this run, because they quote its commands."""
    for grant in Grant.objects.filter(run_id=run_id):
        if grant.state == "active":
            _record_revocation(grant, actor)
        grant.erase()


def _record_revocation(grant: Grant, actor: Actor) -> None:
    audit.record("grant.revoked", actor=actor, project_id=grant.project_id, subject_id=grant.id)
    send_hint(Hint.PROJECT_CHANGED, grant.project_id)
