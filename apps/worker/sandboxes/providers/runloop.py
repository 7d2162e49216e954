"""Runloop, which the Agents SDK has no client for. The key is an API key."""

import asyncio
import shlex
from collections.abc import Sequence
from contextlib import suppress

from runloop_api_client import AsyncRunloop, NotFoundError, omit

from apps.worker.sandboxes.providers.delimited_command import DelimitedCommand
from apps.worker.sandboxes.providers.interface import Account, CommandResult, Provider

ANSWER_SECONDS = 30
LONGEST_LIFETIME_SECONDS = 48 * 3600
POLICY = "sandgate-no-network"


class Runloop:
    sandbox_id: str

    def __init__(self, account: Account) -> None:
        self.account = account
        self.api = AsyncRunloop(bearer_token=account.key, base_url=account.options.get("api_url") or None)

    async def create(self) -> str:
        devbox = await self.api.devboxes.create(
            blueprint_name=self.account.options.get("blueprint") or omit,
            launch_parameters={
                "keep_alive_time_seconds": min(self.account.lifetime_seconds, LONGEST_LIFETIME_SECONDS),
                "network_policy_id": await self.closed_policy_id(),
            },
        )
        self.sandbox_id = devbox.id
        try:
            await self.api.devboxes.await_running(devbox.id)
        except BaseException:
            with suppress(Exception):  # why it didn't start matters more
                await self.delete(devbox.id)
            raise
        return devbox.id

    async def closed_policy_id(self) -> str:
        """Find or make a network policy that allows nothing. A name proves nothing, since someone may edit a policy."""
        async for policy in self.api.network_policies.list(name=POLICY):
            if policy.name == POLICY and not any(policy.egress.to_dict().values()):
                return policy.id
        policy = await self.api.network_policies.create(
            name=POLICY,
            allow_all=False,
            allow_agent_gateway=False,
            allow_devbox_to_devbox=False,
            allow_mcp_gateway=False,
            allow_runloop_mirrors=False,
            allowed_hostnames=[],
        )
        return policy.id

    async def run(self, argv: Sequence[str], seconds: float) -> CommandResult:
        command = DelimitedCommand(argv)
        devboxes = self.api.devboxes
        async with asyncio.timeout(seconds):
            result = await devboxes.execute_and_await_completion(self.sandbox_id, command=shlex.join(command.argv))
            output = result.stdout or ""
            if result.stdout_truncated:
                chunks = await devboxes.executions.stream_stdout_updates(result.execution_id, devbox_id=self.sandbox_id)
                output = "".join([chunk.output async for chunk in chunks])
        exit_code = -1 if result.exit_status is None else result.exit_status
        return command.read(exit_code, output, result.stderr or "")

    async def delete(self, sandbox_id: str) -> None:
        if await self.exists(sandbox_id) is not False:
            with suppress(NotFoundError):
                await self.api.devboxes.shutdown(sandbox_id)

    async def exists(self, sandbox_id: str) -> bool | None:
        try:
            devbox = await asyncio.wait_for(self.api.devboxes.retrieve(sandbox_id), ANSWER_SECONDS)
        except NotFoundError:
            return False
        except Exception:
            return None
        if devbox.status == "failure":  # that doesn't say what became of the disk
            return None
        return devbox.status != "shutdown"  # a shutdown is final

    async def close(self) -> None:
        await self.api.close()


def provider(account: Account) -> Provider:
    return Runloop(account)
