"""Grants: making one from a request's decisions, finding the one that covers an action, and revoking."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals.deciders import able_to_approve, approvals_needed, own_run_exception
from apps.approvals.models import Approval, Decision, Grant, Scope
from apps.approvals.shapes import GrantMatch
from apps.audit import log as audit
from apps.audit.log import SYSTEM, Actor
from apps.audit.models import Entry
from apps.core.errors import BadRequest, NotFound
from apps.core.hints import Hint, send_hint
from apps.core.paths import WORKSPACE
from apps.core.text import shorten
from apps.policy import prefixes
from apps.policy.actions import Action, ActionKind, Pin
from apps.policy.decide import Ruling, Verdict
from apps.policy.shell.named_files import named_paths
from apps.runs.models import Run, ToolCall
from apps.runs.selectors import OVERSEERS, boundary_of, visible_runs
from apps.runs.writer import RunWriter
from apps.sealing.keys import KeyGone
from apps.sealing.owners import under_new_key

DEFAULT_SECONDS = {Scope.ONCE: 0, Scope.RUN: 3600, Scope.PROJECT: 7 * 86400}
MAX_SECONDS = 90 * 86400
COMMANDS = (ActionKind.COMMAND, ActionKind.SETUP)
# What makes two actions the same, whatever the agent says of them
CONTEXT = {"kind", "workdir", "escalated", "host", "port", "in_setup", "credential"}


@dataclass(frozen=True)
class GrantRequest:
    """How far a reviewer wants an approval to reach."""

    scope: Scope = Scope.ONCE
    seconds: int | None = None
    prefix: list[str] | None = None


def why_not_grantable(approval: Approval) -> str:
    action = approval.action
    if approval.run.is_tour:
        return "The tour's requests are approved once."
    if action.kind not in (*COMMANDS, ActionKind.NETWORK) or action.credential:
        return "Only a command or a connection can be granted."
    if prefixes.runs_bare_interpreter(action.script):
        return "A bare shell or interpreter runs whatever it is given, so it is never granted."
    if action.unpinned:
        return "Not all that it runs could be pinned, so it can only be approved once."
    return ""


def check_wish(approval: Approval, wish: GrantRequest) -> None:
    if wish.scope == Scope.ONCE:
        if wish.seconds or wish.prefix is not None:
            raise BadRequest("An expiry or a prefix needs the scope 'run' or 'project'.", param="scope")
    elif why_not := why_not_grantable(approval):
        raise BadRequest(why_not, param="scope")
    elif wish.prefix is not None and not prefixes.starts_with(approval.action.script, wish.prefix):
        raise BadRequest(
            "A prefix must begin every command of a script of plain words, as this one must be.", param="prefix"
        )
    elif wish.prefix is not None and not prefixes.is_narrow(wish.prefix):
        raise BadRequest("That prefix would grant a shell, an interpreter or any command at all.", param="prefix")


def narrowest_scope(decisions: Sequence[Decision]) -> Scope:
    return min((Scope(each.scope) for each in decisions), key=list(Scope).index)


def create(writer: RunWriter, approval: Approval, decisions: Sequence[Decision]) -> Grant | None:
    """It is the narrowest of what the approvers asked for, so each of them has agreed to all of it."""
    scope = narrowest_scope(decisions)
    if scope == Scope.ONCE:
        return None
    asked = [each.prefix or [] for each in decisions]
    grant = Grant(
        project_id=writer.run.project_id,
        scope=scope,
        run_id=approval.run_id,
        approval_id=approval.id,
        owner=decisions[0].reviewer,
        approver_ids=[each.reviewer_id for each in decisions],
        expires_at=timezone.now() + timedelta(seconds=min(each.grant_seconds for each in decisions)),
    )
    with under_new_key(grant.id):
        action = approval.action.model_copy(update={"justification": None})
        grant.cover = GrantMatch(
            action=action,
            prefix=max(asked, key=len) if all(asked) else None,
            risks=approval.risks,
            mode=writer.boundary.mode,
            direct_sources=writer.run.environment.direct_sources,
        )
        grant.save(force_insert=True)
        writer.audit(
            "grant.created", actor=decisions[-1].reviewer, subject_id=grant.id, scope=scope, covers=grant.summary
        )
    return grant


def covering(run: Run, action: Action, risks: Sequence[str] = ()) -> Grant | None:
    """Call this only for an action that would ask, so that no grant beats a denial."""
    return next((grant for grant in _in_force(run, action, risks) if _has_same_pins(grant.cover, action)), None)


def why_not_covered(run: Run, action: Action, risks: Sequence[str]) -> str:
    """Name the files that keep a grant from covering this action. Return "" if that is not the cause."""
    if not action.pins or not (grants := list(_in_force(run, action, risks))):
        return ""
    granted = set(grants[-1].cover.action.pinned)
    changed = [pin.path for pin in action.pinned if pin not in granted]
    if not changed:
        return "A grant covered this command, but a file that it pinned is gone."
    return f"A grant covered this command, but these files have changed since: {shorten(', '.join(changed), 300)}."


def _in_force(run: Run, action: Action, risks: Sequence[str]) -> Iterator[Grant]:
    """Yield the grants that cover the action, if its pinned files are left aside."""
    in_scope = Q(scope=Scope.PROJECT) | Q(run_id=run.id)
    active = Grant.objects.filter(in_scope, project_id=run.project_id, revoked_at=None, expires_at__gt=timezone.now())
    for grant in active.select_related("owner").order_by("id"):
        with contextlib.suppress(KeyGone):  # it is being erased
            if (
                _covers(grant.cover, action, risks)
                and _reaches_no_further(grant.cover, run)
                and _has_standing(grant, run)
            ):
                yield grant


def ruling_of(grant: Grant) -> Ruling:
    return Ruling(Verdict.ALLOW, f"Granted by {grant.owner.username} for the {grant.scope}, in {grant.id}.")


def record_use(writer: RunWriter, grant_id: str, subject_id: str) -> None:
    grant = Grant.objects.filter(id=grant_id)
    grant.update(use_count=F("use_count") + 1)
    is_own = grant.filter(approver_ids__contains=[writer.run.owner_id]).exists()
    writer.audit(
        "grant.used",
        actor=SYSTEM,
        subject_id=grant_id,
        exception=own_run_exception(writer.run) if is_own else "",
        by=subject_id,
    )


def visible_grants(access: Access) -> QuerySet[Grant]:
    return Grant.objects.filter(project_id__in=access.project_ids(*OVERSEERS)).select_related("owner", "project")


def get_grant(access: Access, grant_id: str) -> Grant:
    if grant := visible_grants(access).filter(id=grant_id).first():
        return grant
    raise NotFound(f"There is no grant '{grant_id}'.")


def get_grant_to_read(access: Access, grant_id: str) -> Grant:
    """A member can also read a grant that was made in a run of theirs, or that answered for one."""
    grant = Grant.objects.filter(id=grant_id).select_related("owner", "project").first()
    if grant and (access.has(grant.project_id, *OVERSEERS) or _concerns_visible_run(access, grant)):
        return grant
    raise NotFound(f"There is no grant '{grant_id}'.")


def uses_of(access: Access, grant_id: str) -> QuerySet[Entry]:
    """Return the grant's uses in the runs that this person can see."""
    overseen = Q(project_id__in=access.project_ids(*OVERSEERS))
    own = Q(run_id__in=visible_runs(access).filter(owner=access.user).values("id"))
    return Entry.objects.filter(overseen | own, subject_id=grant_id, action="grant.used")


def _concerns_visible_run(access: Access, grant: Grant) -> bool:
    runs = visible_runs(access).filter(project_id=grant.project_id)
    # A call or a request names its grant before the use is recorded.
    mentions = (
        runs.filter(id=grant.run_id),
        uses_of(access, grant.id),
        ToolCall.objects.filter(run__in=runs, grant_id=grant.id),
        Approval.objects.filter(run__in=runs, grant_id=grant.id),
    )
    return any(each.exists() for each in mentions)


@transaction.atomic
def revoke(*, access: Access, grant_id: str) -> Grant:
    grant = get_grant(access, grant_id)
    access.require(grant.project_id, Role.REVIEWER)
    if Grant.objects.filter(id=grant.id, revoked_at=None).update(
        revoked_at=timezone.now(), revoked_by=access.user.username
    ):
        _record_revocation(grant, access.user)
    return get_grant(access, grant_id)


def erase_made_in(run_id: str, *, actor: Actor) -> None:
    """They hold the run's content."""
    for grant in Grant.objects.filter(run_id=run_id):
        if grant.state == "active":
            _record_revocation(grant, actor)
        grant.erase()


def _record_revocation(grant: Grant, actor: Actor) -> None:
    audit.record("grant.revoked", actor=actor, project_id=grant.project_id, subject_id=grant.id)
    send_hint(Hint.PROJECT_CHANGED, grant.project_id)


def _covers(cover: GrantMatch, action: Action, risks: Sequence[str]) -> bool:
    granted = cover.action
    if action.unpinned or granted.model_dump(include=CONTEXT) != action.model_dump(include=CONTEXT):
        return False
    if cover.prefix is None:
        return (granted.command, granted.tty) == (action.command, action.tty)
    has_no_new_risk = set(risks) <= set(cover.risks)  # `git push` doesn't cover `git push --force`
    return prefixes.starts_with(action.script, cover.prefix) and has_no_new_risk


def _has_same_pins(cover: GrantMatch, action: Action) -> bool:
    if cover.prefix is None:
        return set(cover.action.pinned) == set(action.pinned)
    return _pins_of_prefix(cover.prefix, cover.action) == _pins_of_prefix(cover.prefix, action)


def _reaches_no_further(cover: GrantMatch, run: Run) -> bool:
    """The same words do more in a wider mode, or in a workspace that holds the server's real folders."""
    if cover.action.kind not in COMMANDS:
        return True
    is_in_mode = cover.action.kind is ActionKind.COMMAND and not cover.action.escalated
    is_wider = is_in_mode and not boundary_of(run).mode.is_within(cover.mode)
    return not is_wider and set(run.environment.direct_sources) <= set(cover.direct_sources)


def _pins_of_prefix(prefix: list[str], action: Action) -> set[Pin]:
    """A prefix binds the files that it names, and all that the command runs without naming them."""
    named = named_paths(shlex.join(prefix), action.workdir or WORKSPACE)
    return {pin for pin in action.pinned if pin.via or pin.path in named}


def _has_standing(grant: Grant, run: Run) -> bool:
    """Enough of its approvers could approve this run's request today."""
    return able_to_approve(run).filter(id__in=grant.approver_ids).count() >= approvals_needed(run)
