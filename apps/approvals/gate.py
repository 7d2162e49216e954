"""The gate: every action gets a ruling of allow, ask or deny, and `record` writes that ruling to the audit log.

For a tool call, the gate serves the first three stages of `apps/worker/calls/driver.py`:

1. **Judge.** `admit` leaves the call queued, denied, or waiting on a request that `ask` has opened.
2. **Wait.** `apply_decision` queues the call again or denies it, once its request is closed. Until then,
   `replace_if_stale` and `ask_again_if_stale` replace a request that no longer shows what would run.
3. **Check again.** `check_again` spends the call's approval or grant, just before the call runs.

An action that is not a tool call, such as an export or a port, goes to `judge`, and then to `ask` if the ruling is to
ask. A connection goes through `apps.approvals.connections`.

To **pin** an action is to add the hashes of the files that it would run. A request is **stale** once those files have
changed. A request's **digest** names the run, the call and the pinned action, so that an approval fits nothing else.
"""

import json
from dataclasses import replace
from datetime import timedelta
from typing import Protocol

from django.utils import timezone

from apps.approvals import grant_matching, rate_limits
from apps.approvals.closing import close
from apps.approvals.eligibility import BY_POLICY, EligibilityCache, own_run_exception, why_undecidable
from apps.approvals.models import Approval, ApprovalStatus, Choice, Decision, Evidence, RehearsalState, kind_of_request
from apps.approvals.shapes import PinnedFiles
from apps.audit.log import SYSTEM, Actor
from apps.core.hints import Hint, send_hint
from apps.core.text import shorten
from apps.policy.actions import PROXY_KINDS, Action, ActionKind
from apps.policy.decide import decide
from apps.policy.risks import risks_of
from apps.policy.verdicts import Ruling, Verdict
from apps.runs import calls, webhook_events
from apps.runs.models import CallStatus, Item, ItemKind, ToolCall
from apps.runs.writer import RunWriter
from apps.sealing import keys

AUDIT_ACTIONS = {Verdict.ALLOW: "action.allowed", Verdict.ASK: "action.asked", Verdict.DENY: "action.denied"}


class Inspector(Protocol):
    """What the gate needs from a run's workspace, which only the worker can reach."""

    def pin(self, action: Action, replaced: Approval | None = None) -> tuple[Action, PinnedFiles]:
        """Return the action pinned to its files as they are now, and what a reviewer is shown of those files."""

    def freeze(self, action: Action) -> None:
        """Keep the run's other processes from changing those files before the action runs."""


# For every action


def judge(writer: RunWriter, action: Action, *, subject_id: str) -> Ruling:
    """Return the policy's ruling on an action that is not a tool call, and record it."""
    ruling = decide(writer.boundary, action)
    record(writer, action, ruling, subject_id=subject_id)
    return ruling


def record(
    writer: RunWriter, action: Action, ruling: Ruling, *, subject_id: str, actor: Actor = SYSTEM, **details: str
) -> None:
    """Write a ruling to the audit log, with the version of the policy that made it."""
    run = writer.run
    version = writer.boundary.policy_version
    run.policy_version = version
    if run.first_policy_version is None:
        run.first_policy_version = version
    writer.audit(
        AUDIT_ACTIONS[ruling.verdict],
        actor=actor,
        subject_id=subject_id,
        request=action.as_json(),
        because=ruling.because,
        policy_version=version,
        **details,
    )


def ask(
    writer: RunWriter, item: Item, subject_id: str, action: Action, ruling: Ruling, files: PinnedFiles | None = None
) -> Approval:
    """Open a request for the action. `item` is its place in the run's transcript."""
    run = writer.run
    approval = Approval(
        run_id=run.id,
        item_id=item.id,
        kind=kind_of_request(action),
        digest=_digest(run.id, subject_id, action),
        expires_at=timezone.now() + timedelta(seconds=writer.boundary.approval_timeout_seconds),
    )
    approval.action = action
    approval.because = ruling.because
    approval.risks = risks_of(action, files.texts if files else {})
    writer.save(approval)
    if files:
        evidence = Evidence(run_id=run.id, approval=approval)
        evidence.files = files
        writer.save(evidence)

    if action.kind is ActionKind.COMMAND:
        approval.rehearsal_state = RehearsalState.PENDING if writer.boundary.policy.rehearsal else RehearsalState.OFF
    elif run.auto_review and action.kind is ActionKind.NETWORK:
        # A connection can be examined at once. A call is examined only once the calls before it have run.
        approval.examination_due = timezone.now()
        send_hint(Hint.EXAMINATION_CHANGED, run.host_id)
    _announce_request(writer, approval, subject_id)
    return approval


def spend(writer: RunWriter, approval: Approval, subject_id: str, action: Action) -> bool:
    """Mark the approval as used. Return False if it is used already, or is not for this subject and action."""
    digest = _digest(writer.run.id, subject_id, action)
    unspent = Approval.objects.filter(id=approval.id, status=ApprovalStatus.APPROVED, used_at=None, digest=digest)
    if not unspent.update(used_at=timezone.now()):
        return False
    writer.audit("approval.used", actor=SYSTEM, subject_id=approval.id)
    return True


def _announce_request(writer: RunWriter, approval: Approval, subject_id: str) -> None:
    run = writer.run
    action = approval.action
    writer.audit("approval.requested", actor=SYSTEM, subject_id=approval.id, digest=approval.digest, by=subject_id)
    writer.save(webhook_events.of_approval(run, "requested", approval.id, approval.kind))
    if run.active_turn_id and not action.is_standalone:
        subject = "a setup command" if action.kind is ActionKind.SETUP else shorten(action.summary, 200)
        facts = EligibilityCache()
        owner_may = own_run_exception(run, approval.kind, facts) == BY_POLICY
        deciders = "a reviewer, or the run's owner," if owner_may else "a reviewer"
        notice = f"Waiting for {deciders} to decide on: {subject}\n{approval.url}"
        if problem := why_undecidable(run, approval.kind, facts):
            notice += f"\n{problem}"
        writer.add_notice(notice, ItemKind.APPROVAL_NOTICE)
    send_hint(Hint.PROJECT_CHANGED, run.project_id)


def _digest(run_id: str, subject_id: str, action: Action) -> str:
    canonical = json.dumps([run_id, subject_id, action.as_json()], sort_keys=True, separators=(",", ":"))
    return keys.load(run_id).digest(canonical.encode())


# Stage 1: judge


def admit(
    writer: RunWriter, call: ToolCall, action: Action, inspector: Inspector, replaced: Approval | None = None
) -> None:
    """Judge a call, and leave it queued, waiting for a reviewer, or denied. `replaced` is its stale request."""
    ruling = _rule_on_call(writer, call, action)
    files = PinnedFiles()
    call.grant_id = ""
    if ruling.verdict is Verdict.ASK:  # a grant answers only what would ask, so it never beats a denial
        action, files = inspector.pin(action, replaced)
        risks = risks_of(action, files.texts)
        if grant := grant_matching.find_grant(writer.run, action, risks):
            ruling = grant_matching.ruling_of(grant)
            call.grant_id = grant.id
        elif why_not := grant_matching.why_not_covered(writer.run, action, risks):
            ruling = replace(ruling, because=f"{why_not} {ruling.because}")

    call.action = action
    call.policy_version = writer.boundary.policy_version
    call.status = CallStatus.QUEUED
    record(writer, action, ruling, subject_id=call.id)
    if ruling.verdict is Verdict.DENY:
        calls.end_and_explain(writer, call, CallStatus.DENIED, f"Denied by policy, and not run. {ruling.because}")
    elif ruling.verdict is Verdict.ASK:
        approval = ask(writer, call.item, call.id, action, ruling, files)
        approval.replaces_id = replaced.id if replaced else ""
        call.status = CallStatus.WAITING
        call.approval_id = approval.id
    writer.save(call)


def _rule_on_call(writer: RunWriter, call: ToolCall, action: Action) -> Ruling:
    """Return the policy's ruling, or a denial if the call's tool has reached its rate limit."""
    ruling = decide(writer.boundary, action)
    if ruling.verdict is Verdict.DENY:
        return ruling
    return rate_limits.denial_if_reached(writer, call, action) or ruling


# Stage 2: wait


def apply_decision(writer: RunWriter, call: ToolCall) -> None:
    """Apply the outcome of a waiting call's request, if it has one yet."""
    approval = Approval.objects.get(id=call.approval_id)
    if approval.status == ApprovalStatus.APPROVED:
        call.status = CallStatus.QUEUED
        writer.save(call)
    elif not approval.is_pending:
        calls.end_and_explain(writer, call, CallStatus.DENIED, explain_denial(approval, ", and not run"))


def replace_if_stale(writer: RunWriter, call: ToolCall, approval: Approval, inspector: Inspector) -> bool:
    """Close the request and judge the call anew if its pinned files have changed. Return whether they have."""
    pinned_now, _ = inspector.pin(approval.action)
    if pinned_now.pins == approval.action.pins:
        return False
    close(writer, approval, ApprovalStatus.STALE, SYSTEM)
    call.approval_id = ""
    admit(writer, call, approval.action, inspector, replaced=approval)
    return True


def ask_again_if_stale(writer: RunWriter, call: ToolCall, inspector: Inspector) -> bool:
    """Judge the call anew if its request went stale because the run's files were lost. Return whether it did."""
    approval = Approval.objects.filter(id=call.approval_id, status=ApprovalStatus.STALE).first()
    if approval is None:
        return False
    call.approval_id = ""
    admit(writer, call, approval.action, inspector, replaced=approval)
    return True


# Stage 3: check again


def check_again(writer: RunWriter, call: ToolCall, inspector: Inspector) -> bool:
    """Return whether a queued call may run now, and spend its approval or grant if so.

    The policy, a grant or a file can change while a call is queued. Then the call is judged anew, and doesn't run yet.
    """
    action = call.action
    assert action is not None
    ruling = _rule_on_call(writer, call, action)
    approval = _approval_to_spend(call)

    if ruling.verdict is Verdict.DENY:
        admit(writer, call, action, inspector)
        return False

    if ruling.verdict is Verdict.ALLOW and not approval:
        if call.approval_id or call.grant_id:  # the policy has widened since a grant answered for it
            record(writer, action, ruling, subject_id=call.id)
        call.grant_id = ""
        return True

    inspector.freeze(action)  # first, or a background process could change a file just after it was compared
    if approval:
        if replace_if_stale(writer, call, approval, inspector):
            return False
        return _spend_approval(writer, call, action, approval)
    if _use_grant(writer, call, action, inspector):
        return True
    admit(writer, call, action, inspector)
    return False


def _approval_to_spend(call: ToolCall) -> Approval | None:
    """Return the call's approval, unless a grant gave it. A grant can end, so it is looked for again instead."""
    if not call.approval_id:
        return None
    approval = Approval.objects.filter(id=call.approval_id).first()
    if approval and approval.grant_id:
        return None
    return approval


def _spend_approval(writer: RunWriter, call: ToolCall, action: Action, approval: Approval) -> bool:
    """Mark the approval as used and return True. Deny the call if it is used already, or is for another action."""
    if spend(writer, approval, call.id, action):
        return True
    calls.end_and_explain(writer, call, CallStatus.DENIED, "Not run: no unused approval matches this action.")
    return False


def _use_grant(writer: RunWriter, call: ToolCall, action: Action, inspector: Inspector) -> bool:
    """Return whether a grant covers the action with its files as they are now, and record the use if so."""
    pinned, files = inspector.pin(action)
    grant = grant_matching.find_grant(writer.run, pinned, risks_of(pinned, files.texts))
    if grant is None:
        return False
    call.action = pinned
    call.grant_id = grant.id
    grant_matching.record_use(writer, grant.id, call.id)
    return True


# What the asker is told of a decision


def explain_denial(approval: Approval, consequence: str = "") -> str:
    """Say who denied the request and why. `consequence` goes inside the first sentence, as ", and not run" does."""
    decision = approval.decisions.filter(choice=Choice.DENY).first()
    if approval.opinion and approval.opinion.has_decided:
        return f"Denied by auto-review{consequence}. The reviewing model said: {approval.opinion.rationale}"
    if decision is None:
        return f"Denied{consequence}: no reviewer decided before the request expired."
    if decision.is_question:
        how = "Answer it in a message. If you still need this, ask again with the answer as the justification."
        if approval.kind in PROXY_KINDS:  # These have no justification, and their denial lasts for the turn.
            how = "Answer it in a message, and end your turn. In a later turn, the same asks a reviewer again."
        return f"Denied for now{consequence}. A reviewer has a question: {decision.reason}\n{how}"
    if decision.reason:
        return f"Denied by a reviewer{consequence}. Reason: {decision.reason}"
    return f"Denied by a reviewer{consequence}."


def reviewer_remark(call: ToolCall) -> str:
    """Return the reasons that reviewers gave with their approval of the call, worded for the model."""
    if not call.approval_id:
        return ""
    decisions = Decision.objects.filter(approval_id=call.approval_id).order_by("id")
    return "\n".join(f"A reviewer approved this, and said: {each.reason}" for each in decisions if each.reason)
