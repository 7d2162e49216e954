"""Who can decide a run's approvals."""

from django.db.models import QuerySet

from apps.accounts.access import Access, people, people_with
from apps.accounts.models import Role, User
from apps.accounts.second_factor import has_second_factor, with_second_factor
from apps.approvals.models import Approval, Decision
from apps.policy.versions import current_policy
from apps.runs.models import Run

NEEDS_SECOND_FACTOR = "This project requires a second factor of its reviewers. Set one up in your account's menu."
NOBODY_CAN_DECIDE = (
    "Nobody is able to decide this: the project has no active reviewer other than the run's owner. "
    "An admin can add one on the project's People page."
)


def own_run_exception(run: Run) -> str:
    """Why the owner may decide for their own run, or "" if they may not."""
    if run.is_tour:
        return "self_approval.tour"
    if list(people().values_list("id", flat=True)[:2]) == [run.owner_id]:
        return "self_approval.only_person"
    return ""


def refusal(access: Access, run: Run) -> str | None:
    """Why this user can't decide for this run, or None if they can."""
    is_own = run.owner_id == access.user.id
    if access.user.is_service:
        return "A service account never decides. Use a person's token."
    if not access.has(run.project_id, Role.REVIEWER) and not (is_own and run.is_tour):
        return "Deciding needs the role reviewer in the project."
    if is_own and not own_run_exception(run):
        return "Nobody decides for their own run. Another reviewer has to."
    if (
        not run.is_tour
        and current_policy(run.project_id)[1].require_second_factor
        and not has_second_factor(access.user)
    ):
        return NEEDS_SECOND_FACTOR
    return None


def approvals_needed(run: Run) -> int:
    return 1 if run.is_tour else current_policy(run.project_id)[1].approvals_required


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


def why_undecidable(run: Run) -> str:
    """Empty if there are enough people to approve its requests."""
    reviewers = people_with(Role.REVIEWER, run.project_id)
    if not own_run_exception(run):
        reviewers = reviewers.exclude(id=run.owner_id)
    if run.is_tour or (count := reviewers.count()) >= (needed := approvals_needed(run)):
        return ""
    too_few = f"The policy needs {needed} people to approve, and only {count} can. An admin can add a reviewer."
    return too_few if count else NOBODY_CAN_DECIDE


def anyone_can_decide(run: Run) -> bool:
    return not why_undecidable(run)
