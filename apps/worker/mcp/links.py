"""A session with one MCP server. It lives on the egress thread, and any thread can use it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from concurrent.futures import Future
from typing import Any, Protocol

from django.conf import settings
from mcp import Client, MCPError
from mcp_types import CallToolResult, Implementation, Tool
from pydantic import ValidationError

from apps.core.errors import SandgateError
from apps.egress.blocked import Blocked
from apps.egress.gateway import egress_thread
from apps.runs.content import McpServer

MAX_TOOLS, MAX_PAGES = 500, 50
# A reviewer may have to allow the connection, and then the credential.
OPENING_SECONDS = 2 * settings.HOLD_SECONDS + 30
CLOSING_SECONDS = 2


class Transport(Protocol):
    problem: str  # the latest that it met, which says more than the protocol's own error
    ended: asyncio.Event  # either side sets it to close the session

    def open(self) -> contextlib.AbstractAsyncContextManager[Any]: ...


class Link:
    def __init__(self, server: McpServer, transport: Transport, opening_seconds: float = OPENING_SECONDS) -> None:
        self.server, self._transport = server, transport
        self.tools: Future[list[Tool]] = Future()  # or a ServerFailed
        self._closing = transport.ended
        self._session = egress_thread.submit(self._live(opening_seconds))

    @property
    def is_open(self) -> bool:
        return not self._session.done() and not self._closing.is_set()

    async def call(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        """Raises ServerFailed."""
        self._transport.problem, meta = "", self.server.request_metadata or None
        try:
            async with asyncio.timeout(settings.TOOL_SECONDS):
                return await self._client.call_tool(name, arguments, meta=meta)  # type: ignore[arg-type]
        except Exception as error:
            if self._transport.problem:
                self._closing.set()
            raise self._failure(error) from None

    def close(self) -> None:
        egress_thread.loop.call_soon_threadsafe(self._closing.set)
        try:
            self._session.result(CLOSING_SECONDS if self.tools.done() else 0)
        except TimeoutError:
            self._session.cancel()

    async def _live(self, opening_seconds: float) -> None:
        try:
            async with asyncio.timeout(opening_seconds) as opening:
                client = Client(
                    self._transport.open(),
                    client_info=Implementation(name="Sandgate", version="1"),
                    validate_tool_results=False,  # ours is bounded
                    cache=None,
                )
                async with client as self._client:
                    self.tools.set_result([tool async for tool in self._listed()])
                    opening.reschedule(None)
                    await self._closing.wait()
        except Exception as error:
            if not self.tools.done():
                self.tools.set_exception(self._failure(error))

    async def _listed(self) -> AsyncIterator[Tool]:
        cursor, count, allowed = None, 0, self.server.allowed_tools
        for _ in range(MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            for tool in (each for each in page.tools if allowed is None or each.name in allowed):
                if (count := count + 1) > MAX_TOOLS:
                    raise ServerFailed(f"It has over {MAX_TOOLS} tools. Name some in allowed_tools.")
                yield tool
            if not (cursor := page.next_cursor):
                return

    def _failure(self, error: BaseException) -> "ServerFailed":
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
        if isinstance(error, Blocked | SandgateError):
            return ServerFailed(error.because if isinstance(error, Blocked) else error.message)
        is_late = isinstance(error, TimeoutError)
        return ServerFailed("It did not answer in time." if is_late else f"It failed with {type(error).__name__}.")


class ServerFailed(Exception):
    pass
