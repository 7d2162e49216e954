"""The MCP servers of one run, while a task drives it."""

import asyncio
import threading
from concurrent.futures import Future, wait
from typing import Any

from mcp_types import Tool

from apps.core.database import in_database_thread
from apps.core.masking import Secrets
from apps.core.text import shorten, well_formed
from apps.egress.gateway import egress_thread
from apps.policy.actions import Action
from apps.runs.content import McpServer
from apps.runs.models import CallStatus, ToolCall
from apps.sealing import keys
from apps.vault.masking import known_secrets, values_for_server
from apps.worker.calls.running_call import LEASE_CHECK_SECONDS, EndedAtOnce, Started, ToolAnswer
from apps.worker.host.lease import Lease
from apps.worker.mcp import local, results
from apps.worker.mcp.connection import ServerConnection, ServerFailed, SessionLost
from apps.worker.mcp.remote import RemoteTransport

STARTING_SECONDS = 120


class Servers:
    """A server in the sandbox is kept for the next task, since it may hold state. A remote one is closed with this."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._remote_connections: dict[str, ServerConnection] = {}  # by label
        self._remote_lock = threading.Lock()  # a call that connects again does so on the egress thread
        self._is_closed = False
        self._answers: list[Future[ToolAnswer]] = []

    def tools_of(self, server: McpServer) -> list[Tool]:
        """Return the server's tools, or raise ServerFailed."""
        return self._connect(server).tools.result()

    def fingerprint(self, server: McpServer) -> str:
        """Return a digest of the server's settings.

        An approval is for one server, and the run's owner could give its label to another.
        """
        return keys.load(self._lease.run.id).digest(server.model_dump_json().encode())

    def start_call(self, call: ToolCall) -> Started:
        """Send a call to its server. The call must already be committed as running."""
        action = call.action
        assert action is not None
        changed = self._lease.sandboxes.processes.changed
        try:
            connection, tool = self._find_tool(action)
        except ServerFailed as error:
            return EndedAtOnce(CallStatus.FAILED, _not_run(action.server, str(error)))

        def wake_driver(_: object) -> None:
            with changed:
                changed.notify_all()

        self._lease.check()
        answer = egress_thread.submit(self._call(connection, tool, action.arguments or {}))
        self._answers.append(answer)
        answer.add_done_callback(wake_driver)
        return answer

    def close(self) -> None:
        with self._remote_lock:
            self._is_closed = True
        for answer in self._answers:
            answer.cancel()
        for connection in self._remote_connections.values():
            connection.close()

    def _find_tool(self, action: Action) -> tuple[ServerConnection, Tool]:
        server = next((each for each in self._lease.run.agent.servers if each.label == action.server), None)
        if server is None or self.fingerprint(server) != action.sha256:
            raise ServerFailed("Its settings have changed since this call was judged.")
        connection = self._connect(server)
        return connection, _tool_named(action.name, connection.tools.result())

    def _connect(self, server: McpServer) -> ServerConnection:
        """Return a connection whose tools are listed, or raise ServerFailed."""
        connection = self._remote_connection(server) if server.url else self._local_connection(server)
        while not wait([connection.tools], LEASE_CHECK_SECONDS).done:
            self._lease.check()
        if error := connection.tools.exception():
            raise ServerFailed(_masked_message(error, self._secrets_to_mask(server)))
        return connection

    def _remote_connection(self, server: McpServer) -> ServerConnection:
        with self._remote_lock:
            if self._is_closed:
                raise ServerFailed("The turn has ended.")
            if connection := self._remote_connections.get(server.label):
                if connection.is_open and connection.server == server:
                    return connection
                connection.close_after_running_calls()
            transport = RemoteTransport(self._lease.run.id, server, self._lease.sandboxes.gateway)
            connection = ServerConnection(server, transport)
            self._remote_connections[server.label] = connection
            return connection

    def _local_connection(self, server: McpServer) -> ServerConnection:
        kept = self._lease.sandboxes.kept
        key = f"mcp {server.label}"
        connection, transport = kept.get(key, (None, None))
        if connection:
            if connection.is_open and connection.server == server and transport.is_alive:
                return connection
            connection.close()
        transport = local.start(self._lease, server)
        connection = ServerConnection(server, transport, STARTING_SECONDS)
        kept[key] = (connection, transport)
        return connection

    async def _call(self, connection: ServerConnection, tool: Tool, arguments: dict[str, Any]) -> ToolAnswer:
        try:
            return await self._send(connection, tool, arguments)
        except SessionLost:
            return await self._send_on_new_session(connection.server, tool.name, arguments)

    async def _send_on_new_session(self, server: McpServer, name: str, arguments: dict[str, Any]) -> ToolAnswer:
        try:
            connection = self._remote_connection(server)
            # Other calls may wait for the same list, so cancelling this one must not cancel that.
            tools = await asyncio.shield(asyncio.wrap_future(connection.tools))
            tool = _tool_named(name, tools)
            self._lease.check()
            return await self._send(connection, tool, arguments)
        except ServerFailed as error:
            secrets = await in_database_thread(self._secrets_to_mask, server)
            return ToolAnswer(CallStatus.FAILED, error=_not_run(server.label, _masked_message(error, secrets)))

    async def _send(self, connection: ServerConnection, tool: Tool, arguments: dict[str, Any]) -> ToolAnswer:
        """Send a call once, and return its answer. Raise SessionLost if it certainly did not run."""
        try:
            result = await connection.call(tool.name, arguments)
        except SessionLost:
            raise
        except ServerFailed as error:
            secrets = await in_database_thread(self._secrets_to_mask, connection.server)
            cause = _masked_message(error, secrets)
            return ToolAnswer(CallStatus.FAILED, error=f"The call gave no result, and may have run. {cause}")
        secrets = await in_database_thread(self._secrets_to_mask, connection.server)
        return await asyncio.to_thread(results.to_answer, tool, result, secrets)

    def _secrets_to_mask(self, server: McpServer) -> Secrets:
        """Return the run's secrets and whatever logs it in to the server, since that can echo what it was sent."""
        sandboxes = self._lease.sandboxes
        run = self._lease.run
        sandboxes.secrets.learn(known_secrets(run.project_id, run.owner_id))
        header_values = [value.rpartition(" ")[2] for value in server.headers.values()]  # without "Bearer" or the like
        vault_values = values_for_server(run.vault_ids, server.url) if server.url else []
        return Secrets([*header_values, *vault_values], verbatim=sandboxes.secrets.known.forms)


def _tool_named(name: str | None, tools: list[Tool]) -> Tool:
    for tool in tools:
        if tool.name == name:
            return tool
    raise ServerFailed("It no longer has this tool.")


def _not_run(label: str | None, cause: str) -> str:
    return f"Not run: the server {label} failed. {cause}"


def _masked_message(error: BaseException, secrets: Secrets) -> str:
    return shorten(secrets.mask_text(well_formed(str(error))), 2000)
