"""Saying what became of an action, as far as Sandgate knows at this moment."""

from collections.abc import Iterable, Mapping
from typing import Any

from django.utils import timezone
from django.utils.text import get_text_list

from apps.approvals.connections import UNSPENT_LIFETIME
from apps.approvals.models import Approval, Grant, Preview
from apps.approvals.shapes import CHANGE_KINDS
from apps.audit.log import SYSTEM
from apps.audit.models import Entry
from apps.egress.models import Cause, Connection, Outcome, RequestRecord
from apps.exports.audit_words.facts import APPROVALS, CALL_ENDINGS, CLOSINGS, Facts, Subject, details_of
from apps.policy.actions import Action, ActionKind
from apps.pull_requests.models import PullRequest, Stage
from apps.pull_requests.stages import outcome_of
from apps.runs.models import OPEN_CALL_STATUSES, Artifact, CallStatus, ToolCall

# How to say that an action of this kind did not happen. Any other is "Not run".
NOT_DONE: dict[str, str] = {
    ActionKind.NETWORK: "Not connected",
    ActionKind.REQUEST: "Not sent",
    ActionKind.PUSH: "Not pushed",
    ActionKind.PULL_REQUEST: "Not sent",
    ActionKind.EXPORT: "Not released",
    ActionKind.PORT: "Not opened",
}
WHY_NOT = {
    "approval.expired": "the request expired before it was approved",
    "approval.stale": "its files changed or were lost first, so this request no longer counted",
    "approval.cancelled": "the request was cancelled",
}
MAX_LISTED_PATHS = 10


def not_done(action: Action) -> str:
    return "Not used" if action.credential else NOT_DONE.get(action.kind, "Not run")


def approvers_of(approval_id: str, facts: Facts) -> list[str]:
    return [entry.actor_name for entry in facts.about(approval_id, *APPROVALS) if entry.actor_id != SYSTEM.id]


def makers_of(grant_id: str, facts: Facts) -> list[str]:
    """Return who approved the grant. Once it is erased, only the last of them is known."""
    if grant := facts.grants.get(grant_id):
        approvals = facts.about(grant.approval_id, *APPROVALS)
        return [entry.actor_name for entry in approvals if entry.actor_id in grant.approver_ids]
    return [entry.actor_name for entry in facts.about(grant_id, "grant.created")]


def listed(names: Iterable[str]) -> str:
    return str(get_text_list(list(names), "and"))


# Approvals and grants


def result_of_approval(approval: Approval, entry: Entry, facts: Facts) -> str:
    """Say how the request ended, unless `entry` itself says so, and what its action then did."""
    nothing = not_done(approval.action)
    closings = facts.about(approval.id, *CLOSINGS)
    if not closings:
        return f"{nothing} yet: it waits for a reviewer."
    closing = closings[-1]
    if closing.action == "approval.denied":
        return f"{nothing}: {closing.actor_name} denied it."
    if closing.action in WHY_NOT:
        return f"{nothing}: {WHY_NOT[closing.action]}."
    result = _result_once_approved(approval, facts)
    if closing.id == entry.id:
        return result
    if approval.grant_id:
        return f"Approved by a grant from {listed(makers_of(approval.grant_id, facts))}. {result}"
    return f"Approved by {listed(approvers_of(approval.id, facts))}. {result}"


def _result_once_approved(approval: Approval, facts: Facts) -> str:
    if approval.kind == ActionKind.NETWORK:
        return _result_of_connections(approval, facts)
    answered = facts.answered_by[approval.id]
    if approval.kind in (ActionKind.REQUEST, ActionKind.PUSH):
        return _result_of_single_use(approval, answered)
    call = facts.call_by_item.get(approval.item_id)
    if answered and (call is None or call.started_at):
        return result_of_subject(answered[-1], facts)
    if call is None:
        return ""
    if call.approval_id != approval.id:
        return "Not run under this approval: the gate judged it again."
    return f"{_result_of_call(call, facts).strip()} {_rehearsed_changes(approval, call, facts)}"


def _result_of_connections(approval: Approval, facts: Facts) -> str:
    # A connection keeps only its last approval, which can be that of a credential.
    may_be_more = approval.run_id in facts.run_ids_with_credentials and not approval.action.credential
    if traffic := facts.traffic.get(approval.id):
        made = f"{counted(traffic.count, 'connection')} made. {_bytes_moved(traffic.sent, traffic.received)}"
        return f"At least {made}" if may_be_more else made
    first = facts.subjects.get(facts.asker_ids.get(approval.id, ""))
    if isinstance(first, Connection) and first.cause != Cause.NO_DECISION:
        return _result_of_connection(first)
    if may_be_more:
        return "No connection is counted under it. One that used a credential counts under that one's approval."
    return "No connection was made under it." if approval.used_at else "No connection has been made under it yet."


def _result_of_single_use(approval: Approval, answered: list[Subject]) -> str:
    """Several tries can have waited for one approval, and only one of them spends it."""
    tries = [each for each in answered if isinstance(each, RequestRecord)]
    sent = [each for each in tries if each.verdict == Outcome.ALLOWED]
    went_wrong = [each for each in tries if each.cause not in (Cause.REVIEW, Cause.NO_DECISION)]
    if known := sent or went_wrong:
        return _result_of_request(known[-1])
    is_too_old = approval.closed_at is not None and approval.closed_at < timezone.now() - UNSPENT_LIFETIME
    if approval.used_at or is_too_old:
        return f"{not_done(approval.action)}: the approval lapsed before it was used."
    return f"{not_done(approval.action)} yet: the approval waits to be used."


def _rehearsed_changes(approval: Approval, call: ToolCall, facts: Facts) -> str:
    """Sandgate doesn't watch which files a command changes, but it knows that of the trial that reviewers saw."""
    evidence = facts.evidence.get(approval.id)
    if call.started_at is None or evidence is None or evidence.rehearsal is None:
        return ""
    changes = _changes(dict(evidence.rehearsal.totals)) or "no file changed"
    partial = ", which was partial" if evidence.rehearsal.partial else ""
    return f"In its rehearsal{partial}: {changes}."


def result_of_grant(grant: Grant) -> str:
    uses = f"Used {counted(grant.use_count, 'time')}."
    if grant.revoked_at:
        return f"{uses} Revoked by {grant.revoked_by}."
    verb = "Expires" if grant.state == "active" else "Expired"
    return f"{uses} {verb} on {grant.expires_at:%Y-%m-%d at %H:%M} UTC."


# What the gate judges


def result_of_subject(subject: Subject, facts: Facts) -> str:
    match subject:
        case ToolCall():
            return _result_of_call(subject, facts)
        case Connection():
            return _result_of_connection(subject)
        case RequestRecord():
            return _result_of_request(subject)
        case PullRequest():
            return _result_of_pull_request(subject)
        case Artifact():
            visitors = _visitors(subject.id, facts)
            return f"Downloaded by {visitors}." if visitors else "Nobody has downloaded it."
        case Preview():
            visitors = _visitors(subject.id, facts) or "nobody"
            state = "open" if subject.state == "open" else "not open"
            return f"Opened in a browser by {visitors}. The port is {state} now."


def _result_of_call(call: ToolCall, facts: Facts) -> str:
    status = call.status
    exit_code = call.exit_code
    for ending in facts.about(call.id, *CALL_ENDINGS):
        status = ending.action.removeprefix("tool_call.")
        exit_code = (details_of(ending) or {}).get("exit_code")
    if status in OPEN_CALL_STATUSES:
        if call.awaits_result:
            return "Handed to the application, which has sent no result yet."
        return "Still running." if call.started_at else "Not run yet."
    if call.started_at is None and exit_code is None:
        return call.note if "not run" in call.note.lower() else f"Not run. {call.note}"
    action = call.action
    if action and action.kind is ActionKind.PATCH and status == CallStatus.COMPLETED and not exit_code:
        return f"Applied. {_changed_paths(action.paths or [])}"
    if exit_code is not None:
        return f"Ended with exit code {exit_code}. {call.note}"
    return f"{status.capitalize()}. {call.note}"


def _result_of_connection(connection: Connection) -> str:
    moved = _bytes_moved(connection.sent_bytes, connection.received_bytes)
    if connection.verdict == Outcome.ALLOWED:
        return f"Connected{'' if connection.ended_at else ', and still open'}. {moved}"
    if connection.sent_bytes:
        return f"Connected, and then cut off. {_why_stopped(connection, connection.details.because)} {moved}"
    if connection.verdict == Outcome.HELD:
        return "Not connected yet: it waits for a reviewer."
    outcome = "Failed" if connection.verdict == Outcome.FAILED else "Refused"
    return f"{outcome}. {_why_stopped(connection, connection.details.because)}"


def _result_of_request(request: RequestRecord) -> str:
    nothing = not_done(request.action)
    if request.verdict == Outcome.HELD:
        return f"{nothing} yet: it waits for a reviewer."
    if request.verdict == Outcome.FAILED:
        return f"Failed. {request.because}"
    if request.verdict == Outcome.REFUSED:
        return f"{nothing}. {_why_stopped(request, request.because)}"
    if request.cause == Cause.DECLINED:
        return f"Sent, but the forge declined it. {request.because}"
    if request.status is None:
        return "Allowed through. No answer is recorded."
    return f"Sent. The host answered with status {request.status}."


def _why_stopped(row: Connection | RequestRecord, because: str) -> str:
    return "It ended before a reviewer had decided." if row.cause == Cause.NO_DECISION else because


def _result_of_pull_request(request: PullRequest) -> str:
    if request.stage == Stage.OPEN:
        changes = _changes(request.action.changed_counts or {})
        return f"{outcome_of(request)} ({changes})" if changes else outcome_of(request)
    if request.status == Stage.SENDING:
        return "Still being sent."
    if request.message:
        return outcome_of(request)
    if request.approval.is_pending:
        return "Not sent yet: it waits for a reviewer."
    return f"Not sent: its request is {request.status}."


def _visitors(subject_id: str, facts: Facts) -> str:
    visits = sorted(facts.visits[subject_id].items())
    return listed(name if count == 1 else f"{name} ({count:,} times)" for name, count in visits)


def _changed_paths(paths: list[str]) -> str:
    more = f" and {len(paths) - MAX_LISTED_PATHS:,} more" if len(paths) > MAX_LISTED_PATHS else ""
    return f"{counted(len(paths), 'file')} changed: {', '.join(paths[:MAX_LISTED_PATHS])}{more}."


def _changes(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{counted(counts[kind], 'file')} {kind}" for kind in CHANGE_KINDS if counts.get(kind))


def _bytes_moved(sent: int, received: int) -> str:
    return f"{counted(sent, 'byte')} sent and {received:,} received."


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
