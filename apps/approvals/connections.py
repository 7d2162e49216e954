"""Requests for a connection, or for a credential's first use. One request serves all who wait for the same."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from django.db.models import QuerySet
from django.utils import timezone

from apps.approvals import gate, grants
from apps.approvals.models import Approval, ApprovalStatus
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import Boundary, Ruling, Verdict, decide
from apps.runs.models import ItemKind, Run
from apps.runs.writer import RunWriter

MAX_PENDING = 20


@dataclass(frozen=True)
class Standing:
    """The policy's ruling, or where that asks, the reviewers' so far."""

    ruling: Ruling
    approval_id: str = ""
    grant_id: str = ""


def standings(run: Run, boundary: Boundary, actions: Iterable[Action]) -> dict[Action, Standing]:
    found = {action: Standing(decide(boundary, action)) for action in actions}
    if asking := [action for action, standing in found.items() if standing.ruling.verdict is Verdict.ASK]:
        approvals = {_subject(approval.action): approval for approval in _in_force(run.id).order_by("id")}
        for action in asking:
            if approval := approvals.get(_subject(action)):
                found[action] = _as_decided(found[action].ruling, approval)
            if found[action].ruling.verdict is Verdict.ASK and (grant := grants.covering(run, action)):
                found[action] = Standing(grants.ruling_of(grant), grant_id=grant.id)
    return found


def admit(writer: RunWriter, action: Action, *, subject_id: str, waited_for: str = "") -> Standing:
    """Judges and records it, and opens a request if it needs one."""
    standing = standings(writer.run, writer.boundary, [action])[action]
    if standing.ruling.verdict is Verdict.ASK and not standing.approval_id:
        if waited_for:  # the turn ended, or the run was stopped
            standing = _refusal(standing.ruling, "Its request ended without an approval.", waited_for)
        elif _in_force(writer.run.id).filter(status=ApprovalStatus.PENDING).count() >= MAX_PENDING:
            standing = _refusal(standing.ruling, f"{MAX_PENDING} requests of this run wait for a reviewer already.")
        else:
            item = writer.add_marker(ItemKind.REQUEST)
            standing = replace(standing, approval_id=gate.ask(writer, item, subject_id, action, standing.ruling).id)
    if standing.grant_id:
        grants.record_use(writer, standing.grant_id, subject_id)
    gate.record(writer, action, standing.ruling, subject_id=subject_id, approval_id=standing.approval_id)
    return standing


def end_turn(run_id: str) -> None:
    """Decisions lapse with the turn, but a credential stays approved. An open request stays open for the next."""
    for approval in _in_force(run_id).exclude(status=ApprovalStatus.PENDING):
        if not (approval.action.credential and approval.status == ApprovalStatus.APPROVED):
            Approval.objects.filter(id=approval.id).update(used_at=timezone.now())


def _in_force(run_id: str) -> QuerySet[Approval]:
    decided_or_open = (ApprovalStatus.PENDING, ApprovalStatus.APPROVED, ApprovalStatus.DENIED, ApprovalStatus.EXPIRED)
    return Approval.objects.filter(
        run_id=run_id, kind=ActionKind.NETWORK, used_at=None, grant_id="", status__in=decided_or_open
    )


def _subject(action: Action) -> object:
    return action.credential or (action.destination, action.in_setup)


def _as_decided(asked: Ruling, approval: Approval) -> Standing:
    if approval.is_pending:
        return Standing(asked, approval.id)
    if approval.status == ApprovalStatus.APPROVED:
        names = " and ".join(approval.decisions.order_by("id").values_list("reviewer__username", flat=True))
        return Standing(Ruling(Verdict.ALLOW, f"Approved by {names or 'auto-review'}."), approval.id)
    return _refusal(asked, gate.denial(approval), approval.id)


def _refusal(asked: Ruling, because: str, approval_id: str = "") -> Standing:
    return Standing(Ruling(Verdict.DENY, because, asked.remedy), approval_id)
