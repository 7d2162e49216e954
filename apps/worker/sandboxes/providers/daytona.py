"""Daytona. The key is an API key that may write and delete sandboxes."""

import math
import os
from contextlib import suppress
from typing import Any

from agents.extensions.sandbox.daytona import DaytonaSandboxClient, DaytonaSandboxClientOptions
from daytona import AsyncDaytona, DaytonaConfig, DaytonaNotFoundError, SandboxState

from apps.worker.sandboxes.providers.interface import Account, Provider
from apps.worker.sandboxes.providers.sdk_provider import ANSWER_SECONDS, SdkProvider


class ConfinedClient(DaytonaSandboxClient):
    """The Agents SDK's client, with those limits of Daytona's that the SDK has no options for."""

    def __init__(self, account: Account) -> None:
        super().__init__(api_key=account.key, api_url=account.options.get("api_url"))
        self.minutes = math.ceil(account.lifetime_seconds / 60)

    async def _build_create_params(self, **arguments: Any) -> Any:
        params = await super()._build_create_params(**arguments)
        params.network_block_all = True
        params.public = False
        params.ttl_minutes = self.minutes
        params.auto_pause_interval = 0  # never
        params.auto_delete_interval = 0  # as soon as it stops
        return params


class Daytona(SdkProvider):
    def __init__(self, account: Account) -> None:
        super().__init__(account)
        os.environ.update(DAYTONA_OTEL_ENABLED="false", DAYTONA_EXPERIMENTAL_OTEL_ENABLED="false")
        if target := account.options.get("target"):
            os.environ["DAYTONA_TARGET"] = target
        self.config = DaytonaConfig(api_key=account.key, api_url=account.options.get("api_url"))

    async def prepare(self) -> tuple[DaytonaSandboxClient, DaytonaSandboxClientOptions]:
        client = await self.connections.enter_async_context(ConfinedClient(self.account))
        return client, DaytonaSandboxClientOptions(sandbox_snapshot_name=self.account.options.get("snapshot"))

    def sandbox_id_in(self, state: Any) -> str:
        return state.sandbox_id

    async def delete(self, sandbox_id: str) -> None:
        async with AsyncDaytona(self.config) as api:
            with suppress(DaytonaNotFoundError):
                sandbox = await api.get(sandbox_id, request_timeout=ANSWER_SECONDS)
                if sandbox.state != SandboxState.DESTROYED:
                    await sandbox.delete(timeout=ANSWER_SECONDS, wait=True)

    async def check_exists(self, sandbox_id: str) -> bool:
        async with AsyncDaytona(self.config) as api:
            try:
                sandbox = await api.get(sandbox_id)
            except DaytonaNotFoundError:
                return False
            return sandbox.state != SandboxState.DESTROYED


def provider(account: Account) -> Provider:
    return Daytona(account)
