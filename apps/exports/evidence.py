"""A request's pinned files and rehearsal. They are the workspace's bytes, so artifact review applies to them."""

from collections.abc import Sequence

from apps.accounts.access import Access
from apps.approvals.models import Approval, Evidence
from apps.exports.workspace import may_browse


def evidence_for(access: Access, approvals: Sequence[Approval]) -> dict[str, Evidence]:
    """By the approval's id. Each must have its run loaded."""
    runs = {(each.run.project_id, each.run.owner_id, each.run.is_tour): each.run for each in approvals}
    is_open = {key: may_browse(access, run) for key, run in runs.items()}
    shown = [each.id for each in approvals if is_open[each.run.project_id, each.run.owner_id, each.run.is_tour]]
    return {each.approval_id: each for each in Evidence.objects.filter(approval_id__in=shown)}
