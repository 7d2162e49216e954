"""All the tools of one run: the sandbox's, the application's functions, and those of its MCP servers."""

import hashlib
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from apps.core.schemas import mismatch
from apps.core.text import shorten, well_formed_json
from apps.llm.conversation import ModelError
from apps.policy.actions import Action, ActionKind
from apps.policy.tools import rule_for
from apps.runs.content import FunctionTool, Invocation, McpServer
from apps.runs.models import Harness, ToolCall
from apps.runs.tool_names import CHANGE_FILE, MCP_PREFIX, OWN_FUNCTION
from apps.runs.writer import RunWriter
from apps.worker.calls.context import CommandContext
from apps.worker.calls.running_call import Started
from apps.worker.calls.starting import start_in_sandbox
from apps.worker.harnesses import file_changes
from apps.worker.harnesses.tools import ARGUMENTS, SANDBOX_TOOLS, MalformedCall, arguments_of, parse, sandbox_action
from apps.worker.host.lease import Lease

if TYPE_CHECKING:
    from apps.worker.mcp.servers import Servers

MAX_NAME_LENGTH, MAX_DESCRIPTION_LENGTH = 64, 4000
CLAIMS = {
    ("read_only_hint", True): "it changes nothing",
    ("destructive_hint", True): "it can destroy data",
    ("destructive_hint", False): "it only adds",
    ("idempotent_hint", True): "repeating it does no more",
}


class OwnFunction(BaseModel):
    name: str = Field(pattern=r"^[\w.-]{1,128}$")
    arguments: dict[str, Any] = {}
    description: str = ""
    parameters: dict[str, Any] = {}
    needs_approval: bool = False


@dataclass(frozen=True)
class _Served:
    definition: FunctionTool  # as the model sees it
    action: Action  # without its arguments


class Toolbox:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._servers: Servers | None = None
        self._loaded: list[McpServer] = []
        self._served: dict[str, _Served] = {}
        self.outages: list[str] = []

    @property
    def is_loaded(self) -> bool:
        return self._loaded == self._lease.run.agent.servers

    @property
    def beyond_the_sandbox(self) -> list[FunctionTool]:
        return [*self._lease.run.agent.tools, *(each.definition for each in self._served.values())]

    @property
    def definitions(self) -> list[FunctionTool]:
        return [*(SANDBOX_TOOLS if self._lease.run.has_sandbox else []), *self.beyond_the_sandbox]

    def load(self) -> None:
        """Asks each server for its tools, outside any transaction."""
        from apps.worker.mcp.links import ServerFailed

        self._loaded, self._served, self.outages = self._lease.run.agent.servers, {}, []
        for server in self._loaded:
            try:
                for tool in self._connected.tools_of(server):
                    served = self._served_by(server, tool)
                    self._served.setdefault(served.definition.name, served)
            except ServerFailed as error:
                self.outages.append(outage := f"The MCP server {server.label} can't be used. {error}")
                if server.is_required:
                    raise ModelError("connection_failed", outage) from None
                with self._lease.writing() as writer:
                    writer.add_notice(outage)

    def action_for(self, writer: RunWriter, invocation: Invocation, typed: dict[int, str]) -> Action:
        run, name, sandboxes = writer.run, invocation.name, self._lease.sandboxes
        if run.has_sandbox and name in ARGUMENTS:
            return sandbox_action(invocation, run, writer.boundary, sandboxes, typed)
        if name == CHANGE_FILE and run.harness != Harness.SANDGATE:
            return file_changes.action_of(invocation, run, writer.boundary, sandboxes)
        if name == OWN_FUNCTION and run.harness == Harness.CLIENT:
            own = parse(invocation, OwnFunction)
            action = Action(kind=ActionKind.FUNCTION, name=own.name, needs_approval=own.needs_approval or None)
            return _described(writer, action, own, own.arguments)
        if (tool := next((each for each in self.beyond_the_sandbox if each.name == name), None)) is None:
            names = ", ".join(each.name for each in self.definitions)
            raise MalformedCall(f"there is no tool {name!r}; the tools are: {names or 'none'}")
        if problem := mismatch(tool.parameters, arguments := arguments_of(invocation)):
            raise MalformedCall(f"the arguments don't match the tool's schema: {problem}")
        action = self._served[name].action if name in self._served else Action(kind=ActionKind.FUNCTION, name=name)
        return _described(writer, action, tool, arguments)

    def start(self, call: ToolCall, context: CommandContext) -> Started:
        """The driver's step 4."""
        if call.action and call.action.kind is ActionKind.MCP:
            return self._connected.start_call(call)
        return start_in_sandbox(self._lease, call, context)

    def close(self) -> None:
        if self._servers:
            self._servers.close()

    @property
    def _connected(self) -> "Servers":
        from apps.worker.mcp.servers import Servers  # the mcp package takes a second or two to load

        self._servers = self._servers or Servers(self._lease)
        return self._servers

    def _served_by(self, server: McpServer, tool: Any) -> _Served:
        name, description, schema = well_formed_json([tool.name, tool.description or "", tool.input_schema])
        action = Action(
            kind=ActionKind.MCP,
            server=server.label,
            name=shorten(name, 200),
            host=server.host,
            sha256=self._connected.fingerprint(server),
            server_claims=[
                text for (hint, value), text in CLAIMS.items() if getattr(tool.annotations, hint, None) is value
            ],
        )
        shown = shorten(description, MAX_DESCRIPTION_LENGTH)
        return _Served(FunctionTool(name=_model_name(server.label, name), description=shown, parameters=schema), action)


def _model_name(label: str, tool: str) -> str:
    """Models take only short, plain names."""
    whole = f"{MCP_PREFIX}{label}__{tool}"
    plain = re.sub(r"[^\w-]", "_", whole, flags=re.ASCII)
    if plain == whole and len(whole) <= MAX_NAME_LENGTH:
        return whole
    return f"{plain[: MAX_NAME_LENGTH - 9]}_{hashlib.sha256(whole.encode()).hexdigest()[:8]}"


def _described(
    writer: RunWriter, action: Action, tool: FunctionTool | OwnFunction, arguments: dict[str, Any]
) -> Action:
    properties, labels = tool.parameters.get("properties"), {}
    for name in arguments:
        if isinstance(properties, dict) and isinstance(about := properties.get(name), dict):
            labels[name] = shorten(str(about.get("description") or about.get("title") or ""), 300)
    found = rule_for(writer.boundary.policy.tools, action)
    facts = {
        "arguments": arguments,
        "description": shorten(tool.description, 1000) or None,
        "labels": {
            name: label for name, label in labels.items() if label.lower().replace(" ", "_") not in ("", name.lower())
        },
        "is_reversible": found[1].reversible if found else None,
    }
    return action.model_copy(update=facts)
