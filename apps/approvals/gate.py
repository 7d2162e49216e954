"""The gate. Every action gets a ruling of allow, ask or deny, and passes `record` with it."""

import json
from dataclasses import replace
from datetime import timedelta
from typing import Protocol

from django.utils import timezone

from apps.approvals import grants, rates
from apps.approvals.closing import close
from apps.approvals.deciders import why_undecidable
from apps.approvals.models import Approval, ApprovalStatus, Choice, Decision, Evidence, RehearsalState
from apps.approvals.shapes import PinnedFiles
from apps.audit.log import SYSTEM, Actor
from apps.core.hints import Hint, send_hint
from apps.core.text import shorten
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import Ruling, Verdict, decide
from apps.policy.risks import risks_of
from apps.runs import calls, webhook_events
from apps.runs.models import CallStatus, Item, ItemKind, ToolCall
from apps.runs.writer import RunWriter
from apps.sealing import keys

AUDIT_ACTIONS = {Verdict.ALLOW: "action.allowed", Verdict.ASK: "action.asked", Verdict.DENY: "action.denied"}


class Inspector(Protocol):
    """The gate's eyes on a workspace."""

    def pin(self, action: Action, replaced: Approval | None = None) -> tuple[Action, PinnedFiles]:
        """The action with the files that it names as they are now."""

    def freeze(self, action: Action) -> None:
        """Keeps the run's other processes from changing those files before the action runs."""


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


def admit(
    writer: RunWriter, call: ToolCall, action: Action, inspector: Inspector, replaced: Approval | None = None
) -> None:
    """Judge a call. It is left queued, waiting for a reviewer, or denied."""
    ruling, files, call.grant_id = _ruling(writer, call, action), PinnedFiles(), ""
    if ruling.verdict is Verdict.ASK:
        action, files = inspector.pin(action, replaced)
        risks = risks_of(action, files.texts)
        if grant := grants.covering(writer.run, action, risks):
            ruling, call.grant_id = grants.ruling_of(grant), grant.id
        elif why_not := grants.why_not_covered(writer.run, action, risks):
            ruling = replace(ruling, because=f"{why_not} {ruling.because}")
    call.action, call.policy_version, call.status = action, writer.boundary.policy_version, CallStatus.QUEUED
    record(writer, action, ruling, subject_id=call.id)
    if ruling.verdict is Verdict.DENY:
        calls.end_and_explain(writer, call, CallStatus.DENIED, f"Denied by policy, and not run. {ruling.because}")
    elif ruling.verdict is Verdict.ASK:
        approval = ask(writer, call.item, call.id, action, ruling, files)
        call.status, call.approval_id, approval.replaces_id = (
            CallStatus.WAITING,
            approval.id,
            replaced.id if replaced else "",
        )
    writer.save(call)


def apply_decision(writer: RunWriter, call: ToolCall) -> None:
    """Apply the outcome of a waiting call's approval, if it has one yet."""
    approval = Approval.objects.get(id=call.approval_id)
    if approval.status == ApprovalStatus.APPROVED:
        call.status = CallStatus.QUEUED
        writer.save(call)
    elif not approval.is_pending:
        calls.end_and_explain(writer, call, CallStatus.DENIED, denial(approval, ", and not run"))


def check_again(writer: RunWriter, call: ToolCall, inspector: Inspector) -> bool:
    """The last check before a queued call runs. It spends the call's approval or grant, or judges the call anew."""
    action = call.action
    assert action is not None
    verdict = (ruling := _ruling(writer, call, action)).verdict
    approval = Approval.objects.filter(id=call.approval_id).first() if call.approval_id else None
    approval = None if approval and approval.grant_id else approval
    if verdict is Verdict.ALLOW and not approval:
        if call.approval_id or call.grant_id:  # the policy has widened since a grant answered for it
            record(writer, action, ruling, subject_id=call.id)
        call.grant_id = ""
        return True
    if verdict is not Verdict.DENY:
        inspector.freeze(action)
        if approval:
            return not replace_if_stale(writer, call, approval, inspector) and _spend(writer, call, approval)
        pinned, files = inspector.pin(action)
        if grant := grants.covering(writer.run, pinned, risks_of(pinned, files.texts)):
            call.action, call.grant_id = pinned, grant.id
            grants.record_use(writer, grant.id, call.id)
            return True
    admit(writer, call, action, inspector)  # the policy, a grant or a file changed while the call was queued
    return False


def ask_again_if_stale(writer: RunWriter, call: ToolCall, inspector: Inspector) -> bool:
    """Judge the call anew if its request went stale because the run's files were lost. Return whether it did."""
    approval = Approval.objects.filter(id=call.approval_id, status=ApprovalStatus.STALE).first()
    if approval is None:
        return False
    call.approval_id = ""
    admit(writer, call, approval.action, inspector, replaced=approval)
    return True


def replace_if_stale(writer: RunWriter, call: ToolCall, approval: Approval, inspector: Inspector) -> bool:
    if inspector.pin(approval.action)[0].pins == approval.action.pins:
        return False
    close(writer, approval, ApprovalStatus.STALE, SYSTEM)
    call.approval_id = ""
    admit(writer, call, approval.action, inspector, replaced=approval)
    return True


def _ruling(writer: RunWriter, call: ToolCall, action: Action) -> Ruling:
    ruling = decide(writer.boundary, action)
    return ruling if ruling.verdict is Verdict.DENY else rates.refusal(writer, call, action) or ruling


def _spend(writer: RunWriter, call: ToolCall, approval: Approval) -> bool:
    assert call.action is not None
    unspent = Approval.objects.filter(
        id=approval.id, status=ApprovalStatus.APPROVED, used_at=None, digest=digest_of(call, call.action)
    )
    if is_spent := bool(unspent.update(used_at=timezone.now())):
        writer.audit("approval.used", actor=SYSTEM, subject_id=approval.id)
    else:
        calls.end_and_explain(writer, call, CallStatus.DENIED, "Not run: no unused approval matches this action.")
    return is_spent


def reviewer_remark(call: ToolCall) -> str:
    """The reason that came with an approval, for the model."""
    decisions = list(Decision.objects.filter(approval_id=call.approval_id).order_by("id")) if call.approval_id else ()
    return "\n".join(f"A reviewer approved this, and said: {each.reason}" for each in decisions if each.reason)


def digest_of(call: ToolCall, action: Action) -> str:
    return _digest(call.run_id, call.id, action)


def ask(
    writer: RunWriter, item: Item, subject_id: str, action: Action, ruling: Ruling, files: PinnedFiles | None = None
) -> Approval:
    run = writer.run
    approval = Approval(
        run_id=run.id,
        item_id=item.id,
        kind=ActionKind.COMMAND if action.kind is ActionKind.SETUP else action.kind,
        digest=_digest(run.id, subject_id, action),
        expires_at=timezone.now() + timedelta(seconds=writer.boundary.approval_timeout_seconds),
    )
    approval.action, approval.because = action, ruling.because
    approval.risks = risks_of(action, files.texts if files else {})
    writer.save(approval)
    if files:
        writer.save(evidence := Evidence(run_id=run.id, approval=approval))
        evidence.files = files
    if action.kind is ActionKind.COMMAND:
        approval.rehearsal_state = RehearsalState.PENDING if writer.boundary.policy.rehearsal else RehearsalState.OFF
    elif run.auto_review and action.kind is ActionKind.NETWORK:  # a call's turn comes once those before it have run
        approval.examination_due = timezone.now()
        send_hint(Hint.EXAMINATION_CHANGED, run.host_id)
    writer.audit("approval.requested", actor=SYSTEM, subject_id=approval.id, digest=approval.digest, by=subject_id)
    writer.save(webhook_events.of_approval(run, "requested", approval.id, approval.kind))
    if run.active_turn_id and action.kind not in (ActionKind.EXPORT, ActionKind.PORT):
        subject = "a setup command" if action.kind is ActionKind.SETUP else shorten(action.summary, 200)
        notice = f"Waiting for a reviewer to decide on: {subject}\n{approval.url}"
        if problem := why_undecidable(run):
            notice += f"\n{problem}"
        writer.add_notice(notice, ItemKind.APPROVAL_NOTICE)
    send_hint(Hint.PROJECT_CHANGED, run.project_id)
    return approval


def denial(approval: Approval, consequence: str = "") -> str:
    decision = approval.decisions.filter(choice=Choice.DENY).first()
    if approval.opinion and approval.opinion.has_decided:
        return f"Denied by auto-review{consequence}. The reviewing model said: {approval.opinion.rationale}"
    if decision and decision.is_question:
        how = "Answer it in a message. If you still need this, ask again with the answer as the justification."
        return f"Denied for now{consequence}. A reviewer has a question: {decision.reason}\n{how}"
    if decision is None:
        return f"Denied{consequence}: no reviewer decided before the request expired."
    return f"Denied by a reviewer{consequence}." + (f" Reason: {decision.reason}" if decision.reason else "")


def _digest(run_id: str, subject_id: str, action: Action) -> str:
    canonical = json.dumps([run_id, subject_id, action.as_json()], sort_keys=True, separators=(",", ":"))
    return keys.load(run_id).digest(canonical.encode())
