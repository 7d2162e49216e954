"""The ways in which a pending approval ends."""

from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.accounts.access import Access
from apps.approvals.deciders import approvals_needed, own_run_exception, refusal
from apps.approvals.models import Approval, ApprovalStatus, Choice, Decision
from apps.approvals.selectors import get_approval
from apps.audit.log import SYSTEM, Actor
from apps.core.errors import Conflict, Forbidden
from apps.core.hints import announce_on_commit
from apps.runs.models import EventKind, ItemKind
from apps.runs.turns import resume_if_waiting
from apps.runs.writer import RunWriter, writing

MAX_REASON_LENGTH = 4000


def decide(*, access: Access, approval_id: str, choice: Choice, digest: str, reason: str) -> Approval:
    with writing(get_approval(access, approval_id).run_id) as writer:
        if why_not := refusal(access, writer.run):
            raise Forbidden(why_not)
        approval = get_approval(access, approval_id)
        _require_pending(approval, access)
        if digest != approval.digest:
            raise Conflict("The digest differs from this request's, so you decided on another action.")
        decision = Decision(run=writer.run, approval=approval, reviewer=access.user, choice=choice, digest=digest)
        decision.reason = reason
        writer.save(decision)
        exception = own_run_exception(writer.run) if writer.run.owner_id == access.user.id else ""
        status = ApprovalStatus.APPROVED if choice == Choice.APPROVE else ApprovalStatus.DENIED
        if choice == Choice.APPROVE and len(approval.decisions.all()) + 1 < approvals_needed(writer.run):
            _announce(writer, approval, "approval.partly_approved", access.user, reason=reason, exception=exception)
        else:
            _close(writer, approval, status, access.user, reason=reason, exception=exception)
            _resume_for(writer, approval)
    return get_approval(access, approval_id)


def expire_overdue(writer: RunWriter) -> None:
    for approval in _pending(writer).filter(expires_at__lte=timezone.now()):
        _close(writer, approval, ApprovalStatus.EXPIRED, SYSTEM)
        _resume_for(writer, approval)


def cancel_pending(writer: RunWriter, *, actor: Actor, only: Q | None = None) -> None:
    for approval in _pending(writer).filter(only or Q()):
        _close(writer, approval, ApprovalStatus.CANCELLED, actor)


def _resume_for(writer: RunWriter, approval: Approval) -> None:
    if approval.item.kind != ItemKind.REQUEST:  # a turn waits only for its calls
        resume_if_waiting(writer)


def _pending(writer: RunWriter) -> QuerySet[Approval]:
    return Approval.objects.filter(run=writer.run, status=ApprovalStatus.PENDING).select_related("item")


def _require_pending(approval: Approval, access: Access) -> None:
    for decision in sorted(approval.decisions.all(), key=lambda each: each.id, reverse=True):
        if decision.reviewer_id == access.user.id or approval.status in (
            ApprovalStatus.APPROVED,
            ApprovalStatus.DENIED,
        ):
            verb = "approved" if decision.choice == Choice.APPROVE else "denied"
            raise Conflict(f"{decision.reviewer.username} has already {verb} this request.")
    if not approval.is_pending:
        raise Conflict(f"This request is no longer pending: it is {approval.status}.")
    if approval.expires_at <= timezone.now():
        raise Conflict("This request is no longer pending: it is expired.")


def _close(writer: RunWriter, approval: Approval, status: ApprovalStatus, actor: Actor, **details: str) -> None:
    approval.status, approval.closed_at = status, timezone.now()
    writer.save(approval)
    _announce(writer, approval, f"approval.{status}", actor, **details)


def _announce(writer: RunWriter, approval: Approval, action: str, actor: Actor, **details: str) -> None:
    writer.emit(EventKind.ITEM_CHANGED, approval.item)
    writer.audit(action, actor=actor, subject_id=approval.id, digest=approval.digest, **details)
    announce_on_commit(writer.run.project_id)
