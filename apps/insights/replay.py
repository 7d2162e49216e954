"""Which past actions a draft of the policy would answer differently."""

import contextlib
from collections.abc import Iterator

from pydantic import BaseModel

from apps.core.text import shorten
from apps.egress.models import Connection
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import Boundary, Verdict, decide
from apps.policy.document import ApprovalPolicy, Policy, SandboxMode
from apps.policy.versions import check_rules, current_policy
from apps.runs.models import Artifact, Run, ToolCall
from apps.sealing.keys import KeyGone

RECENT = 1000  # of each kind
MAX_LISTED = 100


class ChangedAnswer(BaseModel):
    action: str
    before: Verdict
    after: Verdict
    because: str
    times: int = 0
    run_id: str  # the latest that did it


class Replay(BaseModel):
    replayed: int
    changed: int
    changes: list[ChangedAnswer]


def replay(project_id: str, draft: Policy) -> Replay:
    """Against the policy in force. A run keeps its network, and whatever else it had narrowed for itself."""
    check_rules(draft)
    current, past = current_policy(project_id)[1], list(_past(project_id))
    runs, found = Run.objects.in_bulk({run_id for run_id, _ in past}), dict[tuple[str, ...], ChangedAnswer]()
    for run_id, action in past:
        with contextlib.suppress(KeyError, KeyGone):  # the run is being deleted
            before, after = (decide(_boundary(runs[run_id], policy, current), action) for policy in (current, draft))
            if before.verdict is not after.verdict:
                summary = shorten(action.summary, 300)
                change = ChangedAnswer(
                    action=summary, before=before.verdict, after=after.verdict, because=after.because, run_id=run_id
                )
                found.setdefault((summary, before.verdict, after.verdict), change).times += 1
    # What becomes allowed comes first: it is what nobody will be asked about again.
    changes = sorted(found.values(), key=lambda each: (each.after is not Verdict.ALLOW, -each.times))
    return Replay(replayed=len(past), changed=sum(each.times for each in changes), changes=changes[:MAX_LISTED])


def _boundary(run: Run, policy: Policy, current: Policy) -> Boundary:
    mode = policy.sandbox_mode if run.sandbox_mode == current.sandbox_mode else SandboxMode(run.sandbox_mode)
    approvals = (
        policy.approval_policy
        if run.approval_policy == current.approval_policy
        else ApprovalPolicy(run.approval_policy)
    )
    return Boundary.of(0, policy, mode, approvals, run.environment.network)


def _past(project_id: str) -> Iterator[tuple[str, Action]]:
    for call in (
        ToolCall.objects.filter(run__project_id=project_id).only("run_id", "sealed_action").order_by("-id")[:RECENT]
    ):
        with contextlib.suppress(KeyGone):
            if call.action:
                yield call.run_id, call.action
    for row in Connection.objects.filter(run__project_id=project_id).order_by("-id")[:RECENT]:
        with contextlib.suppress(KeyGone):
            if row.details.host:
                place = row.details.model_dump(include={"host", "port", "is_registry", "server"})
                yield row.run_id, Action(kind=ActionKind.NETWORK, in_setup=row.in_setup, **place)
    for artifact in Artifact.objects.filter(run__project_id=project_id, is_deleted=False).order_by("-id")[:RECENT]:
        with contextlib.suppress(KeyGone):
            yield artifact.run_id, Action(kind=ActionKind.EXPORT, paths=[artifact.path])
