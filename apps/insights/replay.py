"""Which past actions a draft of the policy would answer differently."""

import contextlib
from collections.abc import Iterator

from pydantic import BaseModel

from apps.core.text import shorten
from apps.egress.models import Connection, RequestRecord
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import Boundary, decide
from apps.policy.document import ApprovalPolicy, Policy, SandboxMode
from apps.policy.verdicts import Verdict
from apps.policy.versions import check_rules, current_policy
from apps.runs.models import Artifact, Run, ToolCall
from apps.sealing.errors import KeyGone

RECENT = 1000  # how many calls are replayed, and how many connections, requests and exports
MAX_LISTED = 100
PastAction = tuple[str, Action]  # with the id of its run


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
    """Judge the project's recent actions under the draft and under the policy in force, and list the differences."""
    check_rules(draft)
    _, current = current_policy(project_id)
    actions = [
        *_recent_calls(project_id),
        *_recent_connections(project_id),
        *_recent_requests(project_id),
        *_recent_exports(project_id),
    ]
    runs = Run.objects.in_bulk({run_id for run_id, _ in actions})
    distinct_changes: dict[tuple[str, ...], ChangedAnswer] = {}
    for run_id, action in actions:
        with contextlib.suppress(KeyError, KeyGone):  # the run is being deleted
            if change := _changed_answer(runs[run_id], action, current, draft):
                first_seen = distinct_changes.setdefault((change.action, change.before, change.after), change)
                first_seen.times += 1
    # What becomes allowed comes first: it is what nobody will be asked about again.
    changes = sorted(distinct_changes.values(), key=lambda change: (change.after is not Verdict.ALLOW, -change.times))
    return Replay(replayed=len(actions), changed=sum(change.times for change in changes), changes=changes[:MAX_LISTED])


def _changed_answer(run: Run, action: Action, current: Policy, draft: Policy) -> ChangedAnswer | None:
    before = decide(_boundary(run, current, current), action)
    after = decide(_boundary(run, draft, current), action)
    if before.verdict is after.verdict:
        return None
    summary = shorten(action.summary, 300)
    return ChangedAnswer(
        action=summary, before=before.verdict, after=after.verdict, because=after.because, run_id=run.id
    )


def _boundary(run: Run, policy: Policy, current: Policy) -> Boundary:
    """Return the run's boundary under `policy`. It keeps its network, and each setting that differs from `current`."""
    sandbox_mode = policy.sandbox_mode
    if run.sandbox_mode != current.sandbox_mode:
        sandbox_mode = SandboxMode(run.sandbox_mode)
    approval_policy = policy.approval_policy
    if run.approval_policy != current.approval_policy:
        approval_policy = ApprovalPolicy(run.approval_policy)
    return Boundary.of(0, policy, sandbox_mode, approval_policy, run.environment.network)


def _recent_calls(project_id: str) -> Iterator[PastAction]:
    calls = ToolCall.objects.filter(run__project_id=project_id).only("run_id", "sealed_action")
    for call in calls.order_by("-id")[:RECENT]:
        with contextlib.suppress(KeyGone):
            if call.action:
                yield call.run_id, call.action


def _recent_connections(project_id: str) -> Iterator[PastAction]:
    for connection in Connection.objects.filter(run__project_id=project_id).order_by("-id")[:RECENT]:
        with contextlib.suppress(KeyGone):
            if connection.details.host:
                destination = connection.details.model_dump(include={"host", "port", "is_registry", "server"})
                yield connection.run_id, Action(kind=ActionKind.NETWORK, in_setup=connection.in_setup, **destination)


def _recent_requests(project_id: str) -> Iterator[PastAction]:
    judged = RequestRecord.objects.filter(run__project_id=project_id).exclude(policy_version=None)
    for record in judged.only("run_id", "sealed_action").order_by("-id")[:RECENT]:
        with contextlib.suppress(KeyGone):
            yield record.run_id, record.action


def _recent_exports(project_id: str) -> Iterator[PastAction]:
    for artifact in Artifact.objects.filter(run__project_id=project_id, is_deleted=False).order_by("-id")[:RECENT]:
        with contextlib.suppress(KeyGone):
            yield artifact.run_id, Action(kind=ActionKind.EXPORT, paths=[artifact.path])
