"""Who can decide a run's requests, and how many of them must approve."""

from functools import cache

from django.db.models import QuerySet

from apps.accounts.access import Access, people, people_with
from apps.accounts.models import Role, User
from apps.accounts.second_factor import has_second_factor, with_second_factor
from apps.accounts.tokens import TOKEN_BYPASSES_SECOND_FACTOR
from apps.approvals.models import Approval, Decision
from apps.policy.document import Policy
from apps.policy.versions import current_policy
from apps.runs.models import Run

NEEDS_SECOND_FACTOR = "This project requires a second factor of its reviewers. Set one up in your account's menu."
NOBODY_CAN_DECIDE = (
    "Nobody is able to decide this: the project has no active reviewer other than the run's owner. "
    "An admin can add one on the project's People page."
)


class EligibilityCache:
    """A cache of the queries that this module makes. The rows of a list share one, so that each query runs once."""

    def __init__(self) -> None:
        self.policy = cache(_policy_of)
        self.reviewer_ids = cache(_reviewer_ids)
        self.only_person_id = cache(_only_person_id)
        self.has_second_factor = cache(has_second_factor)


def _policy_of(project_id: str) -> Policy:
    _, policy = current_policy(project_id)
    return policy


def _reviewer_ids(project_id: str) -> set[str]:
    return set(people_with(Role.REVIEWER, project_id).values_list("id", flat=True))


def _only_person_id() -> str | None:
    """Return the id of the installation's only person, or None if it doesn't have exactly one."""
    ids = list(people().values_list("id", flat=True)[:2])
    return ids[0] if len(ids) == 1 else None


def own_run_exception(run: Run, facts: EligibilityCache | None = None) -> str:
    """Return why the owner may decide for their own run, as the audit log names it, or "" if they may not."""
    if run.is_tour:
        return "self_approval.tour"
    facts = facts or EligibilityCache()
    if facts.only_person_id() == run.owner_id:
        return "self_approval.only_person"
    return ""


def why_cannot_decide(access: Access, run: Run, facts: EligibilityCache | None = None) -> str | None:
    """Return why this user can't decide for this run, or None if they can."""
    facts = facts or EligibilityCache()
    is_own = run.owner_id == access.user.id
    is_own_tour = is_own and run.is_tour
    if access.user.is_service:
        return "A service account never decides. Use a person's token."
    if not access.has(run.project_id, Role.REVIEWER) and not is_own_tour:
        return "Deciding needs the role reviewer in the project."
    if is_own and not own_run_exception(run, facts):
        return "Nobody decides for their own run. Another reviewer has to."
    needs_second_factor = not run.is_tour and facts.policy(run.project_id).require_second_factor
    if needs_second_factor and not facts.has_second_factor(access.user):
        return NEEDS_SECOND_FACTOR
    if needs_second_factor and access.bypasses_second_factor:
        return TOKEN_BYPASSES_SECOND_FACTOR
    return None


def approvals_needed(run: Run, facts: EligibilityCache | None = None) -> int:
    if run.is_tour:
        return 1
    facts = facts or EligibilityCache()
    return facts.policy(run.project_id).approvals_required


def able_to_approve(run: Run) -> QuerySet[User]:
    """Return the people whose earlier approval, or grant, counts for this run today."""
    reviewers = people_with(Role.REVIEWER, run.project_id)
    if run.is_tour or not own_run_exception(run):
        reviewers = reviewers.exclude(id=run.owner_id)
    if _policy_of(run.project_id).require_second_factor:
        reviewers = with_second_factor(reviewers)
    return reviewers


def approvals_that_count(approval: Approval) -> list[Decision]:
    """Return the decisions of reviewers who could still approve. The request must be pending, so none is a denial."""
    decisions = approval.decisions.all()
    if not decisions:
        return []
    able_ids = set(able_to_approve(approval.run).values_list("id", flat=True))
    return [each for each in decisions if each.reviewer_id in able_ids]


def why_undecidable(run: Run, facts: EligibilityCache | None = None) -> str:
    """Return why the run's requests can't be approved, or "" if there are enough people to do so."""
    if run.is_tour:
        return ""
    facts = facts or EligibilityCache()
    barred_ids = set() if own_run_exception(run, facts) else {run.owner_id}
    count = len(facts.reviewer_ids(run.project_id) - barred_ids)
    needed = approvals_needed(run, facts)
    if count >= needed:
        return ""
    if count == 0:
        return NOBODY_CAN_DECIDE
    return f"The policy needs {needed} people to approve, and only {count} can. An admin can add a reviewer."
