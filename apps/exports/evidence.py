"""An approval's pinned files and rehearsal. They are the workspace's bytes, so artifact review applies to them."""

from collections.abc import Sequence

from apps.accounts.access import Access
from apps.approvals.eligibility import EligibilityCache
from apps.approvals.models import Approval, Evidence
from apps.exports.workspace import may_browse


def evidence_for(access: Access, approvals: Sequence[Approval], facts: EligibilityCache) -> dict[str, Evidence]:
    """Return the evidence that this person may see, by its approval's id. Each approval must have its run loaded."""
    visible_ids = [approval.id for approval in approvals if may_browse(access, approval.run, facts)]
    return {evidence.approval_id: evidence for evidence in Evidence.objects.filter(approval_id__in=visible_ids)}
