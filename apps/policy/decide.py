"""The policy's answer to an action. Deciding is pure: it reads no database and no file."""

from dataclasses import dataclass, field

from apps.policy.actions import HARMLESS_KINDS, TOOL_KINDS, Action, ActionKind
from apps.policy.commands import CTRL_C, Finding, judge_script, judge_typed
from apps.policy.document import ApprovalPolicy, Policy, SandboxMode
from apps.policy.network import RunNetwork, decide_connection
from apps.policy.requests import decide_push, decide_request
from apps.policy.rules import Decision, Rules, compile_rules
from apps.policy.tools import rule_for
from apps.policy.verdicts import Ruling, Verdict

INSIDE_BOUNDARY = Ruling(Verdict.ALLOW, "It stays inside the boundary.")
VERDICTS = {Decision.ALLOW: Verdict.ALLOW, Decision.PROMPT: Verdict.ASK, Decision.FORBIDDEN: Verdict.DENY}


@dataclass(frozen=True)
class Boundary:
    """What is in force for one run: its own choices and its project's policy, whichever is narrower."""

    mode: SandboxMode
    approval_policies: frozenset[ApprovalPolicy]
    approval_timeout_seconds: int
    policy_version: int
    policy: Policy = field(default_factory=Policy)
    network: RunNetwork = field(default_factory=RunNetwork)

    @classmethod
    def of(
        cls,
        version: int,
        policy: Policy,
        mode: SandboxMode,
        approvals: ApprovalPolicy,
        network: RunNetwork | None = None,
    ) -> "Boundary":
        return cls(
            mode=mode if mode.is_within(policy.sandbox_mode) else policy.sandbox_mode,
            approval_policies=frozenset({approvals, policy.approval_policy}),
            approval_timeout_seconds=policy.approval_timeout_seconds,
            policy_version=version,
            policy=policy,
            network=network or RunNetwork(),
        )

    @property
    def approval_policy(self) -> str:
        """Name the approval policies in force. 'on-request' adds nothing to another, so it is named only alone."""
        stricter = sorted(self.approval_policies - {ApprovalPolicy.ON_REQUEST})
        return " and ".join(stricter) if stricter else "on-request"

    @property
    def rules(self) -> Rules:
        return compile_rules(self.policy.rules)


def decide(boundary: Boundary, action: Action) -> Ruling:
    # An export can ask even under `never`, which is about holding the agent up. This holds up only a download.
    if action.kind is ActionKind.EXPORT:
        if boundary.policy.artifact_review:
            return Ruling(Verdict.ASK, "The policy has artifact review on.")
        return INSIDE_BOUNDARY
    ruling = _ruling_by_kind(boundary, action)
    if action.kind is ActionKind.PULL_REQUEST and action.is_standalone:  # No agent waits for this one either.
        return ruling
    if ruling.verdict is Verdict.ASK and ApprovalPolicy.NEVER in boundary.approval_policies:
        because = f"{ruling.because} The approval policy is 'never', which denies whatever would ask."
        return Ruling(Verdict.DENY, because, ruling.remedy)
    return ruling


def try_command(policy: Policy, command: str, *, escalated: bool = False) -> Ruling:
    """Return what would happen to a command in a run that doesn't narrow the policy."""
    boundary = Boundary.of(0, policy, policy.sandbox_mode, policy.approval_policy)
    if boundary.mode is SandboxMode.FULL_ACCESS:  # There is nothing more to escalate to.
        escalated = False
    return decide(boundary, Action(kind=ActionKind.COMMAND, command=command, escalated=escalated))


def _ruling_by_kind(boundary: Boundary, action: Action) -> Ruling:
    if action.kind is ActionKind.NETWORK:
        if action.credential:
            remedy = "Turn off the credential's 'ask on first use'."
            return Ruling(Verdict.ASK, "The credential asks on its first use in a run.", remedy)
        return decide_connection(boundary.policy, boundary.rules, boundary.network, action)
    if action.kind is ActionKind.REQUEST:
        return decide_request(boundary.policy, boundary.rules, action)
    if action.kind is ActionKind.PUSH:
        return decide_push(boundary.policy, boundary.rules, action)
    if action.kind in TOOL_KINDS:
        return _tool_ruling(boundary, action)
    if action.kind in HARMLESS_KINDS:
        return INSIDE_BOUNDARY
    if action.kind is ActionKind.PULL_REQUEST:
        return Ruling(Verdict.ASK, "A pull request always asks, since its commit leaves the run.")
    if action.kind is ActionKind.PORT:
        return Ruling(Verdict.ASK, "Opening a port always asks.")
    if action.kind is ActionKind.STDIN and action.chars in ("", CTRL_C):  # It only waits, or interrupts.
        return INSIDE_BOUNDARY
    if finding := _rules_finding(boundary.rules, action):
        return Ruling(VERDICTS[finding.decision], finding.because)
    if because := _reason_to_ask(boundary, action):
        return Ruling(Verdict.ASK, because)
    return INSIDE_BOUNDARY


def _tool_ruling(boundary: Boundary, action: Action) -> Ruling:
    name, rule = rule_for(boundary.policy.tools, action) or ("", None)
    if rule and rule.tool_class in ("forbidden", "commit"):
        verdict = Verdict.ASK if rule.tool_class == "commit" else Verdict.DENY
        return Ruling(verdict, f"The policy classes {name} as {rule.tool_class}.")
    if action.needs_approval:
        return Ruling(Verdict.ASK, "The application marks this tool as needing approval.")
    if rule is None and action.server:
        return Ruling(Verdict.ASK, "The policy gives this MCP tool no class.")
    if rule is None:
        return INSIDE_BOUNDARY
    is_strict = boundary.mode is SandboxMode.READ_ONLY or ApprovalPolicy.UNTRUSTED in boundary.approval_policies
    if rule.tool_class == "draft" and is_strict:
        return Ruling(Verdict.ASK, f"The policy classes {name} as draft, which asks in a read-only or untrusted run.")
    return Ruling(Verdict.ALLOW, f"The policy classes {name} as {rule.tool_class}.")


def _rules_finding(rules: Rules, action: Action) -> Finding | None:
    if action.kind is ActionKind.STDIN:
        return judge_typed(rules, action.script)
    # A setup step with a name is Sandgate's own script, which no rule was written for.
    if action.kind is ActionKind.COMMAND or (action.kind is ActionKind.SETUP and not action.name):
        return judge_script(rules, action.command or "")
    return None


def _reason_to_ask(boundary: Boundary, action: Action) -> str | None:
    if action.kind is ActionKind.SETUP:
        return None
    if action.escalated and action.kind is ActionKind.STDIN:
        return "It types into a command that runs with write access to the whole workspace."
    if action.escalated and boundary.mode is SandboxMode.READ_ONLY:
        return "It needs write access, and this run's workspace is read-only."
    if action.escalated and action.kind is ActionKind.PATCH:
        return "It changes a protected path."
    if action.escalated:
        return "It asks for write access to the whole workspace, including its protected paths."
    if ApprovalPolicy.UNTRUSTED in boundary.approval_policies:
        return "The approval policy is 'untrusted', which asks for every patch, and every command that no rule allows."
    return None
