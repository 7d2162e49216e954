"""The ways in which a pending request ends: reviewers decide it, a new grant covers it, it expires or it is cancelled.

Start at `decide`. One denial ends a request, while approving it takes as many reviewers as the policy asks for. Nothing
here runs the action: the worker sees that the request is closed, in `gate.apply_decision`.
"""

import contextlib
from dataclasses import dataclass, field

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from apps.accounts.access import Access
from apps.approvals import closing, grant_matching, grants
from apps.approvals.eligibility import approvals_needed, approvals_that_count, exception_used_by, why_cannot_decide
from apps.approvals.grants import GrantRequest
from apps.approvals.models import Approval, ApprovalStatus, Choice, Decision, Grant, Scope
from apps.approvals.page_fingerprint import require_unchanged
from apps.approvals.selectors import get_approval, run_id_of, with_decisions
from apps.audit.log import SYSTEM, Actor
from apps.core.errors import BadRequest, Conflict, Forbidden, NotFound
from apps.policy.decide import decide as rule_on
from apps.policy.verdicts import Verdict
from apps.runs.writer import RunWriter, writing

MAX_REASON_LENGTH = 4000


@dataclass(frozen=True)
class Answer:
    """What a reviewer sends. Once it has been checked, it is stored as a `Decision`."""

    choice: Choice
    digest: str  # of the request that the reviewer read
    reason: str = ""
    grant_request: GrantRequest = field(default_factory=GrantRequest)
    is_question: bool = False  # a denial whose reason is a question for the agent
    ends_turn: bool = False
    page_fingerprint: str | None = None  # `fingerprint_of()` of the request as the page drew it


# A reviewer decides


def record_decision(*, access: Access, approval_id: str, answer: Answer) -> Approval:
    """Record a reviewer's answer, and close the request if that decides it. Return the request as it is then."""
    with writing(run_id_of(access, approval_id)) as writer:
        approval = get_approval(access, approval_id)  # read under the run's lock, so that two answers take turns
        if why_not := why_cannot_decide(access, writer.run, approval.kind):
            raise Forbidden(why_not)
        _require_not_decided(approval, access)
        _require_pending(approval)
        _check_answer(approval, answer)
        if answer.grant_request.scope == Scope.PROJECT and not grants.may_grant_for_project(access, approval):
            raise Forbidden("You decide this as the run's owner, so you can approve it once or for this run.")
        grant = _record_answer(writer, approval, access, answer)
    if grant:
        _approve_requests_covered_by(grant)
    return get_approval(access, approval_id)


def _require_not_decided(approval: Approval, access: Access) -> None:
    """Refuse, and name who decided, if reviewers have closed the request or this one has answered it before."""
    if approval.grant_id:
        return
    is_decided = approval.status in (ApprovalStatus.APPROVED, ApprovalStatus.DENIED)
    newest_first = sorted(approval.decisions.all(), key=lambda each: each.id, reverse=True)
    for decision in newest_first:
        if is_decided or decision.reviewer_id == access.user.id:
            verb = "approved" if decision.choice == Choice.APPROVE else "denied"
            raise Conflict(f"{decision.reviewer.username} has already {verb} this request.")


def _require_pending(approval: Approval) -> None:
    if not approval.is_pending:
        how = ""
        if approval.grant_id:
            how = " by a grant"
        elif approval.opinion and approval.opinion.has_decided:
            how = " by auto-review"
        raise Conflict(f"This request is no longer pending: it is {approval.status}{how}.")
    if approval.expires_at <= timezone.now():  # `expire_overdue` hasn't closed it yet
        raise Conflict("This request is no longer pending: it is expired.")


def _check_answer(approval: Approval, answer: Answer) -> None:
    """Refuse an answer that was given to something else than this request, or whose parts contradict each other."""
    if answer.digest != approval.digest:
        raise Conflict("The digest differs from this request's, so you decided on another action.")
    is_for_the_agent = answer.is_question or answer.ends_turn
    if answer.choice == Choice.APPROVE:
        if answer.page_fingerprint is not None:
            require_unchanged(approval, answer.page_fingerprint)
        if is_for_the_agent:
            raise BadRequest("A question, or ending the turn, goes only with a denial.", param="decision")
    if answer.choice == Choice.DENY and answer.grant_request != GrantRequest():
        raise BadRequest("Only an approval can reach further than once.", param="scope")
    if is_for_the_agent and approval.is_standalone:
        raise BadRequest("No agent waits for this request, so there is no turn to end and nobody to ask.")
    if answer.is_question and (answer.ends_turn or not answer.reason.strip()):
        raise BadRequest(
            "Write the question as the reason. The turn goes on, so that the agent can answer.", param="reason"
        )
    grants.check_request(approval, answer.grant_request)


def _record_answer(writer: RunWriter, approval: Approval, access: Access, answer: Answer) -> Grant | None:
    """Store the decision, and deny, approve or partly approve the request. Return the grant, if that made one."""
    reviewer = access.user
    scope = answer.grant_request.scope
    decisions = approvals_that_count(approval)
    decisions.append(_add_decision(writer, approval, access, answer))
    exception = exception_used_by(reviewer.id, writer.run, approval.kind)
    details = {"reason": answer.reason, "exception": exception}

    if answer.choice == Choice.DENY:
        closing.close_and_resume(writer, approval, ApprovalStatus.DENIED, reviewer, **details, scope=scope)
        return None
    if len(decisions) < approvals_needed(writer.run):
        closing.announce(writer, approval, "approval.partly_approved", reviewer, **details, scope=scope)
        return None
    return _approve(writer, approval, decisions, reviewer, **details, chosen_scope=scope)


def _add_decision(writer: RunWriter, approval: Approval, access: Access, answer: Answer) -> Decision:
    grant_request = answer.grant_request
    decision = Decision(
        run=writer.run,
        approval=approval,
        reviewer=access.user,
        choice=answer.choice,
        digest=answer.digest,
        is_question=answer.is_question,
        ends_turn=answer.ends_turn,
        scope=grant_request.scope,
        grant_seconds=grant_request.seconds or grants.DEFAULT_SECONDS[grant_request.scope],
    )
    decision.reason = answer.reason
    decision.prefix = grant_request.prefix
    writer.save(decision)
    return decision


def _approve(
    writer: RunWriter, approval: Approval, decisions: list[Decision], actor: Actor, **details: str
) -> Grant | None:
    """Close the request as approved. Return the new grant, if all its approvers asked for one."""
    scope = grants.narrowest_scope(decisions)
    closing.close_and_resume(writer, approval, ApprovalStatus.APPROVED, actor, scope=scope, **details)
    return grants.create(writer, approval, decisions)


# A new grant covers requests that were already waiting


def _approve_requests_covered_by(grant: Grant) -> None:
    """Call this outside any run's lock, because it locks each run in the grant's scope, one at a time."""
    if grant.scope == Scope.RUN:
        run_ids = {grant.run_id}
    else:
        waiting = Approval.objects.filter(status=ApprovalStatus.PENDING, run__project_id=grant.project_id)
        run_ids = set(waiting.values_list("run_id", flat=True))
    for run_id in run_ids:
        with contextlib.suppress(NotFound), writing(run_id) as writer:  # the run may have been deleted meanwhile
            for approval in _pending_requests(writer):
                _approve_if_covered(writer, approval)


def _approve_if_covered(writer: RunWriter, approval: Approval) -> None:
    if rule_on(writer.boundary, approval.action).verdict is not Verdict.ASK:
        return  # the policy has changed since it asked, and a grant never beats a denial
    if grant := grant_matching.find_grant(writer.run, approval.action, approval.risks):
        approval.grant_id = grant.id
        closing.close_and_resume(writer, approval, ApprovalStatus.APPROVED, SYSTEM, grant_id=grant.id)


# The approvals that a request already has become enough


def approve_those_with_enough() -> None:
    """Approve each request whose approvals have become enough, as when the policy now needs fewer people."""
    for candidate in with_decisions(_partly_approved().select_related("run")):
        if len(approvals_that_count(candidate)) >= approvals_needed(candidate.run):
            with contextlib.suppress(NotFound):  # its run was deleted meanwhile
                _approve_if_enough(candidate.run_id, candidate.id)


def _approve_if_enough(run_id: str, approval_id: str) -> None:
    """Count the request's approvals again under its run's lock, and approve it if they are still enough."""
    with writing(run_id) as writer:
        approval = with_decisions(_partly_approved().filter(id=approval_id)).first()
        if approval is None:
            return
        decisions = approvals_that_count(approval)
        if len(decisions) < approvals_needed(writer.run):
            return
        grant = _approve(writer, approval, decisions, SYSTEM, cause="its approvals are now enough for the policy")
    if grant:
        _approve_requests_covered_by(grant)


def _partly_approved() -> QuerySet[Approval]:
    has_decision = Exists(Decision.objects.filter(approval=OuterRef("pk")))
    return Approval.objects.filter(has_decision, status=ApprovalStatus.PENDING, expires_at__gt=Now())


# Nobody decides


def expire_overdue(writer: RunWriter) -> None:
    for approval in _pending_requests(writer).filter(expires_at__lte=timezone.now()):
        closing.close_and_resume(writer, approval, ApprovalStatus.EXPIRED, SYSTEM)


def cancel_pending(writer: RunWriter, *, actor: Actor, only: Q | None = None) -> None:
    for approval in _pending_requests(writer).filter(only or Q()):
        closing.close(writer, approval, ApprovalStatus.CANCELLED, actor)


def _pending_requests(writer: RunWriter) -> QuerySet[Approval]:
    return Approval.objects.filter(run=writer.run, status=ApprovalStatus.PENDING).select_related("item")
