"""The bodies that describe an agent's tools, and what they mean in Sandgate's terms."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, Tag

from apps.agents_api.fields import BY_TYPE, only_type, unsupported, web_address
from apps.core.api import Body
from apps.environments.config_types import WorkspacePath
from apps.runs.content import FunctionTool, McpServer

CommandText = Annotated[str, Field(max_length=25_000, pattern=r"^[^\x00]*$")]
HeaderValue = Annotated[str, Field(max_length=16384, pattern=r"^[ -~]*$"), AfterValidator(str.strip)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,255}$")]
RESERVED_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade")
MAX_SERVERS = 16


def _header_name(name: str) -> str:
    if name.lower() in RESERVED_HEADERS:
        raise ValueError(f"Sandgate sets the header {name} itself")
    return name


HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$"), AfterValidator(_header_name)]


class Function(Body):
    type: Literal["function"]
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str = ""
    parameters: dict[str, Any]
    defer_loading: Annotated[Any, unsupported(False)] = None
    is_async: Annotated[Any, unsupported(False)] = Field(None, alias="async")

    def as_tool(self) -> FunctionTool:
        return FunctionTool(name=self.name, description=self.description, parameters=self.parameters)


class Http(Body):
    type: Literal["http"]
    server_url: Annotated[str, Field(max_length=2048), AfterValidator(web_address)]
    authorization: HeaderValue | None = None
    headers: dict[HeaderName, HeaderValue] | None = Field(None, max_length=32)


class Stdio(Body):
    type: Literal["stdio"]
    command: CommandText = Field(min_length=1)
    cwd: WorkspacePath
    args: list[CommandText] | None = Field(None, max_length=100)
    env: dict[VariableName, CommandText] | None = Field(None, max_length=100)
    env_vars: list[VariableName] | None = Field(None, max_length=100)


class Mcp(Body):
    type: Literal["mcp"]
    server_label: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    transport: Annotated[
        Annotated[Http, Tag("<http>")] | Annotated[Stdio, Tag("<stdio>")], BY_TYPE, only_type("http", "stdio")
    ]
    allowed_tools: list[str] | None = Field(None, max_length=500)
    connection_origin: Literal["service", "environment"] | None = None
    credential_id: str | None = Field(None, pattern=r"^\w{1,40}$")
    request_metadata: dict[str, Any] | None = None
    required: bool = False

    def as_server(self) -> McpServer:
        server = McpServer(
            label=self.server_label,
            allowed_tools=self.allowed_tools,
            is_required=self.required,
            request_metadata=self.request_metadata or {},
        )
        transport = self.transport
        if isinstance(transport, Stdio):
            server.command = [transport.command, *(transport.args or [])]
            server.cwd = transport.cwd
            server.variables = transport.env or {}
            server.inherited = transport.env_vars or []
            return server
        headers = dict(transport.headers or {})
        if transport.authorization:
            headers["Authorization"] = transport.authorization
        server.url = transport.server_url
        server.credential_id = self.credential_id
        server.headers = headers
        server.is_from_environment = self.connection_origin == "environment"
        return server


def _limit_servers(tools: list[Function | Mcp]) -> list[Function | Mcp]:
    servers = [tool for tool in tools if isinstance(tool, Mcp)]
    if len(servers) > MAX_SERVERS:
        raise ValueError(f"an agent can have {MAX_SERVERS} MCP servers at most")
    return tools


Tool = Annotated[
    Annotated[Function, Tag("<function>")] | Annotated[Mcp, Tag("<mcp>")], BY_TYPE, only_type("function", "mcp")
]
Tools = Annotated[list[Tool], Field(max_length=128), AfterValidator(_limit_servers)]


def tool_fields(tools: list[Function | Mcp]) -> dict[str, Any]:
    """Return the tools as the two fields of `AgentConfig` that hold them."""
    return {
        "tools": [tool.as_tool() for tool in tools if isinstance(tool, Function)],
        "servers": [tool.as_server() for tool in tools if isinstance(tool, Mcp)],
    }
