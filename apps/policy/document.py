"""A project's policy as a validated document, and its comparison with another version."""

import difflib
import ipaddress
from collections.abc import Sequence
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from apps.core.host_names import clean_host, host_entry, trimmed
from apps.core.paths import relative_path
from apps.policy.request_rules import RequestRule
from apps.policy.tools import ToolName, ToolRule
from sandgate_sandbox.places import PROTECTED_NAMES

MAX_APPROVAL_SECONDS = 30 * 86400
MAX_RULES_LENGTH = 200_000


def protected_paths(repositories: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the path of each name at the top of the workspace, and of each repository in it."""
    roots = (".", *repositories)
    return [str(PurePosixPath(root, name)) for root in roots for name in names]


def normalize_text(text: str) -> str:
    """Remove the byte-order mark and the line ends that some editors add."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def ip_address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(trimmed(text)))
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address") from None


def protectable_path(text: str) -> str:
    path = relative_path(trimmed(text))
    if path == "." or "*" in path:
        raise ValueError("name one file or folder in the workspace, without *")
    return path


def _collapse_spaces(text: str) -> str:
    return " ".join(text.split())


# Postgres stores no NUL in a JSON document.
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Unique = AfterValidator(lambda entries: list(dict.fromkeys(entries)))
HostEntry = Annotated[str, AfterValidator(host_entry)]
HostList = Annotated[list[HostEntry], Field(max_length=2000), Unique]
HostName = Annotated[str, AfterValidator(clean_host)]
IpAddress = Annotated[str, AfterValidator(ip_address)]
ProtectedPath = Annotated[str, AfterValidator(protectable_path)]
ApprovalKind = Literal[
    "command", "stdin", "patch", "function", "mcp", "network", "request", "push", "pull_request", "port", "export"
]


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

    allow: HostList = []
    deny: HostList = []
    unlisted: Literal["ask", "deny", "allow"] = "ask"
    hosts: dict[HostName, IpAddress] = {}
    registries: bool = False
    requests: list[RequestRule] = Field([], max_length=200)


class HostNote(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    why: Annotated[Text, Field(max_length=500), AfterValidator(_collapse_spaces)] = ""
    who: str = Field("", description="Set by Sandgate.")


class ListComment(BaseModel):
    """A comment in one of the editor's lists. It changes no ruling."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    list_name: Literal["protected_paths", "tools", "allow", "deny", "hosts", "requests"]
    entry: Annotated[Text, Field(max_length=1024)] = Field("", description="What it is above or beside, if anything.")
    text: Annotated[Text, Field(max_length=500), AfterValidator(_collapse_spaces)]
    is_beside: bool = False


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    sandbox_mode: SandboxMode = SandboxMode.WORKSPACE_WRITE
    approval_policy: ApprovalPolicy = ApprovalPolicy.ON_REQUEST
    rules: Annotated[Text, Field(max_length=MAX_RULES_LENGTH), AfterValidator(normalize_text)] = ""
    network: NetworkPolicy = NetworkPolicy()
    setup_network: Literal["registries", "public", "none"] = "registries"
    git_writes: Literal["ask", "free"] = "ask"
    pushes: Literal["ask", "branches"] = "ask"
    owner_approves: Annotated[list[ApprovalKind], Unique] = []
    artifact_review: bool = False
    approvals_required: int = Field(1, ge=1)
    approval_timeout_seconds: int = Field(86400, ge=1, le=MAX_APPROVAL_SECONDS)
    protected_paths: Annotated[list[ProtectedPath], Field(max_length=32), Unique] = []
    tools: dict[ToolName, ToolRule] = Field({}, max_length=1000)
    rehearsal: bool = True
    auto_review: Literal["off", "advise", "decide"] = "off"
    auto_review_model: Annotated[Text, Field(max_length=200)] = ""
    require_second_factor: bool = False
    require_second_admin: bool = False
    host_notes: dict[HostEntry, HostNote] = Field({}, description="Why each entry of network.allow is there.")
    comments: list[ListComment] = Field([], max_length=5000)

    @model_validator(mode="after")
    def _auto_review_has_a_model(self) -> Self:
        if self.auto_review != "off" and not self.auto_review_model.strip():
            raise ValueError("auto_review needs an auto_review_model, or a run's owner could choose the judge")
        return self

    def protected_names(self, *, is_own_workspace: bool) -> list[str]:
        """Return what is protected at the top of a workspace, and of each repository in it."""
        names = list(PROTECTED_NAMES)
        if self.git_writes == "free" and is_own_workspace:
            names.remove(".git")
        return list(dict.fromkeys([*names, *self.protected_paths]))

    def as_lines(self) -> list[str]:
        """Return the policy as lines for people to read and compare."""
        lines = self._setting_lines()
        lines += [f"protected_paths: {path}" for path in self.protected_paths]
        lines += [f"owner_approves: {kind}" for kind in self.owner_approves]
        lines += self._network_lines()
        lines += [f"tools: {rule.as_line(name)}" for name, rule in sorted(self.tools.items())]
        if self.rules:
            # splitlines() would also split at characters that don't end a comment, and so would hide a change.
            lines += [f"rules: {line}" for line in self.rules.removesuffix("\n").split("\n")]
        lines += [f"comment in {each.list_name}: {each.entry}  # {each.text}" for each in self.comments]
        return lines

    def _setting_lines(self) -> list[str]:
        lists = {"rules", "network", "protected_paths", "owner_approves", "host_notes", "tools", "comments"}
        lines = []
        for name, value in self.model_dump(mode="json", exclude=lists).items():
            shown = str(value).lower() if isinstance(value, bool) else value
            lines.append(f"{name}: {shown}")
        return lines

    def _network_lines(self) -> list[str]:
        lines = [f"network.unlisted: {self.network.unlisted}"]
        lines.append(f"network.registries: {str(self.network.registries).lower()}")
        for entry in self.network.allow:
            note = self.host_notes.get(entry)
            comment = f"  # {note.why}" if note and note.why else ""
            lines.append(f"network.allow: {entry}{comment}")
        lines += [f"network.deny: {entry}" for entry in self.network.deny]
        lines += [f"network.hosts: {name} {address}" for name, address in self.network.hosts.items()]
        lines += [f"network.requests: {rule.as_line()}" for rule in self.network.requests]
        return lines


def differences(before: Policy, after: Policy) -> list[str]:
    """Return the removed and the added lines, each after a `-` or `+` and a space."""
    diff = list(difflib.unified_diff(before.as_lines(), after.as_lines(), n=0))
    without_file_names = diff[2:]
    return [f"{line[0]} {line[1:]}" for line in without_file_names if not line.startswith("@@")]
