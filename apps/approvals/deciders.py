"""Who can decide a run's approvals."""

from functools import cache

from django.db.models import QuerySet

from apps.accounts.access import Access, people, people_with
from apps.accounts.models import Role, User
from apps.accounts.second_factor import has_second_factor, with_second_factor
from apps.accounts.tokens import TOKEN_BYPASSES_SECOND_FACTOR
from apps.approvals.models import Approval, Decision
from apps.policy.versions import current_policy
from apps.runs.models import Run

NEEDS_SECOND_FACTOR = "This project requires a second factor of its reviewers. Set one up in your account's menu."
NOBODY_CAN_DECIDE = (
    "Nobody is able to decide this: the project has no active reviewer other than the run's owner. "
    "An admin can add one on the project's People page."
)


class Facts:
    """What the answers here depend on, each read at most once. The rows of a list share one."""

    def __init__(self) -> None:
        self.policy = cache(lambda project_id: current_policy(project_id)[1])
        self.reviewer_ids = cache(lambda id: set(people_with(Role.REVIEWER, id).values_list("id", flat=True)))
        self.two_people = cache(lambda: list(people().values_list("id", flat=True)[:2]))
        self.has_second_factor = cache(has_second_factor)


def own_run_exception(run: Run, facts: Facts | None = None) -> str:
    """Why the owner may decide for their own run, or "" if they may not."""
    if run.is_tour:
        return "self_approval.tour"
    if (facts or Facts()).two_people() == [run.owner_id]:
        return "self_approval.only_person"
    return ""


def refusal(access: Access, run: Run, facts: Facts | None = None) -> str | None:
    """Why this user can't decide for this run, or None if they can."""
    is_own, facts = run.owner_id == access.user.id, facts or Facts()
    if access.user.is_service:
        return "A service account never decides. Use a person's token."
    if not access.has(run.project_id, Role.REVIEWER) and not (is_own and run.is_tour):
        return "Deciding needs the role reviewer in the project."
    if is_own and not own_run_exception(run, facts):
        return "Nobody decides for their own run. Another reviewer has to."
    needs_second_factor = not run.is_tour and facts.policy(run.project_id).require_second_factor
    if needs_second_factor and not facts.has_second_factor(access.user):
        return NEEDS_SECOND_FACTOR
    if needs_second_factor and access.bypasses_second_factor:
        return TOKEN_BYPASSES_SECOND_FACTOR
    return None


def approvals_needed(run: Run, facts: Facts | None = None) -> int:
    return 1 if run.is_tour else (facts or Facts()).policy(run.project_id).approvals_required


def able_to_approve(run: Run) -> QuerySet[User]:
    """Those whose earlier approval, or grant, counts for this run today."""
    reviewers = people_with(Role.REVIEWER, run.project_id)
    if run.is_tour or not own_run_exception(run):
        reviewers = reviewers.exclude(id=run.owner_id)
    return with_second_factor(reviewers) if current_policy(run.project_id)[1].require_second_factor else reviewers


def approvals_that_count(approval: Approval) -> list[Decision]:
    """Of a pending request, which has no denial."""
    given = list(approval.decisions.all())
    able = set(able_to_approve(approval.run).values_list("id", flat=True)) if given else set()
    return [each for each in given if each.reviewer_id in able]


def why_undecidable(run: Run, facts: Facts | None = None) -> str:
    """Empty if there are enough people to approve its requests."""
    if run.is_tour:
        return ""
    facts = facts or Facts()
    barred = set() if own_run_exception(run, facts) else {run.owner_id}
    if (count := len(facts.reviewer_ids(run.project_id) - barred)) >= (needed := approvals_needed(run, facts)):
        return ""
    too_few = f"The policy needs {needed} people to approve, and only {count} can. An admin can add a reviewer."
    return too_few if count else NOBODY_CAN_DECIDE
