"""Blaxel. The key is an API key. The network stays on."""

import asyncio
import os
from typing import Any

from agents.extensions.sandbox.blaxel import BlaxelSandboxClient, BlaxelSandboxClientOptions

from apps.worker.sandboxes.providers.interface import Account, Provider
from apps.worker.sandboxes.providers.sdk_provider import ANSWER_SECONDS, SdkProvider

IMAGE = "blaxel/py-app:latest"
SHORTEST_LIFETIME_SECONDS = 300


class Blaxel(SdkProvider):
    def __init__(self, account: Account) -> None:
        super().__init__(account)
        os.environ.update(BL_API_KEY=account.key, BL_WORKSPACE=account.options["workspace"], DO_NOT_TRACK="1")
        from blaxel.core import sandbox  # it reads those variables once, when it is imported

        self.sdk = sandbox

    async def prepare(self) -> tuple[BlaxelSandboxClient, BlaxelSandboxClientOptions]:
        client = BlaxelSandboxClient(token=self.account.key)
        options = BlaxelSandboxClientOptions(
            image=self.account.options.get("image") or IMAGE,
            region=self.account.options.get("region"),
            ttl=f"{max(self.account.lifetime_seconds, SHORTEST_LIFETIME_SECONDS)}s",
            exposed_port_public=False,
        )
        return client, options

    def sandbox_id_in(self, state: Any) -> str:
        return state.sandbox_name

    async def delete(self, sandbox_id: str) -> None:
        if await self.status(sandbox_id) == "TERMINATED":
            return
        await self.sdk.SandboxInstance.delete(sandbox_id)
        for _ in range(ANSWER_SECONDS):
            if await self.status(sandbox_id) != "DELETING":
                return
            await asyncio.sleep(1)

    async def check_exists(self, sandbox_id: str) -> bool:
        return await self.status(sandbox_id) != "TERMINATED"

    async def status(self, sandbox_id: str) -> str:
        try:
            return str((await self.sdk.SandboxInstance.get(sandbox_id)).status)
        except self.sdk.SandboxAPIError as error:
            if error.status_code == 404:
                return "TERMINATED"
            raise


def provider(account: Account) -> Provider:
    return Blaxel(account)
