"""The agent's tool `open_pull_request`.

The gate judges a commit, and there is none until the calls before this one have run. So the call is queued unjudged,
and the driver has `prepare_call` make the commit when its turn comes. From there it has the stages of any call.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from django.db import connection

from apps.approvals import gate
from apps.approvals.models import Approval
from apps.approvals.shapes import PinnedFiles
from apps.audit.log import SYSTEM
from apps.core.errors import NotFound, SandgateError
from apps.policy.actions import Action, ActionKind
from apps.policy.verdicts import Ruling, Verdict
from apps.pull_requests import stages
from apps.pull_requests.models import PullRequest, Stage
from apps.pull_requests.selectors import Target, get_pull_request
from apps.pull_requests.text import NewPullRequest
from apps.runs import calls
from apps.runs.content import FunctionTool, Invocation
from apps.runs.models import CallStatus, EventKind, ToolCall
from apps.runs.tool_names import OPEN_PULL_REQUEST
from apps.runs.writer import RunWriter
from apps.worker.calls.running_call import EndedAtOnce
from apps.worker.harnesses.arguments import parse_arguments
from apps.worker.host.lease import Lease
from apps.worker.pull_requests.preparing import Prepared, find_same, prepare, store

POLL_SECONDS = 0.25
DESCRIPTION = (
    "Open a draft pull request with the repository's files as they are now, committed or not. Use this when the user "
    "wants the work proposed, in place of git push: it needs no network or credential. A reviewer sees the exact "
    "commit first, and you get the pull request's address or the reason for a denial. Call it again after further "
    "changes to add a commit to the same pull request; the title and body are then that commit's message."
)
ALREADY_APPROVED = Ruling(Verdict.ALLOW, "A reviewer has approved this commit, and sending it failed.")
# What is left to do with a prepared call, under the run's lock
Judge = Callable[[RunWriter], None]


@dataclass(frozen=True)
class _CommitInspector:
    """A commit's id pins all that it has, so there is nothing to look up or to freeze."""

    files: PinnedFiles

    def pin(self, action: Action, replaced: Approval | None = None) -> tuple[Action, PinnedFiles]:
        return action, self.files

    def freeze(self, action: Action) -> None:
        pass


def definition(targets: list[Target]) -> FunctionTool:
    properties: dict[str, object] = {
        "title": {"type": "string", "description": "One line that says what the change does."},
        "body": {"type": "string", "description": "Why it is needed and how it was tested, in Markdown."},
        "base": {"type": "string", "description": "The branch to merge into, if not the one that was cloned."},
    }
    required = ["title"]
    if len(targets) > 1:
        properties["repository"] = {"type": "string", "enum": [target.repository.path for target in targets]}
        required.append("repository")
    parameters = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return FunctionTool(name=OPEN_PULL_REQUEST, description=DESCRIPTION, parameters=parameters)


def action_for(invocation: Invocation) -> Action:
    return Action(
        kind=ActionKind.PULL_REQUEST, name=OPEN_PULL_REQUEST, title=parse_arguments(invocation, NewPullRequest).title
    )


def is_unprepared(action: Action | None) -> bool:
    return action is not None and action.kind is ActionKind.PULL_REQUEST and action.commit is None


def prepare_call(lease: Lease, call: ToolCall) -> Judge:
    """Make the call's commit, outside any transaction. This is safe to repeat after a crash."""
    try:
        prepared = prepare(lease.run, parse_arguments(call.invocation, NewPullRequest), lease.check)
        with lease.writing() as writer:
            same = find_same(writer, prepared)
            if same and same.status == Stage.FAILED:
                gate.record(writer, same.action, ALREADY_APPROVED, subject_id=call.id)
                stages.send_again(writer, same, SYSTEM)
    except NotFound:
        raise  # the run is gone
    except SandgateError as error:
        return partial(_end, call, EndedAtOnce(CallStatus.FAILED, f"No pull request was asked for. {error.message}"))
    if same is None:
        return partial(_judge, call, prepared)
    if same.status == "pending":
        why = f"The same pull request already waits for a reviewer: {same.approval.url}"
        return partial(_end, call, EndedAtOnce(CallStatus.COMPLETED, why))
    if same.status == Stage.OPEN:
        return partial(_end, call, EndedAtOnce(CallStatus.COMPLETED, f"{same.url} already has all the changes."))
    return partial(_end, call, _wait_for(lease, same.id))


def await_outcome(lease: Lease, call: ToolCall) -> EndedAtOnce:
    """Wait while a worker's sender does the work, which it begins once the call has spent its approval."""
    request_id = PullRequest.objects.values_list("id", flat=True).get(approval_id=call.approval_id)
    outcome = _wait_for(lease, request_id)
    return EndedAtOnce(outcome.status, "\n".join(filter(None, [outcome.why, gate.reviewer_remark(call)])))


def _judge(call: ToolCall, prepared: Prepared, writer: RunWriter) -> None:
    try:
        same = find_same(writer, prepared)  # the owner may have asked just now
    except SandgateError as error:
        _end(call, EndedAtOnce(CallStatus.FAILED, f"No pull request was asked for. {error.message}"), writer)
        return
    if same:
        _end(call, EndedAtOnce(CallStatus.COMPLETED, f"The owner has asked for the same: {same.approval.url}"), writer)
        return
    action = prepared.action.model_copy(update={"name": OPEN_PULL_REQUEST})
    gate.admit(writer, call, action, _CommitInspector(prepared.files))
    if call.awaits_reviewer:
        request = store(writer, prepared, call_id=call.id)
        request.approval_id = call.approval_id
        writer.save(request)
        writer.emit(EventKind.ITEM_CHANGED, call.item)  # open pages have drawn it as queued


def _end(call: ToolCall, outcome: EndedAtOnce, writer: RunWriter) -> None:
    calls.end_and_explain(writer, call, outcome.status, outcome.why)


def _wait_for(lease: Lease, request_id: str) -> EndedAtOnce:
    unsettled = PullRequest.objects.filter(id=request_id, stage__in=(Stage.ASKED, Stage.SENDING))
    while unsettled.exists():
        connection.close()  # no connection to Postgres is held during a wait
        time.sleep(POLL_SECONDS)
        lease.check()
    request = get_pull_request(lease.run, request_id)
    status = CallStatus.COMPLETED if request.stage == Stage.OPEN else CallStatus.FAILED
    return EndedAtOnce(status, stages.outcome_of(request))
