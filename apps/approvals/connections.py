"""Requests for what the proxy sees: a connection, a credential's first use, an HTTP request or a push.

Unlike a call's request, such a request is not tied to whoever opened it, since that program may give up and try again.
It serves every action with the same **sharing key**, for as long as it is **in force**:

- A decision on a connection is in force until the turn ends, and an approved credential for the whole run.
- An approved HTTP request or push is **single-use**: it is in force until it is spent, or for a day.
- Any denial is in force until the turn ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from apps.approvals import closing, gate, grant_matching
from apps.approvals.models import Approval, ApprovalStatus
from apps.approvals.shapes import PinnedFiles
from apps.audit.log import SYSTEM
from apps.policy.actions import PROXY_KINDS, Action, ActionKind
from apps.policy.decide import Boundary, decide
from apps.policy.verdicts import Ruling, Verdict
from apps.runs.models import ItemKind, Run
from apps.runs.writer import RunWriter

MAX_PENDING = 20
SINGLE_USE_KINDS = (ActionKind.REQUEST, ActionKind.PUSH)
UNSPENT_LIFETIME = timedelta(days=1)


@dataclass(frozen=True)
class ConnectionRuling:
    """The ruling on an action for now: the policy's, or where the policy asks, that of a reviewer or a grant."""

    ruling: Ruling
    approval_id: str = ""
    grant_id: str = ""


def current_rulings(run: Run, boundary: Boundary, actions: Sequence[Action]) -> list[ConnectionRuling]:
    """Return the current ruling on each action, without recording anything."""
    rulings = [decide(boundary, action) for action in actions]
    approvals = {}
    if any(ruling.verdict is Verdict.ASK for ruling in rulings):
        approvals = {_sharing_key(approval.action): approval for approval in _in_force(run.id).order_by("id")}
    standings = []
    for action, ruling in zip(actions, rulings, strict=True):
        standing = ConnectionRuling(ruling)
        if ruling.verdict is Verdict.ASK and (approval := approvals.get(_sharing_key(action))):
            standing = _as_decided(ruling, approval)
        if standing.ruling.verdict is Verdict.ASK and action.kind is ActionKind.NETWORK:
            standing = _as_granted(run, action) or standing
        standings.append(standing)
    return standings


def admit(
    writer: RunWriter, action: Action, *, subject_id: str, waited_for: str = "", contents: PinnedFiles | None = None
) -> ConnectionRuling:
    """Judge an action, record the ruling, and open a request if it needs one, which shows `contents`.

    `waited_for` is the id of the request for which the action has been held so far, if any.
    """
    [standing] = current_rulings(writer.run, writer.boundary, [action])
    if standing.ruling.verdict is Verdict.ASK and not standing.approval_id:
        if waited_for:
            standing = _denied(standing.ruling, _why_wait_ended(waited_for), waited_for)
        else:
            standing = _ask(writer, action, standing.ruling, subject_id, contents)
    if standing.grant_id:
        grant_matching.record_use(writer, standing.grant_id, subject_id)
    if standing.ruling.verdict is Verdict.ALLOW and standing.approval_id and action.kind in SINGLE_USE_KINDS:
        # The run's lock keeps two equal actions from both finding it unspent.
        Approval.objects.filter(id=standing.approval_id).update(used_at=timezone.now())
        writer.audit("approval.used", actor=SYSTEM, subject_id=standing.approval_id)
    gate.record(writer, action, standing.ruling, subject_id=subject_id, approval_id=standing.approval_id)
    return standing


def end_turn(run_id: str) -> None:
    """Let the decisions lapse that were only for the turn. A pending request stays open."""
    for approval in _in_force(run_id).exclude(status=ApprovalStatus.PENDING):
        outlasts_turn = approval.action.credential or approval.kind in SINGLE_USE_KINDS
        if not (outlasts_turn and approval.status == ApprovalStatus.APPROVED):
            Approval.objects.filter(id=approval.id).update(used_at=timezone.now())


def withdraw_unspent(run_id: str) -> None:
    """Let the approvals of pushes and HTTP requests lapse, so that none is sent if a stopped run is resumed."""
    _in_force(run_id).filter(kind__in=SINGLE_USE_KINDS, status=ApprovalStatus.APPROVED).update(used_at=timezone.now())


def _ask(
    writer: RunWriter, action: Action, ruling: Ruling, subject_id: str, contents: PinnedFiles | None
) -> ConnectionRuling:
    pending = _in_force(writer.run.id).filter(status=ApprovalStatus.PENDING)
    if action.kind is ActionKind.PUSH:
        # The agent has amended its work, so a reviewer shouldn't spend time on what it pushed before.
        for earlier in pending.filter(kind=ActionKind.PUSH):
            if _pushed_refs(earlier.action) == _pushed_refs(action):
                closing.close(writer, earlier, ApprovalStatus.CANCELLED, SYSTEM, cause="a later push replaced it")
    if pending.count() >= MAX_PENDING:
        return _denied(ruling, f"{MAX_PENDING} requests of this run wait for a reviewer already.")
    item = writer.add_marker(ItemKind.REQUEST)
    approval = gate.ask(writer, item, subject_id, action, ruling, contents)
    return ConnectionRuling(ruling, approval.id)


def _why_wait_ended(approval_id: str) -> str:
    if Approval.objects.filter(id=approval_id, status=ApprovalStatus.APPROVED, kind__in=SINGLE_USE_KINDS).exists():
        return "Its approval was for one use, and is no longer there for this one."
    return "Its request ended without an approval."  # The turn ended, or the run was stopped.


def _pushed_refs(action: Action) -> tuple[str | None, set[str]]:
    return action.repository, {ref.name for ref in action.refs or []}


def _in_force(run_id: str) -> QuerySet[Approval]:
    decided_or_open = (ApprovalStatus.PENDING, ApprovalStatus.APPROVED, ApprovalStatus.DENIED, ApprovalStatus.EXPIRED)
    approvals = Approval.objects.filter(
        run_id=run_id, kind__in=PROXY_KINDS, used_at=None, grant_id="", status__in=decided_or_open
    )
    too_old = timezone.now() - UNSPENT_LIFETIME
    return approvals.exclude(kind__in=SINGLE_USE_KINDS, status=ApprovalStatus.APPROVED, closed_at__lt=too_old)


def _sharing_key(action: Action) -> object:
    """Return a value that is equal for the actions that share one request."""
    if action.kind is ActionKind.PUSH:
        return action.repository, frozenset(action.refs or []), tuple(action.push_options or [])
    if action.kind is ActionKind.REQUEST:
        return action.method, action.destination, action.path, action.sha256
    return action.credential or (action.destination, action.in_setup)


def _as_decided(policy_ruling: Ruling, approval: Approval) -> ConnectionRuling:
    if approval.is_pending:
        return ConnectionRuling(policy_ruling, approval.id)
    if approval.status == ApprovalStatus.APPROVED:
        names = " and ".join(approval.decisions.order_by("id").values_list("reviewer__username", flat=True))
        return ConnectionRuling(Ruling(Verdict.ALLOW, f"Approved by {names or 'auto-review'}."), approval.id)
    return _denied(policy_ruling, gate.explain_denial(approval), approval.id)


def _as_granted(run: Run, action: Action) -> ConnectionRuling | None:
    if grant := grant_matching.find_grant(run, action):
        return ConnectionRuling(grant_matching.ruling_of(grant), grant_id=grant.id)
    return None


def _denied(policy_ruling: Ruling, because: str, approval_id: str = "") -> ConnectionRuling:
    return ConnectionRuling(Ruling(Verdict.DENY, because, policy_ruling.remedy), approval_id)
