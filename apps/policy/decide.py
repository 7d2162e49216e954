"""The policy's answer to an action. Pure: it reads no database and no file."""

from dataclasses import dataclass
from enum import StrEnum

from apps.policy.actions import Action, ActionKind
from apps.policy.document import ApprovalPolicy, Policy, SandboxMode

CTRL_C = "\x03"


class Verdict(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    because: str


@dataclass(frozen=True)
class Boundary:
    """What is in force for one run: its own choices and its project's policy, whichever is narrower."""

    mode: SandboxMode
    approval_policies: frozenset[ApprovalPolicy]
    approval_timeout_seconds: int
    policy_version: int

    @classmethod
    def of(cls, version: int, policy: Policy, mode: SandboxMode, approvals: ApprovalPolicy) -> "Boundary":
        return cls(
            mode=mode if mode.is_within(policy.sandbox_mode) else policy.sandbox_mode,
            approval_policies=frozenset({approvals, policy.approval_policy}),
            approval_timeout_seconds=policy.approval_timeout_seconds,
            policy_version=version,
        )

    @property
    def approval_policy(self) -> str:
        return " and ".join(sorted(self.approval_policies - {ApprovalPolicy.ON_REQUEST})) or "on-request"


def decide(boundary: Boundary, action: Action) -> Ruling:
    because = _reason_to_ask(boundary, action)
    if because is None:
        return Ruling(Verdict.ALLOW, "It stays inside the boundary.")
    if ApprovalPolicy.NEVER in boundary.approval_policies:
        return Ruling(Verdict.DENY, f"{because} The approval policy is 'never', which denies whatever would ask.")
    return Ruling(Verdict.ASK, because)


def _reason_to_ask(boundary: Boundary, action: Action) -> str | None:
    if action.kind in (ActionKind.FUNCTION, ActionKind.EXPORT, ActionKind.SETUP):
        return None
    if action.kind is ActionKind.STDIN and action.chars in ("", CTRL_C):
        return None
    if action.escalated and action.kind is ActionKind.STDIN:
        return "It types into a command that runs with write access to the whole workspace."
    if action.escalated and boundary.mode is SandboxMode.READ_ONLY:
        return "It needs write access, and this run's workspace is read-only."
    if action.escalated and action.kind is ActionKind.PATCH:
        return "It changes a protected path."
    if action.escalated:
        return "It asks for write access to the whole workspace, including protected paths such as .git."
    if ApprovalPolicy.UNTRUSTED in boundary.approval_policies:
        return "The approval policy is 'untrusted', which asks for every command, patch and typed input."
    return None
