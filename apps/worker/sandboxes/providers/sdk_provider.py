"""A `Provider` over any of the Agents SDK's sandbox clients."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from agents import set_tracing_disabled
from agents.sandbox.session import BaseSandboxClient, SandboxSession
from agents.sandbox.snapshot import NoopSnapshotSpec

from apps.worker.sandboxes.providers.delimited_command import DelimitedCommand
from apps.worker.sandboxes.providers.interface import Account, CommandResult

ANSWER_SECONDS = 30


class SdkProvider(ABC):
    """A subclass deletes a sandbox, and checks that one exists, through the provider's own API.

    The Agents SDK won't do for that: its `delete` hides errors, and its `resume` may create a sandbox.
    """

    session: SandboxSession
    sandbox_id: str

    def __init__(self, account: Account) -> None:
        set_tracing_disabled(True)
        self.account = account
        self.connections = AsyncExitStack()

    @abstractmethod
    async def prepare(self) -> tuple[BaseSandboxClient[Any], Any]:
        """Return the SDK's client, and the options for its `create`."""

    @abstractmethod
    def sandbox_id_in(self, state: Any) -> str:
        """Return the provider's name for the sandbox, from the SDK's state."""

    @abstractmethod
    async def delete(self, sandbox_id: str) -> None: ...

    @abstractmethod
    async def check_exists(self, sandbox_id: str) -> bool | None:
        """Answer as `exists` does, except that this may raise."""

    async def create(self) -> str:
        client, options = await self.prepare()
        self.session = await client.create(snapshot=NoopSnapshotSpec(), options=options)
        self.sandbox_id = self.sandbox_id_in(self.session.state)
        try:
            await self.session.start()
        except BaseException:
            with suppress(Exception):  # why it didn't start matters more
                await self.delete(self.sandbox_id)
            raise
        return self.sandbox_id

    async def run(self, argv: Sequence[str], seconds: float) -> CommandResult:
        # When its own limit is reached, Modal's client ends the sandbox, and makes another for the next command, with
        # the network on. So this limit comes first, and a client that has let go of its sandbox is not used again.
        if self.sandbox_id_in(self.session.state) != self.sandbox_id:
            raise ConnectionError("The sandbox has ended.")
        command = DelimitedCommand(argv)
        async with asyncio.timeout(seconds):
            result = await self.session.exec(*command.argv, shell=False, timeout=seconds + ANSWER_SECONDS)
        output = result.stdout.decode(errors="replace")
        errors = result.stderr.decode(errors="replace")
        return command.read(result.exit_code, output, errors)

    async def exists(self, sandbox_id: str) -> bool | None:
        try:
            return await asyncio.wait_for(self.check_exists(sandbox_id), ANSWER_SECONDS)
        except Exception:
            return None

    async def close(self) -> None:
        # The SDK's own `aclose` would end the sandbox.
        await self.connections.aclose()
