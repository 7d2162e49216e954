"""The ways in which a pending approval ends."""

import contextlib
from dataclasses import dataclass, field

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from apps.accounts.access import Access
from apps.approvals import closing, grants
from apps.approvals.deciders import approvals_needed, approvals_that_count, own_run_exception, refusal
from apps.approvals.grants import GrantRequest
from apps.approvals.models import Approval, ApprovalStatus, Choice, Decision, Grant, Scope
from apps.approvals.selectors import get_approval, run_id_of, with_decisions
from apps.approvals.shown import require_unchanged
from apps.audit.log import SYSTEM, Actor
from apps.core.errors import BadRequest, Conflict, Forbidden, NotFound
from apps.policy.actions import ActionKind
from apps.policy.decide import Verdict
from apps.policy.decide import decide as rule_on
from apps.runs.writer import RunWriter, writing

MAX_REASON_LENGTH = 4000


@dataclass(frozen=True)
class Answer:
    choice: Choice
    digest: str
    reason: str = ""
    wish: GrantRequest = field(default_factory=GrantRequest)
    is_question: bool = False
    ends_turn: bool = False
    shown: str | None = None  # from a page: `name_shown()` of the request as the page drew it


def decide(*, access: Access, approval_id: str, answer: Answer) -> Approval:
    grant = None
    with writing(run_id_of(access, approval_id)) as writer:
        if why_not := refusal(access, writer.run):
            raise Forbidden(why_not)
        approval = get_approval(access, approval_id)
        _require_pending(approval, access)
        _check(approval, answer)
        decisions = [*approvals_that_count(approval), _add_decision(writer, approval, access, answer)]
        exception = own_run_exception(writer.run) if writer.run.owner_id == access.user.id else ""
        details = {"reason": answer.reason, "exception": exception, "scope": answer.wish.scope}
        if answer.choice == Choice.DENY:
            closing.answer(writer, approval, ApprovalStatus.DENIED, access.user, **details)
        elif len(decisions) < approvals_needed(writer.run):
            closing.announce(writer, approval, "approval.partly_approved", access.user, **details)
        else:
            grant = _approve(
                writer,
                approval,
                decisions,
                access.user,
                reason=answer.reason,
                exception=exception,
                chosen_scope=answer.wish.scope,
            )
    if grant:
        _answer_those_covered(grant)
    return get_approval(access, approval_id)


def partly_approved() -> QuerySet[Approval]:
    has_decision = Exists(Decision.objects.filter(approval=OuterRef("pk")))
    return Approval.objects.filter(has_decision, status=ApprovalStatus.PENDING, expires_at__gt=Now())


def approve_those_with_enough() -> None:
    """Approve each request whose approvals have become enough, as when the policy now needs fewer people."""
    for candidate in with_decisions(partly_approved().select_related("run")):
        if len(approvals_that_count(candidate)) >= approvals_needed(candidate.run):
            with contextlib.suppress(NotFound):  # its run was deleted meanwhile
                _approve_if_enough(candidate.run_id, candidate.id)


def _approve_if_enough(run_id: str, approval_id: str) -> None:
    with writing(run_id) as writer:
        approval = with_decisions(partly_approved().filter(id=approval_id)).first()
        decisions = approvals_that_count(approval) if approval else []
        if approval is None or len(decisions) < approvals_needed(writer.run):
            return
        grant = _approve(writer, approval, decisions, SYSTEM, cause="its approvals are now enough for the policy")
    if grant:
        _answer_those_covered(grant)


def _approve(
    writer: RunWriter, approval: Approval, decisions: list[Decision], actor: Actor, **details: str
) -> Grant | None:
    closing.answer(writer, approval, ApprovalStatus.APPROVED, actor, scope=grants.narrowest_scope(decisions), **details)
    return grants.create(writer, approval, decisions)


def expire_overdue(writer: RunWriter) -> None:
    for approval in _pending(writer).filter(expires_at__lte=timezone.now()):
        closing.answer(writer, approval, ApprovalStatus.EXPIRED, SYSTEM)


def cancel_pending(writer: RunWriter, *, actor: Actor, only: Q | None = None) -> None:
    for approval in _pending(writer).filter(only or Q()):
        closing.close(writer, approval, ApprovalStatus.CANCELLED, actor)


def _check(approval: Approval, answer: Answer) -> None:
    if answer.digest != approval.digest:
        raise Conflict("The digest differs from this request's, so you decided on another action.")
    if answer.choice == Choice.APPROVE and answer.shown is not None:
        require_unchanged(approval, answer.shown)
    if answer.choice == Choice.APPROVE and (answer.is_question or answer.ends_turn):
        raise BadRequest("A question, or ending the turn, goes only with a denial.", param="decision")
    if answer.choice == Choice.DENY and answer.wish != GrantRequest():
        raise BadRequest("Only an approval can reach further than once.", param="scope")
    if approval.kind in (ActionKind.EXPORT, ActionKind.PORT) and (answer.is_question or answer.ends_turn):
        raise BadRequest("No agent waits for this request, so there is no turn to end and nobody to ask.")
    if answer.is_question and (answer.ends_turn or not answer.reason.strip()):
        raise BadRequest(
            "Write the question as the reason. The turn goes on, so that the agent can answer.", param="reason"
        )
    grants.check_wish(approval, answer.wish)


def _add_decision(writer: RunWriter, approval: Approval, access: Access, answer: Answer) -> Decision:
    decision = Decision(
        run=writer.run,
        approval=approval,
        reviewer=access.user,
        choice=answer.choice,
        digest=answer.digest,
        is_question=answer.is_question,
        ends_turn=answer.ends_turn,
        scope=answer.wish.scope,
        grant_seconds=answer.wish.seconds or grants.DEFAULT_SECONDS[answer.wish.scope],
    )
    decision.reason, decision.prefix = answer.reason, answer.wish.prefix
    writer.save(decision)
    return decision


def _answer_those_covered(grant: Grant) -> None:
    """Requests that were already waiting. One run is locked at a time."""
    waiting = Approval.objects.filter(status=ApprovalStatus.PENDING, run__project_id=grant.project_id)
    for run_id in {grant.run_id} if grant.scope == Scope.RUN else set(waiting.values_list("run_id", flat=True)):
        with contextlib.suppress(NotFound), writing(run_id) as writer:
            for approval in _pending(writer):
                asks = rule_on(writer.boundary, approval.action).verdict is Verdict.ASK
                if asks and (found := grants.covering(writer.run, approval.action, approval.risks)):
                    approval.grant_id = found.id
                    closing.answer(writer, approval, ApprovalStatus.APPROVED, SYSTEM, grant_id=found.id)


def _pending(writer: RunWriter) -> QuerySet[Approval]:
    return Approval.objects.filter(run=writer.run, status=ApprovalStatus.PENDING).select_related("item")


def _require_pending(approval: Approval, access: Access) -> None:
    for decision in sorted(approval.decisions.all(), key=lambda each: each.id, reverse=True):
        if approval.grant_id:
            break
        if decision.reviewer_id == access.user.id or approval.status in (
            ApprovalStatus.APPROVED,
            ApprovalStatus.DENIED,
        ):
            verb = "approved" if decision.choice == Choice.APPROVE else "denied"
            raise Conflict(f"{decision.reviewer.username} has already {verb} this request.")
    if not approval.is_pending:
        how = (
            " by a grant"
            if approval.grant_id
            else " by auto-review" * bool(approval.opinion and approval.opinion.has_decided)
        )
        raise Conflict(f"This request is no longer pending: it is {approval.status}{how}.")
    if approval.expires_at <= timezone.now():
        raise Conflict("This request is no longer pending: it is expired.")
