"""A real MCP server over HTTPS, on the official package, with a stand-in for its OAuth token endpoint."""

import socket
import threading
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types import CallToolResult, TextContent, ToolAnnotations
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, Field
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse

from tests.support.installation import eventually


class Total(BaseModel):
    total: int


class MailServer:
    def __init__(self, certificate):
        self.reset()
        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        self.url, self.entry = f"https://api.test:{self.port}/mcp", f"api.test:{self.port}"
        open_to_all = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        self._app = self._tools().streamable_http_app(transport_security=open_to_all)
        config = uvicorn.Config(
            self._serve, interface="asgi3", ssl_certfile=certificate, log_config=None, loop="asyncio"
        )
        server = uvicorn.Server(config)
        threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
        eventually(lambda: server.started)

    def reset(self):
        self.sent, self.logins, self.renewals, self.valid_token, self.is_waiting = [], [], [], None, False

    def tool(self, label="mail", **fields):
        transport = {"type": "http", "server_url": self.url, **fields.pop("transport", {})}
        return {"type": "mcp", "server_label": label, "transport": transport, **fields}

    async def _serve(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        self.logins.append(login := request.headers.get("authorization"))
        if scope["path"] == "/token":
            self.renewals.append(dict(await request.form()))
            answer = JSONResponse(
                {"access_token": self.valid_token, "refresh_token": "the-next-refresh-token", "expires_in": 3600}
            )
        elif self.valid_token and login != f"Bearer {self.valid_token}":
            answer = JSONResponse({}, 401)
        else:
            answer = self._app
        return await answer(scope, receive, send)

    def _tools(self):
        server = MCPServer("mail", log_level="CRITICAL")

        @server.tool()
        def search(words: str) -> str:
            return f"1 mail about {words}"

        @server.tool(annotations=ToolAnnotations(destructive_hint=False))
        def send(to: Annotated[str, Field(description="Who gets it")], body: str) -> str:
            """Sends a mail."""
            self.sent.append((to, body))
            return "Sent."

        @server.tool()
        def purge() -> str:
            self.sent.append("purged")
            return "Gone."

        @server.tool(structured_output=False)
        def dump(size: int) -> str:
            return "x" * size

        @server.tool()
        def count() -> Annotated[CallToolResult, Total]:
            return CallToolResult(content=[TextContent(text="1")], structured_content={"total": 1})

        @server.tool()
        def whoami() -> str:
            return f"You sent {self.logins[-1]}"

        @server.tool()
        async def hang() -> str:
            self.is_waiting = True
            await anyio.sleep(120)
            return ""

        # The package checks its own results, so this one breaks a schema that it only advertises.
        server._tool_manager.get_tool("count").__dict__["output_schema"] = {"type": "object", "required": ["missing"]}
        return server


class MailServerWithSessions(MailServer):
    """Speaks only the versions of the protocol that have sessions, and can lose those as a restart does."""

    def reset(self):
        super().reset()
        self.sessions = set()
        self.called = []  # the tool of each call that arrived, whether or not it ran
        self.listed_tools = None  # for a list that the package would refuse to send
        self.restarts_before_calls = False
        self.restarts_during_next_call = False
        self._lost_sessions = set()

    def restart(self):
        self._lost_sessions |= self.sessions

    async def _serve(self, scope, receive, send):
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        if request.headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS:
            return await JSONResponse({}, 400)(scope, receive, send)

        message = await request.json()
        if message["method"] == "tools/list" and self.listed_tools is not None:
            listing = {"jsonrpc": "2.0", "id": message["id"], "result": {"tools": self.listed_tools}}
            return await JSONResponse(listing)(scope, receive, send)

        session = request.headers.get("mcp-session-id")
        if session:
            self.sessions.add(session)
        if message["method"] == "tools/call":
            self.called.append(message["params"]["name"])
            if self.restarts_before_calls:
                self.restart()
            if self.restarts_during_next_call:
                self.restarts_during_next_call = False
                send = self._restarting_instead_of_answering(send)
        if session in self._lost_sessions:
            MutableHeaders(scope=scope)["mcp-session-id"] = "unknown"  # the package then answers 404
        return await self._app(scope, _with_body_again(await request.body(), receive), send)

    def _restarting_instead_of_answering(self, send):
        async def send_no_body(event):
            if event["type"] == "http.response.body":
                self.restart()
                event = {**event, "body": b""}
            await send(event)

        return send_no_body


def _with_body_again(body, receive):
    unread = [{"type": "http.request", "body": body}]

    async def receive_again():
        return unread.pop() if unread else await receive()

    return receive_again
