from collections.abc import Sequence
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_APPROVAL_SECONDS = 30 * 86400
PROTECTED_NAMES = (".git", ".agents", ".codex", ".aws")


def protected_paths(repositories: Sequence[str]) -> list[str]:
    """Relative to the workspace."""
    return [str(PurePosixPath(root, name)) for root in (".", *repositories) for name in PROTECTED_NAMES]


class SandboxMode(StrEnum):
    """From the narrowest to the widest."""

    READ_ONLY = "read-only"
    WORKSPACE_WRITE = "workspace-write"
    FULL_ACCESS = "danger-full-access"

    def is_within(self, other: "SandboxMode") -> bool:
        order = list(SandboxMode)
        return order.index(self) <= order.index(other)


class ApprovalPolicy(StrEnum):
    ON_REQUEST = "on-request"
    UNTRUSTED = "untrusted"
    NEVER = "never"

    def is_within(self, other: "ApprovalPolicy") -> bool:
        # `untrusted` lets a reviewer allow what `never` denies, and `never` allows what `untrusted` asks.
        return other in (self, ApprovalPolicy.ON_REQUEST)


class NetworkPolicy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    allow: list[str] = []
    deny: list[str] = []
    unlisted: Literal["ask", "deny", "allow"] = "ask"
    hosts: dict[str, str] = {}


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    sandbox_mode: SandboxMode = SandboxMode.WORKSPACE_WRITE
    approval_policy: ApprovalPolicy = ApprovalPolicy.ON_REQUEST
    rules: str = ""
    network: NetworkPolicy = NetworkPolicy()
    setup_network: Literal["registries", "public", "none"] = "registries"
    artifact_review: bool = False
    approvals_required: int = Field(1, ge=1)
    approval_timeout_seconds: int = Field(86400, ge=1, le=MAX_APPROVAL_SECONDS)
