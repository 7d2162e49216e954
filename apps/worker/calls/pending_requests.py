"""Keeping the requests of waiting calls true to the workspace, as the calls before them change it."""

from collections.abc import Sequence

from django.utils import timezone

from apps.approvals import gate
from apps.approvals.models import Approval, ApprovalStatus, RehearsalState
from apps.core.hints import Hint
from apps.policy.actions import ActionKind
from apps.runs.models import ToolCall
from apps.runs.writer import RunWriter


def refresh_requests(writer: RunWriter, waiting: Sequence[ToolCall], inspector: gate.Inspector) -> None:
    """Replace each request whose pinned files have changed, and have the worker's examiner look at them all."""
    pending = Approval.objects.filter(run=writer.run, status=ApprovalStatus.PENDING).select_related("item")
    by_approval_id = {call.approval_id: call for call in waiting}
    writer.flush()
    for approval in pending.filter(id__in=by_approval_id):
        gate.replace_if_stale(writer, by_approval_id[approval.id], approval, inspector)

    writer.flush()
    # Only people decide a pull request.
    due = pending.filter(id__in=[call.approval_id for call in waiting]).exclude(kind=ActionKind.PULL_REQUEST)
    if not writer.run.auto_review:
        due = due.filter(rehearsal_state__in=[RehearsalState.PENDING, RehearsalState.READY])
    if due.update(examination_due=timezone.now()):
        writer.send_hint(Hint.EXAMINATION_CHANGED, writer.run.host_id)
