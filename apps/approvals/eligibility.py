"""Who can decide a run's requests, and how many of them must approve.

Reviewers decide for other people's runs. A run's owner decides only under an **exception**, which the audit log names.
"""

from functools import cache

from apps.accounts.access import Access, people, people_with
from apps.accounts.models import Role
from apps.accounts.second_factor import has_second_factor, with_second_factor
from apps.accounts.tokens import TOKEN_BYPASSES_SECOND_FACTOR
from apps.approvals.models import Approval, Decision
from apps.policy.actions import ActionKind
from apps.policy.document import Policy
from apps.policy.versions import current_policy
from apps.runs.models import Run

NEEDS_ROLE = "Deciding needs the role reviewer in the project."
NEEDS_SECOND_FACTOR = "This project requires a second factor of its reviewers. Set one up in your account's menu."
NOBODY_CAN_DECIDE = (
    "Nobody is able to decide this: the project has no active reviewer other than the run's owner. "
    "An admin can add one on the project's People page."
)

IN_TOUR = "self_approval.tour"
AS_ONLY_PERSON = "self_approval.only_person"
BY_POLICY = "self_approval.owner_approves"
# These carry the workspace's files out, which is what artifact review is there to check.
EXPORTING_KINDS = (ActionKind.PUSH, ActionKind.PULL_REQUEST, ActionKind.REQUEST)


class EligibilityCache:
    """A cache of the queries that this module makes. The rows of a list share one, so that each query runs once."""

    def __init__(self) -> None:
        self.policy = cache(_policy_of)
        self.ids_with = cache(_ids_with)
        self.only_person_id = cache(_only_person_id)
        self.has_second_factor = cache(has_second_factor)
        self.ids_with_second_factor = cache(_ids_with_second_factor)


def _policy_of(project_id: str) -> Policy:
    _, policy = current_policy(project_id)
    return policy


def _ids_with(role: Role, project_id: str) -> set[str]:
    return set(people_with(role, project_id).values_list("id", flat=True))


def _ids_with_second_factor() -> set[str]:
    return set(with_second_factor(people()).values_list("id", flat=True))


def _only_person_id() -> str | None:
    """Return the id of the installation's only person, or None if it doesn't have exactly one."""
    ids = list(people().values_list("id", flat=True)[:2])
    return ids[0] if len(ids) == 1 else None


def lets_owner_decide(policy: Policy, kind: str) -> bool:
    if policy.artifact_review and kind in EXPORTING_KINDS and ActionKind.EXPORT not in policy.owner_approves:
        return False
    return kind in policy.owner_approves


def own_run_exception(run: Run, kind: str, facts: EligibilityCache | None = None) -> str:
    """Return why the owner may decide their run's requests of this kind, or "" if they may not."""
    if run.is_tour:
        return IN_TOUR
    facts = facts or EligibilityCache()
    if facts.only_person_id() == run.owner_id and run.owner_id in facts.ids_with(Role.REVIEWER, run.project_id):
        return AS_ONLY_PERSON
    if not lets_owner_decide(facts.policy(run.project_id), kind):
        return ""
    return BY_POLICY if run.owner_id in facts.ids_with(Role.MEMBER, run.project_id) else ""


def exception_used_by(user_id: str, run: Run, kind: str, facts: EligibilityCache | None = None) -> str:
    """Return the exception under which this person would decide, or "" if the run isn't theirs or there is none."""
    return own_run_exception(run, kind, facts) if run.owner_id == user_id else ""


def why_cannot_decide(access: Access, run: Run, kind: str, facts: EligibilityCache | None = None) -> str | None:
    """Return why this user can't decide the run's requests of this kind, or None if they can."""
    facts = facts or EligibilityCache()
    if access.user.is_service:
        return "A service account never decides. Use a person's token."
    if run.owner_id == access.user.id:
        if not own_run_exception(run, kind, facts):
            return _why_not_as_owner(access, run, kind, facts.policy(run.project_id))
    elif not access.has(run.project_id, Role.REVIEWER):
        return NEEDS_ROLE
    needs_second_factor = not run.is_tour and facts.policy(run.project_id).require_second_factor
    if needs_second_factor and not facts.has_second_factor(access.user):
        return NEEDS_SECOND_FACTOR
    if needs_second_factor and access.bypasses_second_factor:
        return TOKEN_BYPASSES_SECOND_FACTOR
    return None


def _why_not_as_owner(access: Access, run: Run, kind: str, policy: Policy) -> str:
    if lets_owner_decide(policy, kind):
        return "Deciding for your own run needs the role member in the project."
    if kind in policy.owner_approves:
        return "This carries the workspace's files out, and artifact review is on. So a reviewer has to decide it."
    if policy.owner_approves:
        return f"The policy doesn't let a run's owner decide requests of the kind '{kind}'. A reviewer has to."
    if access.has(run.project_id, Role.REVIEWER):
        return "Nobody decides for their own run. Another reviewer has to."
    return NEEDS_ROLE


def approvals_needed(run: Run, facts: EligibilityCache | None = None) -> int:
    if run.is_tour:
        return 1
    facts = facts or EligibilityCache()
    return facts.policy(run.project_id).approvals_required


def able_to_approve(run: Run, kind: str, facts: EligibilityCache | None = None) -> set[str]:
    """Return the ids of the people whose earlier approval of such a request counts for this run today."""
    facts = facts or EligibilityCache()
    ids = _decider_ids(run, kind, facts)
    if run.is_tour:
        ids.discard(run.owner_id)
    if facts.policy(run.project_id).require_second_factor:
        ids &= facts.ids_with_second_factor()
    return ids


def _decider_ids(run: Run, kind: str, facts: EligibilityCache) -> set[str]:
    ids = facts.ids_with(Role.REVIEWER, run.project_id) - {run.owner_id}
    if own_run_exception(run, kind, facts):
        ids.add(run.owner_id)
    return ids


def approvals_that_count(approval: Approval) -> list[Decision]:
    """Return the decisions of people who could still approve. The request must be pending, so none is a denial."""
    decisions = approval.decisions.all()
    if not decisions:
        return []
    able_ids = able_to_approve(approval.run, approval.kind)
    return [each for each in decisions if each.reviewer_id in able_ids]


def why_undecidable(run: Run, kind: str, facts: EligibilityCache | None = None) -> str:
    """Return why the run's requests of this kind can't be approved, or "" if there are enough people to do so."""
    if run.is_tour:
        return ""
    facts = facts or EligibilityCache()
    count = len(_decider_ids(run, kind, facts))
    needed = approvals_needed(run, facts)
    if count >= needed:
        return ""
    if count == 0:
        return NOBODY_CAN_DECIDE
    return f"The policy needs {needed} people to approve, and only {count} can. An admin can add a reviewer."
