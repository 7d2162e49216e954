"""E2B. The key is an API key."""

import os
from typing import Any

from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.extensions.sandbox.e2b import sandbox as adapter
from e2b import AsyncSandbox, SandboxNotFoundException

from apps.worker.sandboxes.providers.interface import Account, Provider
from apps.worker.sandboxes.providers.sdk_provider import SdkProvider

VARIABLES = {"api_url": "E2B_API_URL", "sandbox_url": "E2B_SANDBOX_URL"}


class E2B(SdkProvider):
    def __init__(self, account: Account) -> None:
        super().__init__(account)
        os.environ["E2B_API_KEY"] = account.key
        for option, variable in VARIABLES.items():
            if value := account.options.get(option):
                os.environ[variable] = value

    async def prepare(self) -> tuple[E2BSandboxClient, E2BSandboxClientOptions]:
        # E2B gives each listening port a public URL unless told not to, and the Agents SDK has no option to tell it.
        adapter._e2b_network_config = lambda exposed_ports: {"allow_public_traffic": False}
        client = E2BSandboxClient()
        options = E2BSandboxClientOptions(
            sandbox_type="e2b",
            template=self.account.options.get("template"),
            timeout=self.account.lifetime_seconds,
            allow_internet_access=False,
            on_timeout="kill",
            auto_resume=False,
        )
        return client, options

    def sandbox_id_in(self, state: Any) -> str:
        return state.sandbox_id

    async def delete(self, sandbox_id: str) -> None:
        await AsyncSandbox.kill(sandbox_id)

    async def check_exists(self, sandbox_id: str) -> bool:
        try:
            await AsyncSandbox.get_info(sandbox_id)  # it answers for a paused one too
        except SandboxNotFoundException:
            return False
        return True


def provider(account: Account) -> Provider:
    return E2B(account)
