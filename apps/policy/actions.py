"""Actions: the things that an agent wants to do, in the form in which the gate judges them."""

import operator
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from apps.core.host_names import Destination


# docs/architecture.md lists what a new kind needs.
class ActionKind(StrEnum):
    COMMAND = "command"
    STDIN = "stdin"
    PATCH = "patch"
    FUNCTION = "function"
    EXPORT = "export"
    SETUP = "setup"
    NETWORK = "network"
    MCP = "mcp"
    PORT = "port"
    REQUEST = "request"
    PUSH = "push"
    PULL_REQUEST = "pull_request"
    PICTURE = "picture"
    PLAN = "plan"


BRANCH_PREFIX = "refs/heads/"
TAG_PREFIX = "refs/tags/"
TOOL_KINDS = (ActionKind.FUNCTION, ActionKind.MCP)
HARMLESS_KINDS = (ActionKind.PICTURE, ActionKind.PLAN)  # they run nothing and change nothing
PROXY_KINDS = (ActionKind.NETWORK, ActionKind.REQUEST, ActionKind.PUSH)
# A request of these kinds is not the agent's. So it outlasts the turn, and its reviewer has no agent to talk to.
STANDALONE_KINDS = (ActionKind.EXPORT, ActionKind.PORT)


class Pin(BaseModel):
    """A file that a command names or would run, as it was when the command asked."""

    model_config = ConfigDict(frozen=True)

    path: str
    fingerprint: str
    size: int = 0
    target: str = ""  # where the path leads, if that is through a link
    # These are left out when empty, so that an action which was stored without them keeps its digest.
    via: str = Field("", exclude_if=operator.not_)  # what leads to the file, if that isn't the command's own words
    gap: str = Field("", exclude_if=operator.not_)  # why something that `path` runs could not be pinned
    is_owner_masked: bool = Field(False, exclude_if=operator.not_)  # its text hides a value that the run's owner chose


class PushedRef(BaseModel):
    """What a push does to one ref. `old` is None if it creates the ref, and `new` is None if it deletes it."""

    model_config = ConfigDict(frozen=True)

    name: str
    old: str | None
    new: str | None
    is_forced: bool = False  # `old` is not known to be an ancestor of `new`

    @property
    def is_branch(self) -> bool:
        return self.name.startswith(BRANCH_PREFIX)

    @property
    def short_name(self) -> str:
        if self.name.startswith(TAG_PREFIX):
            return f"tag {self.name.removeprefix(TAG_PREFIX)}"
        return self.name.removeprefix(BRANCH_PREFIX)

    @property
    def summary(self) -> str:
        if self.new is None:
            return f"{self.short_name} (deleted)"
        return f"{self.short_name} (forced)" if self.is_forced else self.short_name


class Action(BaseModel):
    """What the gate judges and a reviewer approves: everything that decides what will happen."""

    model_config = ConfigDict(frozen=True)

    kind: ActionKind
    escalated: bool = False
    justification: str | None = None
    # These describe a command, or for typed input the command that receives it.
    command: str | None = None
    workdir: str | None = None
    tty: bool | None = None
    session_id: int | None = None
    chars: str | None = None
    typed_before: str | None = None  # the start of the line that `chars` continues
    pins: list[Pin] | None = None
    # These describe a patch.
    patch: str | None = None
    paths: list[str] | None = None
    replaces: str | None = None  # for a whole file's write, the content that `patch` compares it with
    # These describe a function or an MCP tool. Other kinds can have a name too.
    name: str | None = None
    arguments: dict[str, Any] | None = None
    server: str | None = None  # A connection has this too, if Sandgate makes it to reach that MCP server.
    description: str | None = None
    labels: dict[str, str] | None = None  # of the tool's arguments
    is_reversible: bool | None = None  # as the policy says
    server_claims: list[str] | None = None
    needs_approval: bool | None = None  # The application wants a person to decide.
    minutes: int | None = None  # for which a port is open
    # These describe a connection, or the first use of a credential on one.
    host: str | None = None
    port: int | None = None
    in_setup: bool | None = None
    is_registry: bool | None = None
    is_forge: bool | None = None
    is_own_client: bool | None = None  # Sandgate itself makes the connection, and not a sandbox.
    credential: str | None = None
    # These describe one HTTP request, together with `host` and `port`. `size` and `sha256` describe its body.
    method: str | None = None
    path: str | None = None  # with the query
    other_methods: list[str] | None = None  # which it asks the server to use in place of `method`
    is_read: bool | None = None  # For a POST, this holds only at a forge.
    # These describe a push.
    repository: str | None = None  # its address
    is_runs_repository: bool | None = None  # The run was started with it.
    refs: list[PushedRef] | None = None
    default_branch: str | None = None  # a full ref, if the repository names one
    push_options: list[str] | None = None
    ci_files: list[str] | None = None  # the files that it changes which say what CI runs
    unchecked: list[str] | None = None  # what was too large to examine
    # These describe a pull request, together with `repository`, `workdir` and what a push has for its one ref.
    base: str | None = None
    head: str | None = None
    commit: str | None = None
    title: str | None = None
    body: str | None = None
    # These describe an export. A request and a push have `findings` too.
    size: int | None = None
    sha256: str | None = None
    findings: list[str] | None = None
    changed_counts: dict[str, int] | None = None  # how many files a patch has `deleted`, `modified` and `added`

    @property
    def is_standalone(self) -> bool:
        """A pull request is the agent's only if it has the name of the agent's tool."""
        return self.kind in STANDALONE_KINDS or (self.kind is ActionKind.PULL_REQUEST and not self.name)

    @property
    def pinned(self) -> list[Pin]:
        return [pin for pin in self.pins or [] if not pin.gap]

    @property
    def unpinned(self) -> list[Pin]:
        return [pin for pin in self.pins or [] if pin.gap]

    @property
    def plan(self) -> list[dict[str, str]]:
        """For a plan, its steps. Each has a `step` and a `status`."""
        return (self.arguments or {})["plan"] if self.kind is ActionKind.PLAN else []

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in self.model_dump(mode="json").items() if value is not None}

    @property
    def script(self) -> str:
        """Return the shell text that the action runs or types, if any."""
        if self.kind is ActionKind.STDIN:
            return (self.typed_before or "") + (self.chars or "")
        return self.command or ""

    @property
    def destination(self) -> Destination:
        return Destination(self.host or "", self.port or 0)

    @property
    def summary(self) -> str:
        if self.kind is ActionKind.NETWORK:
            verb = f"use the credential {self.name} with" if self.credential else "connect to"
            return f"{verb} {self.destination}"
        if self.kind is ActionKind.REQUEST:
            return f"{self.method} {self.destination.entry}{self.path}"
        if self.kind is ActionKind.PUSH:
            return f"push {', '.join(ref.summary for ref in self.refs or [])} to {self.repository}"
        if self.kind is ActionKind.PULL_REQUEST:
            is_update = any(ref.old for ref in self.refs or [])
            return f"{'update the' if is_update else 'open a'} pull request: {self.title}"
        if self.kind is ActionKind.EXPORT and self.name:
            return f"export {self.name}"
        if self.kind is ActionKind.PORT:
            return f"open port {self.port} to browsers"
        if self.kind is ActionKind.PICTURE:
            return f"view {', '.join(self.paths or [])}"
        if self.kind is ActionKind.PLAN:
            done = [step for step in self.plan if step["status"] == "completed"]
            return f"plan: {len(done)} of {len(self.plan)} done"
        if self.kind is ActionKind.MCP:
            return f"{self.server}/{self.name}"
        if self.kind is ActionKind.STDIN and self.chars:
            return f"type {self.chars!r} into: {self.command}"
        if self.kind is ActionKind.STDIN:
            return f"wait for: {self.command}"
        if self.paths and self.kind is not ActionKind.SETUP:
            return f"{self.name or self.kind} {', '.join(self.paths)}"
        return self.command or self.name or ""
