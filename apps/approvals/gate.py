"""The gate. Every action passes `judge`, which records it and answers allow, ask or deny."""

import json
from datetime import timedelta

from django.utils import timezone

from apps.approvals.deciders import NOBODY_CAN_DECIDE, anyone_can_decide
from apps.approvals.models import Approval, ApprovalStatus, Decision
from apps.audit.log import SYSTEM
from apps.core.hints import announce_on_commit
from apps.core.text import shorten
from apps.policy.actions import Action
from apps.policy.decide import Ruling, Verdict, decide
from apps.runs import calls
from apps.runs.models import CallStatus, ItemKind, ToolCall
from apps.runs.writer import RunWriter
from apps.sealing import keys

AUDIT_ACTIONS = {Verdict.ALLOW: "action.allowed", Verdict.ASK: "action.asked", Verdict.DENY: "action.denied"}


def judge(writer: RunWriter, action: Action, *, subject_id: str) -> Ruling:
    ruling = decide(writer.boundary, action)
    writer.audit(
        AUDIT_ACTIONS[ruling.verdict],
        actor=SYSTEM,
        subject_id=subject_id,
        request=action.as_json(),
        because=ruling.because,
        policy_version=writer.boundary.policy_version,
    )
    return ruling


def admit(writer: RunWriter, call: ToolCall, action: Action) -> None:
    """Judge a call. It is left queued, waiting for a reviewer, or denied."""
    call.action = action
    ruling = judge(writer, action, subject_id=call.id)
    if ruling.verdict is Verdict.DENY:
        calls.refuse(writer, call, CallStatus.DENIED, f"Denied by policy, and not run. {ruling.because}")
    elif ruling.verdict is Verdict.ASK:
        _ask(writer, call, action, ruling)


def settle(writer: RunWriter, call: ToolCall) -> None:
    """Apply the outcome of a waiting call's approval, if it has one yet."""
    approval = Approval.objects.get(id=call.approval_id)
    if approval.status == ApprovalStatus.APPROVED:
        call.status = CallStatus.QUEUED
        writer.save(call)
    elif not approval.is_pending:
        calls.refuse(writer, call, CallStatus.DENIED, _denial(approval))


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
    decision = Decision.objects.filter(approval_id=call.approval_id).first() if call.approval_id else None
    return f"A reviewer approved this, and said: {decision.reason}" if decision and decision.reason else ""


def digest_of(call: ToolCall, action: Action) -> str:
    canonical = json.dumps([call.run_id, call.id, action.as_json()], sort_keys=True, separators=(",", ":"))
    return keys.load(call.run_id).digest(canonical.encode())


def _ask(writer: RunWriter, call: ToolCall, action: Action, ruling: Ruling) -> None:
    approval = Approval(
        run_id=call.run_id,
        item_id=call.item_id,
        kind=action.kind,
        digest=digest_of(call, action),
        expires_at=timezone.now() + timedelta(seconds=writer.boundary.approval_timeout_seconds),
    )
    approval.action, approval.because = action, ruling.because
    call.status, call.approval_id = CallStatus.WAITING, approval.id
    writer.save(approval)
    writer.save(call)
    writer.audit("approval.requested", actor=SYSTEM, subject_id=approval.id, digest=approval.digest)
    notice = f"Waiting for a reviewer to decide on: {shorten(action.summary, 200)}\n{approval.url}"
    if not anyone_can_decide(writer.run):
        notice += f"\n{NOBODY_CAN_DECIDE}"
    writer.add_notice(notice, ItemKind.APPROVAL_NOTICE)
    announce_on_commit(writer.run.project_id)


def _denial(approval: Approval) -> str:
    decision = approval.decisions.first()
    if decision is None:
        return "Denied, and not run: no reviewer decided before the request expired."
    return "Denied by a reviewer, and not run." + (f" Reason: {decision.reason}" if decision.reason else "")
