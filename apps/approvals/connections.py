"""Requests for a connection, or for a credential's first use.

Unlike a call's request, one such request serves every connection to the same destination, or with the same credential.
Its decision stays **in force** until the turn ends.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from django.db.models import QuerySet
from django.utils import timezone

from apps.approvals import gate, grant_matching
from apps.approvals.models import Approval, ApprovalStatus
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import Boundary, decide
from apps.policy.verdicts import Ruling, Verdict
from apps.runs.models import ItemKind, Run
from apps.runs.writer import RunWriter

MAX_PENDING = 20


@dataclass(frozen=True)
class ConnectionRuling:
    """The ruling on a connection for now: the policy's, or where the policy asks, that of a reviewer or a grant."""

    ruling: Ruling
    approval_id: str = ""
    grant_id: str = ""


def current_rulings(run: Run, boundary: Boundary, actions: Iterable[Action]) -> dict[Action, ConnectionRuling]:
    """Return the current ruling on each action, without recording anything."""
    by_action = {action: ConnectionRuling(decide(boundary, action)) for action in actions}
    asking = [action for action, standing in by_action.items() if standing.ruling.verdict is Verdict.ASK]
    if not asking:
        return by_action
    approvals = {_sharing_key(approval.action): approval for approval in _in_force(run.id).order_by("id")}
    for action in asking:
        standing = by_action[action]
        if approval := approvals.get(_sharing_key(action)):
            standing = _as_decided(standing.ruling, approval)
        if standing.ruling.verdict is Verdict.ASK:
            standing = _as_granted(run, action) or standing
        by_action[action] = standing
    return by_action


def admit(writer: RunWriter, action: Action, *, subject_id: str, waited_for: str = "") -> ConnectionRuling:
    """Judge a connection, record the ruling, and open a request if it needs one.

    `waited_for` is the id of the request for which the connection has been held so far, if any.
    """
    standing = current_rulings(writer.run, writer.boundary, [action])[action]
    if standing.ruling.verdict is Verdict.ASK and not standing.approval_id:
        if waited_for:  # the turn ended, or the run was stopped
            standing = _denied(standing.ruling, "Its request ended without an approval.", waited_for)
        elif _in_force(writer.run.id).filter(status=ApprovalStatus.PENDING).count() >= MAX_PENDING:
            standing = _denied(standing.ruling, f"{MAX_PENDING} requests of this run wait for a reviewer already.")
        else:
            item = writer.add_marker(ItemKind.REQUEST)
            approval = gate.ask(writer, item, subject_id, action, standing.ruling)
            standing = replace(standing, approval_id=approval.id)
    if standing.grant_id:
        grant_matching.record_use(writer, standing.grant_id, subject_id)
    gate.record(writer, action, standing.ruling, subject_id=subject_id, approval_id=standing.approval_id)
    return standing


def end_turn(run_id: str) -> None:
    """Let the turn's decisions lapse. A credential stays approved, and a pending request stays open."""
    for approval in _in_force(run_id).exclude(status=ApprovalStatus.PENDING):
        is_approved_credential = approval.action.credential and approval.status == ApprovalStatus.APPROVED
        if not is_approved_credential:
            Approval.objects.filter(id=approval.id).update(used_at=timezone.now())


def _in_force(run_id: str) -> QuerySet[Approval]:
    decided_or_open = (ApprovalStatus.PENDING, ApprovalStatus.APPROVED, ApprovalStatus.DENIED, ApprovalStatus.EXPIRED)
    return Approval.objects.filter(
        run_id=run_id, kind=ActionKind.NETWORK, used_at=None, grant_id="", status__in=decided_or_open
    )


def _sharing_key(action: Action) -> object:
    """Return a value that is equal for the actions that share one request."""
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
