"""A request's pinned files and rehearsal. They are the workspace's bytes, so artifact review applies to them."""

from collections.abc import Sequence

from apps.accounts.access import Access
from apps.approvals.deciders import Facts
from apps.approvals.models import Approval, Evidence
from apps.exports.workspace import may_browse


def evidence_for(access: Access, approvals: Sequence[Approval], facts: Facts) -> dict[str, Evidence]:
    """By the approval's id. Each must have its run loaded."""
    shown = [each.id for each in approvals if may_browse(access, each.run, facts)]
    return {each.approval_id: each for each in Evidence.objects.filter(approval_id__in=shown)}
