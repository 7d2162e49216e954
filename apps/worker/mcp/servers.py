"""The MCP servers of one run, while a task drives it."""

import asyncio
from concurrent.futures import wait
from typing import Any

from mcp_types import Tool

from apps.core.database import query
from apps.core.masking import Secrets
from apps.core.text import shorten, well_formed
from apps.egress.gateway import egress_thread
from apps.policy.actions import Action
from apps.runs.content import McpServer
from apps.runs.models import CallStatus, ToolCall
from apps.sealing import keys
from apps.vault.selectors import known_secrets
from apps.worker.calls.running_call import (
    LEASE_CHECK_SECONDS,
    EndedAtOnce,
    Started,
    ToolAnswer,
)
from apps.worker.host.lease import Lease
from apps.worker.mcp import local, results
from apps.worker.mcp.links import Link, ServerFailed
from apps.worker.mcp.remote import RemoteTransport

STARTING_SECONDS = 120


class Servers:
    """One in the sandbox is kept for the next task, since it may hold state. The others are closed with this one."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._remote: dict[str, Link] = {}
        self._calls: list[Any] = []

    def tools_of(self, server: McpServer) -> list[Tool]:
        """Raises ServerFailed."""
        return self._opened(server).tools.result()

    def start_call(self, call: ToolCall) -> Started:
        """The call must already be committed as running."""
        action, changed = call.action, self._lease.sandboxes.processes.changed
        assert action is not None
        try:
            link, tool = self._tool_for(action)
        except ServerFailed as error:
            return EndedAtOnce(CallStatus.FAILED, f"Not run: the server {action.server} failed. {error}")

        def wake(_: object) -> None:
            with changed:
                changed.notify_all()

        self._lease.check()
        self._calls.append(answer := egress_thread.submit(self._call(link, tool, action.arguments or {})))
        answer.add_done_callback(wake)
        return answer

    def close(self) -> None:
        for answer in self._calls:
            answer.cancel()
        for link in self._remote.values():
            link.close()

    def _tool_for(self, action: Action) -> tuple[Link, Tool]:
        server = next((each for each in self._lease.run.agent.servers if each.label == action.server), None)
        if server is None or self.fingerprint(server) != action.sha256:
            raise ServerFailed("Its settings have changed since this call was judged.")
        link = self._opened(server)
        if (tool := next((each for each in link.tools.result() if each.name == action.name), None)) is None:
            raise ServerFailed("It no longer has this tool.")
        return link, tool

    def fingerprint(self, server: McpServer) -> str:
        """An approval is for one server, and the run's owner could give its label to another."""
        return keys.load(self._lease.run.id).digest(server.model_dump_json().encode())

    def _opened(self, server: McpServer) -> Link:
        link = self._remote_link(server) if server.url else self._local_link(server)
        while not wait([link.tools], LEASE_CHECK_SECONDS).done:
            self._lease.check()
        if error := link.tools.exception():
            raise ServerFailed(self._worded(error, self._secrets(server)))
        return link

    def _remote_link(self, server: McpServer) -> Link:
        link = self._remote.get(server.label)
        if not (link and link.is_open and link.server == server):
            if link:
                link.close()
            transport = RemoteTransport(self._lease.run.id, server, self._lease.sandboxes.gateway)
            link = self._remote[server.label] = Link(server, transport)
        return link

    def _local_link(self, server: McpServer) -> Link:
        kept = self._lease.sandboxes.kept
        link, transport = kept.get(name := f"mcp {server.label}", (None, None))
        if not (link and link.is_open and link.server == server and transport.is_alive):
            if link:
                link.close()
            transport = local.start(self._lease, server)
            link, _ = kept[name] = Link(server, transport, STARTING_SECONDS), transport
        return link

    async def _call(self, link: Link, tool: Tool, arguments: dict[str, Any]) -> ToolAnswer:
        try:
            result = await link.call(tool.name, arguments)
        except ServerFailed as error:
            cause = self._worded(error, await query(self._secrets, link.server))
            return ToolAnswer(CallStatus.FAILED, error=f"The call gave no result, and may have run. {cause}")
        return await asyncio.to_thread(results.checked, tool, result, await query(self._secrets, link.server))

    def _secrets(self, server: McpServer) -> Secrets:
        """A server can echo what it was sent."""
        sandboxes = self._lease.sandboxes
        sandboxes.secrets.learn(known_secrets(sandboxes.project_id))
        return Secrets(
            (value.rpartition(" ")[2] for value in server.headers.values()), verbatim=sandboxes.secrets.known.forms
        )

    @staticmethod
    def _worded(error: BaseException, secrets: Secrets) -> str:
        return shorten(secrets.mask_text(well_formed(str(error))), 2000)
