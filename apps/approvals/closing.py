"""Closing a request, and telling the audit log, webhooks and open pages that it has changed."""

from django.utils import timezone

from apps.approvals.models import Approval, ApprovalStatus, RehearsalState
from apps.audit.log import Actor
from apps.core.hints import Hint, send_hint
from apps.runs import webhook_events
from apps.runs.models import EventKind, ItemKind
from apps.runs.turns import resume_if_waiting
from apps.runs.writer import RunWriter


def close(writer: RunWriter, approval: Approval, status: ApprovalStatus, actor: Actor, **details: str) -> None:
    """Give a request its final status. `details` go into the audit entry."""
    approval.status = status
    approval.closed_at = timezone.now()
    if approval.rehearsal_state == RehearsalState.PENDING:
        approval.rehearsal_state = RehearsalState.SKIPPED
    if approval.examination_due:
        approval.examination_due = None
        send_hint(Hint.EXAMINATION_CHANGED, writer.run.host_id)  # the worker then ends the rehearsal
    writer.save(approval)
    writer.save(webhook_events.of_approval(writer.run, status, approval.id, approval.kind))
    announce(writer, approval, f"approval.{status}", actor, **details)


def close_and_resume(
    writer: RunWriter, approval: Approval, status: ApprovalStatus, actor: Actor, **details: str
) -> None:
    """Close a request, and resume the turn that waits for it."""
    close(writer, approval, status, actor, **details)
    if approval.item.kind != ItemKind.REQUEST:  # a turn waits only for its calls
        resume_if_waiting(writer)


def announce(writer: RunWriter, approval: Approval, audit_action: str, actor: Actor, **details: str) -> None:
    writer.emit(EventKind.ITEM_CHANGED, approval.item)
    writer.audit(audit_action, actor=actor, subject_id=approval.id, digest=approval.digest, **details)
    send_hint(Hint.PROJECT_CHANGED, writer.run.project_id)
