"""Common policies in plain words. A preset sets a few keys, and leaves a project's hosts, rules and reviewers alone."""

from dataclasses import dataclass

from apps.policy.document import ApprovalPolicy, Policy, SandboxMode

Settings = dict[str, str | bool]  # by the names of the editor's fields


@dataclass(frozen=True)
class Preset:
    title: str
    description: str
    settings: Settings


_CODING: Settings = {
    "sandbox_mode": SandboxMode.WORKSPACE_WRITE,
    "approval_policy": ApprovalPolicy.ON_REQUEST,
    "git_writes": "free",
    "pushes": "ask",
    "registries": True,
    "unlisted": "ask",
}
_CAUTIOUS: Settings = _CODING | {"git_writes": "ask", "registries": False}
_READ_ONLY: Settings = _CAUTIOUS | {"sandbox_mode": SandboxMode.READ_ONLY}

PRESETS = (
    Preset(
        "Coding",
        "The agent edits, commits and installs packages freely. A push, a pull request or an unlisted host asks.",
        _CODING,
    ),
    Preset(
        "Coding, with free branches",
        "As Coding, but a push that only adds commits goes through, unless it is to the default branch.",
        _CODING | {"pushes": "branches"},
    ),
    Preset(
        "Ask before git writes",
        "The agent edits freely. A commit or a new branch asks too, as does a package registry that isn't listed.",
        _CAUTIOUS,
    ),
    Preset("Read-only", "The agent reads the workspace. Every change to it asks.", _READ_ONLY),
    Preset(
        "Locked down",
        "The agent reads the workspace and reaches listed hosts. Whatever would ask is denied.",
        _READ_ONLY | {"approval_policy": ApprovalPolicy.NEVER, "unlisted": "deny"},
    ),
)


def matching_preset(policy: Policy) -> Preset | None:
    values = policy.model_dump() | policy.network.model_dump()
    for preset in PRESETS:
        if all(values[name] == value for name, value in preset.settings.items()):
            return preset
    return None
