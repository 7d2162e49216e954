"""The gate. Every action gets a ruling of allow, ask or deny, and passes `record` with it."""

import json
from datetime import timedelta

from django.utils import timezone

from apps.approvals.deciders import why_undecidable
from apps.approvals.models import Approval, ApprovalStatus, Choice, Decision
from apps.audit.log import SYSTEM, Actor
from apps.core.hints import announce_on_commit
from apps.core.text import shorten
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import Ruling, Verdict, decide
from apps.runs import calls
from apps.runs.models import CallStatus, Item, ItemKind, ToolCall
from apps.runs.writer import RunWriter
from apps.sealing import keys

AUDIT_ACTIONS = {Verdict.ALLOW: "action.allowed", Verdict.ASK: "action.asked", Verdict.DENY: "action.denied"}


def judge(writer: RunWriter, action: Action, *, subject_id: str) -> Ruling:
    ruling = decide(writer.boundary, action)
    record(writer, action, ruling, subject_id=subject_id)
    return ruling


def record(
    writer: RunWriter, action: Action, ruling: Ruling, *, subject_id: str, actor: Actor = SYSTEM, **details: str
) -> None:
    run, version = writer.run, writer.boundary.policy_version
    run.policy_version = version
    run.first_policy_version = version if run.first_policy_version is None else run.first_policy_version
    writer.audit(
        AUDIT_ACTIONS[ruling.verdict],
        actor=actor,
        subject_id=subject_id,
        request=action.as_json(),
        because=ruling.because,
        policy_version=version,
        **details,
    )


def admit(writer: RunWriter, call: ToolCall, action: Action) -> None:
    """Judge a call. It is left queued, waiting for a reviewer, or denied."""
    call.action, call.policy_version = action, writer.boundary.policy_version
    ruling = judge(writer, action, subject_id=call.id)
    if ruling.verdict is Verdict.DENY:
        calls.refuse(writer, call, CallStatus.DENIED, f"Denied by policy, and not run. {ruling.because}")
    elif ruling.verdict is Verdict.ASK:
        call.status, call.approval_id = CallStatus.WAITING, ask(writer, call.item, call.id, action, ruling).id
        writer.save(call)


def settle(writer: RunWriter, call: ToolCall) -> None:
    """Apply the outcome of a waiting call's approval, if it has one yet."""
    approval = Approval.objects.get(id=call.approval_id)
    if approval.status == ApprovalStatus.APPROVED:
        call.status = CallStatus.QUEUED
        writer.save(call)
    elif not approval.is_pending:
        calls.refuse(writer, call, CallStatus.DENIED, denial(approval, ", and not run"))


def release(writer: RunWriter, call: ToolCall) -> bool:
    """The last check before a queued call runs. It spends the call's approval, or denies the call."""
    assert call.action is not None
    ruling = decide(writer.boundary, call.action)
    if not call.approval_id:
        if ruling.verdict is not Verdict.ALLOW:  # the policy was narrowed while the call was queued
            admit(writer, call, call.action)
        return call.status == CallStatus.QUEUED
    unspent = Approval.objects.filter(
        id=call.approval_id, status=ApprovalStatus.APPROVED, used_at=None, digest=digest_of(call, call.action)
    )
    if ruling.verdict is Verdict.DENY:
        admit(writer, call, call.action)
    elif unspent.update(used_at=timezone.now()):
        writer.audit("approval.used", actor=SYSTEM, subject_id=call.approval_id)
        return True
    else:
        calls.refuse(writer, call, CallStatus.DENIED, "Not run: no unused approval matches this action.")
    return False


def reviewer_remark(call: ToolCall) -> str:
    """The reason that came with an approval, for the model."""
    decisions = Decision.objects.filter(approval_id=call.approval_id).order_by("id") if call.approval_id else ()
    return "\n".join(f"A reviewer approved this, and said: {each.reason}" for each in decisions if each.reason)


def digest_of(call: ToolCall, action: Action) -> str:
    return _digest(call.run_id, call.id, action)


def ask(writer: RunWriter, item: Item, subject_id: str, action: Action, ruling: Ruling) -> Approval:
    run = writer.run
    approval = Approval(
        run_id=run.id,
        item_id=item.id,
        kind=ActionKind.COMMAND if action.kind is ActionKind.SETUP else action.kind,
        digest=_digest(run.id, subject_id, action),
        expires_at=timezone.now() + timedelta(seconds=writer.boundary.approval_timeout_seconds),
    )
    approval.action, approval.because = action, ruling.because
    writer.save(approval)
    writer.audit("approval.requested", actor=SYSTEM, subject_id=approval.id, digest=approval.digest)
    if run.active_turn_id and action.kind is not ActionKind.EXPORT:
        subject = "a setup command" if action.kind is ActionKind.SETUP else shorten(action.summary, 200)
        notice = f"Waiting for a reviewer to decide on: {subject}\n{approval.url}"
        if problem := why_undecidable(run):
            notice += f"\n{problem}"
        writer.add_notice(notice, ItemKind.APPROVAL_NOTICE)
    announce_on_commit(run.project_id)
    return approval


def denial(approval: Approval, consequence: str = "") -> str:
    decision = approval.decisions.filter(choice=Choice.DENY).first()
    if decision is None:
        return f"Denied{consequence}: no reviewer decided before the request expired."
    return f"Denied by a reviewer{consequence}." + (f" Reason: {decision.reason}" if decision.reason else "")


def _digest(run_id: str, subject_id: str, action: Action) -> str:
    canonical = json.dumps([run_id, subject_id, action.as_json()], sort_keys=True, separators=(",", ":"))
    return keys.load(run_id).digest(canonical.encode())
