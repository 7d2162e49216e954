"""Rules and hosts that would spare reviewers what they always approve."""

import contextlib
import json
from collections import defaultdict
from dataclasses import dataclass, replace

from django.db.models import Exists, OuterRef

from apps.approvals.models import Approval, ApprovalStatus, Decision
from apps.policy import prefixes
from apps.policy.actions import ActionKind
from apps.policy.decide import Boundary, Verdict, decide
from apps.policy.document import ApprovalPolicy, Policy
from apps.policy.network import RunNetwork
from apps.policy.versions import current_policy
from apps.sealing.keys import KeyGone

RECENT = 2000
LEAST_APPROVALS = 5
MAX_SUGGESTIONS = 10


@dataclass(frozen=True)
class Suggestion:
    prefix: tuple[str, ...] = ()
    host: str = ""
    approvals: int = 0
    runs: int = 0
    is_escalated: bool = False
    example_id: str = ""

    @property
    def line(self) -> str:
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
    """Only what people decided counts, and one denial or risk mark rules a suggestion out."""
    decided = Approval.objects.filter(
        Exists(Decision.objects.filter(approval=OuterRef("pk"))),
        run__project_id=project_id,
        run__is_tour=False,
        status__in=[ApprovalStatus.APPROVED, ApprovalStatus.DENIED],
    )
    groups: dict[Suggestion, list[Approval]] = defaultdict(list)
    for approval in decided.only("run_id", "status", "sealed_action", "sealed_risks").order_by("-id")[:RECENT]:
        with contextlib.suppress(KeyGone):
            if key := _key(approval):
                groups[key].append(approval)
    spoilt = [each for group in groups.values() for each in group if each.status == ApprovalStatus.DENIED or each.risks]
    policy, found = current_policy(project_id)[1], list[Suggestion]()
    for key, group in sorted(groups.items(), key=lambda pair: -len(pair[1])):
        is_clean = not any(
            _key(each) == key or (key.prefix and prefixes.starts_with(each.action.script, key.prefix))
            for each in spoilt
        )
        if (
            len(group) >= LEAST_APPROVALS
            and len(found) < MAX_SUGGESTIONS
            and is_clean
            and _would_help(policy, key, group[0])
        ):
            runs, is_escalated = len({each.run_id for each in group}), any(each.action.escalated for each in group)
            found.append(
                replace(key, approvals=len(group), runs=runs, is_escalated=is_escalated, example_id=group[0].id)
            )
    return found


def _key(approval: Approval) -> Suggestion | None:
    action = approval.action
    if action.kind is ActionKind.NETWORK and not action.credential:
        return Suggestion(host=action.destination.entry)
    choices = prefixes.prefixes_of(action.script) if action.kind is ActionKind.COMMAND else []
    # With its verb, if it has one: `make test`, and not all of `make`.
    return Suggestion(prefix=tuple(next((each for each in choices if len(each) > 1), choices[0]))) if choices else None


def _would_help(policy: Policy, suggestion: Suggestion, example: Approval) -> bool:
    """It doesn't if the policy allows it already, or a stricter rule would still win."""
    drafts = (policy, suggestion.added_to(policy))
    boundaries = (
        Boundary.of(0, each, each.sandbox_mode, ApprovalPolicy.UNTRUSTED, RunNetwork(access="enabled"))
        for each in drafts
    )
    return [decide(boundary, example.action).verdict for boundary in boundaries] == [Verdict.ASK, Verdict.ALLOW]
