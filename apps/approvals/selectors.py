from django.db.models import Prefetch, Q, QuerySet

from apps.accounts.access import Access, people
from apps.accounts.models import Role
from apps.approvals.models import Approval, ApprovalStatus, Decision
from apps.core.errors import NotFound
from apps.runs.selectors import visible_to


def with_decisions(approvals: QuerySet[Approval]) -> QuerySet[Approval]:
    return approvals.prefetch_related(Prefetch("decisions", Decision.objects.select_related("reviewer").order_by("id")))


def visible_approvals(access: Access) -> QuerySet[Approval]:
    visible = Approval.objects.filter(visible_to(access, "run__"))
    return with_decisions(visible.select_related("run__owner", "run__project", "item"))


def get_approval(access: Access, approval_id: str) -> Approval:
    approval = visible_approvals(access).filter(id=approval_id).first()
    if approval is None:
        raise NotFound(f"There is no approval '{approval_id}'.")
    return approval


def count_awaiting(access: Access) -> int:
    """The pending requests that this person can decide."""
    reviewed = Q(run__project_id__in=access.project_ids(Role.REVIEWER))
    if people().exclude(id=access.user.id).exists():
        reviewed &= ~Q(run__owner=access.user)
    own_tour = Q(run__owner=access.user, run__is_tour=True, run__project_id__in=access.project_ids())
    pending = Approval.objects.filter(reviewed | own_tour, status=ApprovalStatus.PENDING)
    return pending.exclude(decisions__reviewer=access.user).count()
