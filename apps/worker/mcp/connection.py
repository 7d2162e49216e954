"""A connection to one MCP server. Its session runs on the egress thread, and any thread can use it."""

import asyncio
import contextlib
from concurrent.futures import Future
from typing import Any, Protocol

from django.conf import settings
from mcp import Client, MCPError, SessionNotFoundError
from mcp_types import CallToolResult, Implementation, Tool
from pydantic import ValidationError

from apps.core.errors import SandgateError
from apps.egress.blocked import Blocked
from apps.egress.gateway import egress_thread
from apps.runs.content import McpServer
from apps.worker.mcp.schemas import complete_input_schemas

MAX_TOOLS = 500
MAX_PAGES = 50
# A reviewer may have to allow the connection, and then the credential.
OPENING_SECONDS = 2 * settings.HOLD_SECONDS + 30
CLOSING_SECONDS = 2


class ServerFailed(Exception):
    """The server can't be used, or gave no result. The message is shown to people and to the model."""


class SessionLost(ServerFailed):
    """The session was over before a call reached the tool. So the call did not run, and can be sent again."""

    def __init__(self) -> None:
        super().__init__("It lost its session.")


class Transport(Protocol):
    problem: str  # the latest problem that the transport met, which says more than the protocol's own error
    ended: asyncio.Event  # the transport or the connection sets it to close the session

    def open(self) -> contextlib.AbstractAsyncContextManager[Any]: ...


class ServerConnection:
    def __init__(self, server: McpServer, transport: Transport, opening_seconds: float = OPENING_SECONDS) -> None:
        """Begin to open the session. `tools` then gets the server's tools, or a ServerFailed."""
        self.server = server
        self.tools: Future[list[Tool]] = Future()
        self._transport = transport
        self._takes_calls = True
        self._running_calls = 0
        self._session = egress_thread.submit(self._run_session(opening_seconds))

    @property
    def is_open(self) -> bool:
        return self._takes_calls and not self._session.done() and not self._transport.ended.is_set()

    async def call(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        """Call a tool and return its result, or raise ServerFailed. Unless that is a SessionLost, it may have run."""
        if not self._takes_calls:
            raise SessionLost
        self._transport.problem = ""
        meta = self.server.request_metadata or None
        self._running_calls += 1
        try:
            async with asyncio.timeout(settings.TOOL_SECONDS):
                return await self._client.call_tool(name, arguments, meta=meta)  # type: ignore[arg-type]
        except SessionNotFoundError:  # only for a 404 to the call itself, and not to a resumed stream of its answer
            self._takes_calls = False
            raise SessionLost from None
        except Exception as error:
            if self._transport.problem:
                self._transport.ended.set()
            raise self._as_failure(error) from None
        finally:
            self._running_calls -= 1
            self._end_if_unused()

    def close_after_running_calls(self) -> None:
        """Take no more calls. This doesn't wait, so the egress thread can call it too."""
        self._takes_calls = False
        egress_thread.loop.call_soon_threadsafe(self._end_if_unused)

    def close(self) -> None:
        egress_thread.loop.call_soon_threadsafe(self._transport.ended.set)
        try:
            self._session.result(CLOSING_SECONDS if self.tools.done() else 0)
        except TimeoutError:
            self._session.cancel()

    def _end_if_unused(self) -> None:
        """Ending sooner would cut off the other calls, before their answers show whether they ran."""
        if not self._takes_calls and not self._running_calls:
            self._transport.ended.set()

    async def _run_session(self, opening_seconds: float) -> None:
        """Open the session, list its tools, and keep it open until `ended` is set."""
        try:
            async with asyncio.timeout(opening_seconds) as opening_timeout:
                client = Client(
                    self._transport.open(),
                    client_info=Implementation(name="Sandgate", version="1"),
                    validate_tool_results=False,  # `results.to_answer` does that, with bounded work
                    cache=None,
                    middleware=[complete_input_schemas],
                )
                async with client as self._client:
                    self.tools.set_result(await self._list_tools())
                    opening_timeout.reschedule(None)
                    await self._transport.ended.wait()
        except Exception as error:
            if not self.tools.done():
                self.tools.set_exception(self._as_failure(error))

    async def _list_tools(self) -> list[Tool]:
        allowed = self.server.allowed_tools
        tools: list[Tool] = []
        cursor = None
        for _ in range(MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            tools += [tool for tool in page.tools if allowed is None or tool.name in allowed]
            if len(tools) > MAX_TOOLS:
                raise ServerFailed(f"It has over {MAX_TOOLS} tools. Name some in allowed_tools.")
            cursor = page.next_cursor
            if not cursor:
                break
        return tools

    def _as_failure(self, error: BaseException) -> ServerFailed:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ServerFailed):
            return error
        if self._transport.problem:
            return ServerFailed(self._transport.problem)
        if isinstance(error, MCPError):
            return ServerFailed(f"It answered with an error: {error.message}")
        if isinstance(error, ValidationError):
            return ServerFailed("Its answer doesn't follow the protocol.")
        if isinstance(error, Blocked):
            return ServerFailed(error.because)
        if isinstance(error, SandgateError):
            return ServerFailed(error.message)
        if isinstance(error, TimeoutError):
            return ServerFailed("It did not answer in time.")
        return ServerFailed(f"It failed with {type(error).__name__}.")
