"""A grant is dormant if it hasn't ended, but too few of those who made it could approve a request today."""

from collections.abc import Sequence

from apps.accounts.access import people_with
from apps.accounts.models import Role
from apps.accounts.second_factor import with_second_factor
from apps.approvals.eligibility import EligibilityCache, own_run_exception
from apps.approvals.models import Grant, Scope
from apps.runs.models import Run


def dormant_ids(grants: Sequence[Grant]) -> set[str]:
    """Return the ids of the dormant ones among these grants. The number of queries grows only with their projects."""
    facts = EligibilityCache()
    active = [grant for grant in grants if grant.state == "active"]
    project_ids = {grant.project_id for grant in active}
    reviewer_ids = {project_id: _able_reviewer_ids(project_id, facts) for project_id in project_ids}
    runs = Run.objects.in_bulk([grant.run_id for grant in active if grant.scope == Scope.RUN])
    dormant = set()
    for grant in active:
        approvers = reviewer_ids[grant.project_id] & set(grant.approver_ids)
        run = runs.get(grant.run_id) if grant.scope == Scope.RUN else None
        if run and run.owner_id in approvers and not own_run_exception(run, facts):
            approvers.remove(run.owner_id)
        if len(approvers) < facts.policy(grant.project_id).approvals_required:
            dormant.add(grant.id)
    return dormant


def _able_reviewer_ids(project_id: str, facts: EligibilityCache) -> set[str]:
    reviewers = people_with(Role.REVIEWER, project_id)
    if facts.policy(project_id).require_second_factor:
        reviewers = with_second_factor(reviewers)
    return set(reviewers.values_list("id", flat=True))
