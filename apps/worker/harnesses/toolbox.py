"""All the tools of one run: the sandbox's, the application's functions, and those of its MCP servers."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from apps.core.json_schema import mismatch
from apps.core.text import shorten, well_formed_json
from apps.llm.errors import ModelError
from apps.policy.actions import Action, ActionKind
from apps.policy.tools import rule_for
from apps.pull_requests.selectors import targets_of
from apps.runs.content import FunctionTool, Invocation, McpServer, Part
from apps.runs.models import CallStatus, Harness, ToolCall
from apps.runs.tool_names import CHANGE_FILE, MCP_PREFIX, OPEN_PULL_REQUEST, OWN_FUNCTION, UPDATE_PLAN, VIEW_IMAGE
from apps.runs.writer import RunWriter
from apps.worker.calls.context import CommandContext
from apps.worker.calls.running_call import Started, ToolAnswer
from apps.worker.calls.starting import start_in_sandbox
from apps.worker.harnesses import file_changes, picture_tool, plan_tool
from apps.worker.harnesses.arguments import MalformedCall, arguments_of, parse_arguments
from apps.worker.harnesses.sandbox_tools import SANDBOX_ARGUMENTS, SANDBOX_TOOLS, sandbox_action
from apps.worker.host.lease import Lease
from apps.worker.pull_requests import tool as pull_request_tool

# The mcp package takes a second or two to load, so it is imported only where it is used.
if TYPE_CHECKING:
    from mcp_types import Tool

    from apps.worker.mcp.servers import Servers

MAX_NAME_LENGTH = 64
MAX_DESCRIPTION_LENGTH = 4000
NAME_HASH_LENGTH = 8
# How a reviewer is told of an MCP server's hints about a tool, by the hint's name and value
SERVER_CLAIMS = {
    ("read_only_hint", True): "it changes nothing",
    ("destructive_hint", True): "it can destroy data",
    ("destructive_hint", False): "it only adds",
    ("idempotent_hint", True): "repeating it does no more",
}

WORKERS_ACTIONS = {
    OPEN_PULL_REQUEST: pull_request_tool.action_for,
    UPDATE_PLAN: plan_tool.action_for,
    VIEW_IMAGE: picture_tool.action_for,
}


class OwnFunction(BaseModel):
    """A call that a client program wants to make to a function of its own, once the gate allows it."""

    name: str = Field(pattern=r"^[\w.-]{1,128}$")
    arguments: dict[str, Any] = {}
    description: str = ""
    parameters: dict[str, Any] = {}
    needs_approval: bool = False


@dataclass(frozen=True)
class _McpTool:
    definition: FunctionTool  # as the model sees it
    action: Action  # without its arguments


class Toolbox:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._servers: Servers | None = None
        self._loaded_servers: list[McpServer] = []
        self._mcp_tools: dict[str, _McpTool] = {}  # by the name that the model sees
        self.outages: list[str] = []  # a sentence for the model about each server that can't be used

    @property
    def is_loaded(self) -> bool:
        return self._loaded_servers == self._lease.run.agent.servers

    @property
    def outside_tools(self) -> list[FunctionTool]:
        """The tools that aren't the sandbox's: the application's functions, the MCP servers', and the worker's."""
        # A server may list its tools in a new order each time, which would spoil the model's cache.
        mcp_tools = [self._mcp_tools[name].definition for name in sorted(self._mcp_tools)]
        return [*self._lease.run.agent.tools, *mcp_tools, *self._workers_tools.values()]

    @cached_property
    def _workers_tools(self) -> dict[str, FunctionTool]:
        """The tools whose work the worker does itself. A function of the application's takes the place of one."""
        run = self._lease.run
        tools = []
        if run.has_sandbox and run.harness == Harness.SANDGATE:  # Codex has its own
            tools.append(picture_tool.DEFINITION)
        if run.has_sandbox and run.harness != Harness.CLIENT:
            tools.append(plan_tool.DEFINITION)
        if targets := targets_of(run):
            tools.append(pull_request_tool.definition(targets))
        taken = {tool.name for tool in run.agent.tools}
        return {tool.name: tool for tool in tools if tool.name not in taken}

    @property
    def definitions(self) -> list[FunctionTool]:
        if self._lease.run.has_sandbox:
            return [*SANDBOX_TOOLS, *self.outside_tools]
        return self.outside_tools

    def load(self) -> None:
        """Ask each MCP server for its tools. This waits for the servers, so call it outside any transaction."""
        from apps.worker.mcp.connection import ServerFailed

        self._loaded_servers = self._lease.run.agent.servers
        self._mcp_tools = {}
        self.outages = []
        for server in self._loaded_servers:
            try:
                for tool in self._get_servers().tools_of(server):
                    mcp_tool = self._to_mcp_tool(server, tool)
                    self._mcp_tools.setdefault(mcp_tool.definition.name, mcp_tool)
            except ServerFailed as error:
                outage = f"The MCP server {server.label} can't be used. {error}"
                self.outages.append(outage)
                if server.is_required:
                    raise ModelError("connection_failed", outage) from None
                with self._lease.writing() as writer:
                    writer.add_notice(outage)

    def action_for(self, writer: RunWriter, invocation: Invocation, typed: dict[int, str]) -> Action:
        """Return the action that the gate judges for this call, or raise MalformedCall."""
        run = writer.run
        sandboxes = self._lease.sandboxes
        if invocation.name in SANDBOX_ARGUMENTS and run.has_sandbox:
            return sandbox_action(invocation, run, writer.boundary, sandboxes, typed)
        if invocation.name == CHANGE_FILE and run.harness != Harness.SANDGATE:
            return file_changes.action_of(invocation, run, writer.boundary, sandboxes)
        if invocation.name == OWN_FUNCTION and run.harness == Harness.CLIENT:
            function = parse_arguments(invocation, OwnFunction)
            needs_approval = function.needs_approval or None
            action = Action(kind=ActionKind.FUNCTION, name=function.name, needs_approval=needs_approval)
            return _with_details(writer, action, function, function.arguments)
        if invocation.name in self._workers_tools:
            return WORKERS_ACTIONS[invocation.name](invocation)
        return self._outside_action(writer, invocation)

    def start(self, call: ToolCall, context: CommandContext) -> Started:
        """Start a call that is committed as running. This is the driver's stage 4."""
        if call.action and call.action.kind is ActionKind.MCP:
            return self._get_servers().start_call(call)
        if call.action and call.action.kind is ActionKind.PULL_REQUEST:
            return pull_request_tool.await_outcome(self._lease, call)
        if call.action and call.action.kind is ActionKind.PICTURE:
            return picture_tool.view(self._lease, (call.action.paths or [])[0])
        if call.action and call.action.kind is ActionKind.PLAN:
            return ToolAnswer(CallStatus.COMPLETED, [Part(text=plan_tool.UPDATED)])
        return start_in_sandbox(self._lease, call, context)

    def close(self) -> None:
        if self._servers:
            self._servers.close()

    def _outside_action(self, writer: RunWriter, invocation: Invocation) -> Action:
        name = invocation.name
        tool = next((each for each in self.outside_tools if each.name == name), None)
        if tool is None:
            names = ", ".join(each.name for each in self.definitions)
            raise MalformedCall(f"there is no tool {name!r}; the tools are: {names or 'none'}")
        arguments = arguments_of(invocation)
        if problem := mismatch(tool.parameters, arguments):
            raise MalformedCall(f"the arguments don't match the tool's schema: {problem}")
        mcp_tool = self._mcp_tools.get(name)
        action = mcp_tool.action if mcp_tool else Action(kind=ActionKind.FUNCTION, name=name)
        return _with_details(writer, action, tool, arguments)

    def _get_servers(self) -> "Servers":
        from apps.worker.mcp.servers import Servers

        if self._servers is None:
            self._servers = Servers(self._lease)
        return self._servers

    def _to_mcp_tool(self, server: McpServer, tool: "Tool") -> _McpTool:
        name, description, schema = well_formed_json([tool.name, tool.description or "", tool.input_schema])
        action = Action(
            kind=ActionKind.MCP,
            server=server.label,
            name=shorten(name, 200),
            host=server.host,
            sha256=self._get_servers().fingerprint(server),
            server_claims=_claims_about(tool),
        )
        definition = FunctionTool(
            name=_name_for_model(server.label, name),
            description=shorten(description, MAX_DESCRIPTION_LENGTH),
            parameters=schema,
        )
        return _McpTool(definition, action)


def _claims_about(tool: "Tool") -> list[str]:
    return [claim for (hint, value), claim in SERVER_CLAIMS.items() if getattr(tool.annotations, hint, None) is value]


def _name_for_model(server_label: str, tool_name: str) -> str:
    """Return a name that is short and plain, as models require. One that had to change ends in a hash of the whole."""
    whole = f"{MCP_PREFIX}{server_label}__{tool_name}"
    plain = re.sub(r"[^\w-]", "_", whole, flags=re.ASCII)
    if plain == whole and len(whole) <= MAX_NAME_LENGTH:
        return whole
    suffix = "_" + hashlib.sha256(whole.encode()).hexdigest()[:NAME_HASH_LENGTH]
    return plain[: MAX_NAME_LENGTH - len(suffix)] + suffix


def _with_details(
    writer: RunWriter, action: Action, tool: FunctionTool | OwnFunction, arguments: dict[str, Any]
) -> Action:
    """Return the action with the call's arguments, and with what a reviewer is told about its tool."""
    is_reversible = None
    if found := rule_for(writer.boundary.policy.tools, action):
        _, rule = found
        is_reversible = rule.reversible
    details = {
        "arguments": arguments,
        "description": shorten(tool.description, 1000) or None,
        "labels": _argument_labels(tool.parameters, arguments),
        "is_reversible": is_reversible,
    }
    return action.model_copy(update=details)


def _argument_labels(schema: dict[str, Any], arguments: dict[str, Any]) -> dict[str, str]:
    """Return what the schema says about each argument, where that is more than the argument's name."""
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return {}
    labels = {}
    for name in arguments:
        about = properties.get(name)
        if not isinstance(about, dict):
            continue
        label = shorten(str(about.get("description") or about.get("title") or ""), 300)
        repeats_name = label.lower().replace(" ", "_") == name.lower()
        if label and not repeats_name:
            labels[name] = label
    return labels
