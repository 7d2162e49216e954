"""An MCP server that runs in the sandbox, and talks on its standard input and output."""

import asyncio
import contextlib
import shlex
from collections.abc import AsyncIterator
from typing import Any

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from apps.egress.outbound import MAX_RESPONSE_BYTES
from apps.egress.streams import DISCONNECT_ERRORS, SocketStream
from apps.policy.actions import Action, ActionKind
from apps.runs.content import McpServer
from apps.worker.calls.context import CommandContext
from apps.worker.calls.driver import ServerNotAllowed, drive_server_start
from apps.worker.host.lease import Lease
from apps.worker.mcp.connection import ServerFailed
from apps.worker.sandboxes.protocol import Command, shell
from apps.worker.sandboxes.stdio_program import LIFETIME_SECONDS, StderrTail, StdioProgram
from sandgate_sandbox.errors import UnprotectablePath

STDERR_WAIT_SECONDS = 0.3  # for the last of what a server wrote before it ended


def start(lease: Lease, server: McpServer) -> "LocalTransport":
    """Start the server, or raise ServerFailed. The run's owner wrote its command, so that is judged as setup."""
    action = Action(kind=ActionKind.SETUP, command=shlex.join(server.command), workdir=server.cwd)

    def command_for(context: CommandContext) -> Command:
        return Command(
            argv=shell(f"exec {action.command}"),
            cwd=server.cwd,
            variables=context.variables(lease.run, is_setup=False, tty=False) | server.variables,
            timeout_seconds=LIFETIME_SECONDS,
            full_rate_bytes=2**16,
        )

    stderr = StderrTail()
    try:
        program = drive_server_start(lease, server.label, action, command_for, stderr)
    except (ServerNotAllowed, UnprotectablePath) as error:
        raise ServerFailed(str(error)) from None
    return LocalTransport(program, stderr)


class LocalTransport:
    def __init__(self, program: StdioProgram, stderr: StderrTail) -> None:
        self.problem = ""
        self.ended = asyncio.Event()
        self._program = program
        self._stderr = stderr

    @property
    def is_alive(self) -> bool:
        return self._program.sandbox.is_alive and not self._stderr.has_ended

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        wire = SocketStream(self._program.socket)
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read, wire, to_client)
                tasks.start_soon(self._write, wire, from_client)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()
        finally:
            self._program.kill()
            wire.close()

    async def _read(self, wire: SocketStream, to_client: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        lines = BufferedByteReceiveStream(wire)
        with to_client:
            try:
                while True:
                    line = await lines.receive_until(b"\n", MAX_RESPONSE_BYTES)
                    with contextlib.suppress(ValidationError):  # many servers log to standard output too
                        message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                        await to_client.send(SessionMessage(message))
                    await asyncio.sleep(0)  # so that a flood of lines can't hold up the thread's other work
            except anyio.DelimiterNotFound:
                self.problem = f"Its answer is over {MAX_RESPONSE_BYTES >> 20} MiB."
            except (anyio.IncompleteRead, *DISCONNECT_ERRORS):
                await asyncio.sleep(STDERR_WAIT_SECONDS)
                self.problem = f"Its process ended. {self._stderr}".strip()
            self.ended.set()

    async def _write(self, wire: SocketStream, from_client: MemoryObjectReceiveStream[SessionMessage]) -> None:
        async for each in from_client:
            with contextlib.suppress(*DISCONNECT_ERRORS):  # `_read` reports why
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                await wire.send(line.encode() + b"\n")
