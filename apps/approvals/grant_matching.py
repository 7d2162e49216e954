"""Finding the grant that covers an action.

A grant covers an action if all of these hold:

- It is for this run or its project, and has neither expired nor been revoked.
- The action is the one that was approved, or starts with the grant's prefix.
- The action can reach no more in this run than it could where it was approved.
- Enough of the grant's approvers could approve the action today.
- The files that the grant pinned are unchanged.
"""

import contextlib
import shlex
from collections.abc import Iterator, Sequence

from django.db.models import F, Q
from django.utils import timezone

from apps.approvals.eligibility import BY_POLICY, EligibilityCache, able_to_approve, approvals_needed, own_run_exception
from apps.approvals.grants import COMMAND_KINDS
from apps.approvals.models import Grant, Scope, kind_of_request
from apps.approvals.shapes import GrantMatch
from apps.audit.log import SYSTEM
from apps.core.text import shorten
from apps.policy import prefixes
from apps.policy.actions import Action, ActionKind, Pin
from apps.policy.shell.named_files import named_paths
from apps.policy.verdicts import Ruling, Verdict
from apps.runs.models import Run
from apps.runs.selectors import boundary_of
from apps.runs.writer import RunWriter
from apps.sealing.keys import KeyGone
from sandgate_sandbox.places import WORKSPACE

# These fields of an action must equal those of the granted one. What the agent says about it plays no part.
COMPARED_FIELDS = {"kind", "workdir", "escalated", "host", "port", "in_setup", "credential"}


def find_grant(run: Run, action: Action, risks: Sequence[str] = ()) -> Grant | None:
    """Return the oldest grant that covers the action. Call this only if it would ask, so no grant beats a denial."""
    for grant in _matching_apart_from_pins(run, action, risks):
        if _has_same_pins(grant.cover, action):
            return grant
    return None


def why_not_covered(run: Run, action: Action, risks: Sequence[str]) -> str:
    """Name the files that keep a grant from covering this action. Return "" if that is not the cause."""
    if not action.pins:
        return ""
    grants = list(_matching_apart_from_pins(run, action, risks))
    if not grants:
        return ""
    granted_pins = set(grants[-1].cover.action.pinned)
    changed = [pin.path for pin in action.pinned if pin not in granted_pins]
    if not changed:
        return "A grant covered this command, but a file that it pinned is gone."
    return f"A grant covered this command, but these files have changed since: {shorten(', '.join(changed), 300)}."


def ruling_of(grant: Grant) -> Ruling:
    return Ruling(Verdict.ALLOW, f"Granted by {grant.owner.username} for the {grant.scope}, in {grant.id}.")


def record_use(writer: RunWriter, grant_id: str, subject_id: str) -> None:
    run = writer.run
    grants = Grant.objects.filter(id=grant_id)
    grants.update(use_count=F("use_count") + 1)
    exception = ""
    if grant := grants.filter(approver_ids__contains=[run.owner_id]).first():
        with contextlib.suppress(KeyGone):  # the grant is being erased
            exception = _owners_exception(grant, run, EligibilityCache())
    writer.audit("grant.used", actor=SYSTEM, subject_id=grant_id, exception=exception, by=subject_id)


def has_enough_approvers(grant: Grant, run: Run, facts: EligibilityCache | None = None) -> bool:
    """Return whether enough of the grant's makers could approve its action in this run today."""
    facts = facts or EligibilityCache()
    approver_ids = able_to_approve(run, kind_of_request(grant.cover.action), facts) & set(grant.approver_ids)
    if not _owners_exception(grant, run, facts):
        approver_ids.discard(run.owner_id)
    return len(approver_ids) >= approvals_needed(run, facts)


def _owners_exception(grant: Grant, run: Run, facts: EligibilityCache) -> str:
    """A grant for the project rests on its makers' role as reviewers, so `owner_approves` adds nothing to it."""
    exception = own_run_exception(run, kind_of_request(grant.cover.action), facts)
    if exception == BY_POLICY and grant.scope != Scope.RUN:
        return ""
    return exception


def _matching_apart_from_pins(run: Run, action: Action, risks: Sequence[str]) -> Iterator[Grant]:
    in_scope = Q(scope=Scope.PROJECT) | Q(run_id=run.id)
    active = Grant.objects.filter(in_scope, project_id=run.project_id, revoked_at=None, expires_at__gt=timezone.now())
    for grant in active.select_related("owner").order_by("id"):
        with contextlib.suppress(KeyGone):  # the grant is being erased
            if (
                _is_granted_action(grant.cover, action, risks)
                and _reaches_no_further(grant.cover, run)
                and has_enough_approvers(grant, run)
            ):
                yield grant


def _is_granted_action(match: GrantMatch, action: Action, risks: Sequence[str]) -> bool:
    granted = match.action
    if action.unpinned:
        return False
    if granted.model_dump(include=COMPARED_FIELDS) != action.model_dump(include=COMPARED_FIELDS):
        return False
    if match.prefix is None:
        return granted.command == action.command and granted.tty == action.tty
    has_no_new_risk = set(risks) <= set(match.risks)  # `git push` doesn't cover `git push --force`
    return prefixes.starts_with(action.script, match.prefix) and has_no_new_risk


def _reaches_no_further(match: GrantMatch, run: Run) -> bool:
    """The same command does more in a wider mode, or in a workspace that holds the server's real folders."""
    granted = match.action
    if granted.kind not in COMMAND_KINDS:
        return True
    is_bound_by_mode = granted.kind is ActionKind.COMMAND and not granted.escalated
    if is_bound_by_mode and not boundary_of(run).mode.is_within(match.mode):
        return False
    return set(run.environment.direct_sources) <= set(match.direct_sources)


def _has_same_pins(match: GrantMatch, action: Action) -> bool:
    if match.prefix is None:
        return set(match.action.pinned) == set(action.pinned)
    return _pins_bound_by_prefix(match.prefix, match.action) == _pins_bound_by_prefix(match.prefix, action)


def _pins_bound_by_prefix(prefix: list[str], action: Action) -> set[Pin]:
    """A prefix binds the files that it names, and all that the command runs without naming them."""
    named = named_paths(shlex.join(prefix), action.workdir or WORKSPACE)
    return {pin for pin in action.pinned if pin.via or pin.path in named}
