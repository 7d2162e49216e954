"""Rules and hosts that would spare reviewers what they always approve."""

import contextlib
import json
from collections import defaultdict
from dataclasses import dataclass, replace

from django.db.models import Exists, OuterRef

from apps.approvals.models import Approval, ApprovalStatus, Decision
from apps.policy import prefixes
from apps.policy.actions import ActionKind
from apps.policy.decide import Boundary, decide
from apps.policy.document import ApprovalPolicy, Policy
from apps.policy.network import RunNetwork
from apps.policy.verdicts import Verdict
from apps.policy.versions import current_policy
from apps.sealing.errors import KeyGone

RECENT = 2000
MIN_APPROVALS = 5
MAX_SUGGESTIONS = 10


@dataclass(frozen=True)
class Suggestion:
    """A command prefix or a host to allow, with the approvals that speak for it."""

    prefix: tuple[str, ...] = ()
    host: str = ""
    approvals: int = 0
    runs: int = 0
    is_escalated: bool = False
    example_id: str = ""

    @property
    def line(self) -> str:
        """Return the line that the policy would get."""
        return self.host or f'prefix_rule({json.dumps(self.prefix, ensure_ascii=False)}, "allow")'

    def added_to(self, policy: Policy) -> Policy:
        document = policy.model_dump()
        if self.host:
            document["network"]["allow"].append(self.host)
            document["host_notes"][self.host] = {"why": f"Approved {self.approvals} times out of {self.approvals}"}
        else:
            document["rules"] = f"{policy.rules.rstrip()}\n{self.line}\n".lstrip()
        return Policy.model_validate(document)


def suggestions_for(project_id: str) -> list[Suggestion]:
    """Return the suggestions, the most often approved first. One denial or risk mark rules a suggestion out."""
    groups = _decided_approvals_by_suggestion(project_id)
    doubtful = []
    for approvals in groups.values():
        doubtful += [approval for approval in approvals if approval.status == ApprovalStatus.DENIED or approval.risks]
    _, policy = current_policy(project_id)
    suggestions: list[Suggestion] = []
    for candidate, approvals in sorted(groups.items(), key=lambda group: -len(group[1])):
        if len(approvals) < MIN_APPROVALS or len(suggestions) == MAX_SUGGESTIONS:
            break
        if any(_would_cover(candidate, approval) for approval in doubtful):
            continue
        if _would_help(policy, candidate, approvals[0]):
            suggestions.append(_with_evidence(candidate, approvals))
    return suggestions


def _decided_approvals_by_suggestion(project_id: str) -> dict[Suggestion, list[Approval]]:
    """Group the recent approvals that people decided, newest first, by the rule or host that would answer them."""
    decided = Approval.objects.filter(
        Exists(Decision.objects.filter(approval=OuterRef("pk"))),
        run__project_id=project_id,
        run__is_tour=False,
        status__in=[ApprovalStatus.APPROVED, ApprovalStatus.DENIED],
    )
    groups = defaultdict(list)
    for approval in decided.only("run_id", "status", "sealed_action", "sealed_risks").order_by("-id")[:RECENT]:
        with contextlib.suppress(KeyGone):
            if candidate := _candidate_for(approval):
                groups[candidate].append(approval)
    return groups


def _candidate_for(approval: Approval) -> Suggestion | None:
    """Return a suggestion with only the host or the prefix that would allow the approval's action."""
    action = approval.action
    if action.kind is ActionKind.NETWORK and not action.credential:
        return Suggestion(host=action.destination.entry)
    if action.kind is not ActionKind.COMMAND:
        return None
    choices = prefixes.prefixes_of(action.script)
    if not choices:
        return None
    # A prefix includes the command's verb if it has one: `make test`, and not all of `make`.
    with_verb = [prefix for prefix in choices if len(prefix) > 1]
    prefix = with_verb[0] if with_verb else choices[0]
    return Suggestion(prefix=tuple(prefix))


def _would_cover(candidate: Suggestion, approval: Approval) -> bool:
    if _candidate_for(approval) == candidate:
        return True
    return bool(candidate.prefix) and prefixes.starts_with(approval.action.script, candidate.prefix)


def _would_help(policy: Policy, candidate: Suggestion, example: Approval) -> bool:
    """Return False if the policy allows the example already, or a stricter rule would still win."""
    before = _verdict_under(policy, example)
    after = _verdict_under(candidate.added_to(policy), example)
    return before == Verdict.ASK and after == Verdict.ALLOW


def _verdict_under(policy: Policy, approval: Approval) -> Verdict:
    boundary = Boundary.of(0, policy, policy.sandbox_mode, ApprovalPolicy.UNTRUSTED, RunNetwork(access="enabled"))
    return decide(boundary, approval.action).verdict


def _with_evidence(candidate: Suggestion, approvals: list[Approval]) -> Suggestion:
    return replace(
        candidate,
        approvals=len(approvals),
        runs=len({approval.run_id for approval in approvals}),
        is_escalated=any(approval.action.escalated for approval in approvals),
        example_id=approvals[0].id,
    )
