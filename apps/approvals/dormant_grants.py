"""A grant is dormant if it hasn't ended, but too few of those who made it could approve a request today."""

import contextlib
from collections.abc import Sequence

from apps.accounts.models import Role
from apps.approvals.eligibility import EligibilityCache
from apps.approvals.grant_matching import has_enough_approvers
from apps.approvals.models import Grant, Scope
from apps.runs.models import Run
from apps.sealing.keys import KeyGone


def dormant_ids(grants: Sequence[Grant]) -> set[str]:
    """Return the ids of the dormant ones among these grants. The number of queries grows only with their projects."""
    facts = EligibilityCache()
    active = [grant for grant in grants if grant.state == "active"]
    runs = Run.objects.in_bulk([grant.run_id for grant in active if grant.scope == Scope.RUN])
    dormant = set()
    for grant in active:
        run = runs.get(grant.run_id) if grant.scope == Scope.RUN else None
        with contextlib.suppress(KeyGone):  # the grant is being erased
            is_in_force = has_enough_approvers(grant, run, facts) if run else _has_enough_reviewers(grant, facts)
            if not is_in_force:
                dormant.add(grant.id)
    return dormant


def _has_enough_reviewers(grant: Grant, facts: EligibilityCache) -> bool:
    policy = facts.policy(grant.project_id)
    approver_ids = facts.ids_with(Role.REVIEWER, grant.project_id) & set(grant.approver_ids)
    if policy.require_second_factor:
        approver_ids &= facts.ids_with_second_factor()
    return len(approver_ids) >= policy.approvals_required
