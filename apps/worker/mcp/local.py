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
from apps.egress.wire import HANG_UPS, Wire
from apps.policy.actions import Action, ActionKind
from apps.runs.content import McpServer
from apps.worker.calls.context import CommandContext
from apps.worker.calls.driver import ServerNotAllowed, drive_server_start
from apps.worker.host.lease import Lease
from apps.worker.mcp.links import ServerFailed
from apps.worker.sandboxes.linked import LIFETIME_SECONDS, Linked, StderrTail
from apps.worker.sandboxes.protocol import Command, UnprotectablePath, shell

LAST_WORDS_SECONDS = 0.3


def start(lease: Lease, server: McpServer) -> "LocalTransport":
    """The run's owner wrote its command, so it is judged as a setup command is. Raises ServerFailed."""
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
        return LocalTransport(drive_server_start(lease, server.label, action, command_for, stderr), stderr)
    except (ServerNotAllowed, UnprotectablePath) as error:
        raise ServerFailed(str(error)) from None


class LocalTransport:
    def __init__(self, program: Linked, complaints: StderrTail) -> None:
        self.problem, self.ended = "", asyncio.Event()
        self._program, self._complaints = program, complaints

    @property
    def is_alive(self) -> bool:
        return self._program.sandbox.is_alive and not self._complaints.has_ended

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        wire = Wire(self._program.socket)
        heard, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, said = anyio.create_memory_object_stream[SessionMessage]()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read, wire, heard)
                tasks.start_soon(self._write, wire, said)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()
        finally:
            self._program.kill()
            wire.close()

    async def _read(self, wire: Wire, heard: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        lines = BufferedByteReceiveStream(wire)
        with heard:
            try:
                while True:
                    line = await lines.receive_until(b"\n", MAX_RESPONSE_BYTES)
                    with contextlib.suppress(ValidationError):  # many servers log to standard output too
                        await heard.send(SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False)))
                    await asyncio.sleep(0)
            except anyio.DelimiterNotFound:
                self.problem = f"Its answer is over {MAX_RESPONSE_BYTES >> 20} MiB."
            except (anyio.IncompleteRead, *HANG_UPS):
                await asyncio.sleep(LAST_WORDS_SECONDS)
                self.problem = f"Its process ended. {self._complaints}".strip()
            self.ended.set()

    async def _write(self, wire: Wire, said: MemoryObjectReceiveStream[SessionMessage]) -> None:
        async for each in said:
            with contextlib.suppress(*HANG_UPS):  # the reader says why
                await wire.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
