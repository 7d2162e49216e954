"""Reading the requests that a person may see."""

from collections.abc import Sequence

from django.db.models import Count, Exists, OuterRef, Prefetch, Q, QuerySet, prefetch_related_objects

from apps.accounts.access import Access, people
from apps.accounts.models import Role
from apps.approvals.eligibility import EligibilityCache, lets_owner_decide
from apps.approvals.models import Approval, ApprovalStatus, Decision, Grant, Scope
from apps.core.errors import NotFound
from apps.runs.selectors import may_see, visible_to


def with_decisions(approvals: QuerySet[Approval]) -> QuerySet[Approval]:
    return approvals.prefetch_related(_prefetch_decisions())


def _prefetch_decisions() -> "Prefetch[str]":
    return Prefetch("decisions", Decision.objects.select_related("reviewer").order_by("id"))


def visible_approvals(access: Access) -> QuerySet[Approval]:
    visible = Approval.objects.filter(visible_to(access, "run__"))
    return with_decisions(visible.select_related("run__owner", "run__project", "item"))


def get_approval(access: Access, approval_id: str) -> Approval:
    approval = _get_visible(access, approval_id)
    prefetch_related_objects([approval], _prefetch_decisions())
    return approval


def run_id_of(access: Access, approval_id: str) -> str:
    return _get_visible(access, approval_id).run_id


def _get_visible(access: Access, approval_id: str) -> Approval:
    approvals = Approval.objects.filter(run__is_erased=False).select_related("run__owner", "run__project", "item")
    approval = approvals.filter(id=approval_id).first() if approval_id.isidentifier() else None
    if approval is None or not may_see(access, approval.run):
        raise NotFound(f"There is no approval '{approval_id}'.")
    return approval


def grants_made_by(approvals: Sequence[Approval]) -> dict[str, Grant]:
    """Return the grants by the id of the approval that made each. The approvals must have their decisions loaded."""
    candidates = [approval for approval in approvals if _may_have_made_grant(approval)]
    grants = Grant.objects.filter(
        run_id__in={each.run_id for each in candidates}, approval_id__in=[each.id for each in candidates]
    )
    return {grant.approval_id: grant for grant in grants}


def _may_have_made_grant(approval: Approval) -> bool:
    return not approval.is_pending and any(each.scope != Scope.ONCE for each in approval.decisions.all())


def count_awaiting(access: Access) -> int:
    """Count the pending requests that this person can decide."""
    user_id = access.user.id
    is_own = Q(run__owner_id=user_id)
    is_only_person = ~Exists(people().exclude(id=user_id))
    reviewed = Q(run__project_id__in=access.project_ids(Role.REVIEWER)) & (~is_own | is_only_person)
    own_tour = is_own & Q(run__is_tour=True, run__project_id__in=access.project_ids())
    as_owner = is_own & Q(run__project_id__in=[] if access.user.is_service else access.project_ids(Role.MEMBER))
    has_decided = Exists(Decision.objects.filter(approval=OuterRef("pk"), reviewer_id=user_id))
    undecided = Approval.objects.filter(reviewed | own_tour | as_owner, ~has_decided, status=ApprovalStatus.PENDING)
    groups = undecided.values_list("run__project_id", "kind").annotate(
        total=Count("id"), whatever_the_policy=Count("id", filter=reviewed | own_tour)
    )
    facts = EligibilityCache()
    count = 0
    for project_id, kind, total, whatever_the_policy in groups:
        if total > whatever_the_policy and lets_owner_decide(facts.policy(project_id), kind):
            count += total
        else:
            count += whatever_the_policy
    return count
