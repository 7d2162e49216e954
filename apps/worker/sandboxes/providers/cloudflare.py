"""Cloudflare, through the bridge worker that an admin deploys. The key is its SANDBOX_API_KEY. The network stays on."""

from typing import Any
from urllib.parse import quote

import aiohttp
from agents.extensions.sandbox.cloudflare import CloudflareSandboxClient, CloudflareSandboxClientOptions

from apps.worker.sandboxes.providers.interface import Account, Provider
from apps.worker.sandboxes.providers.sdk_provider import ANSWER_SECONDS, SdkProvider


class Cloudflare(SdkProvider):
    @property
    def worker_url(self) -> str:
        return self.account.options["worker_url"].rstrip("/")

    async def prepare(self) -> tuple[CloudflareSandboxClient, CloudflareSandboxClientOptions]:
        return CloudflareSandboxClient(), CloudflareSandboxClientOptions(self.worker_url, api_key=self.account.key)

    def sandbox_id_in(self, state: Any) -> str:
        return state.sandbox_id

    async def delete(self, sandbox_id: str) -> None:
        async with aiohttp.request(
            "DELETE",
            f"{self.worker_url}/v1/sandbox/{quote(sandbox_id, safe='')}",
            headers={"Authorization": f"Bearer {self.account.key}"},
            timeout=aiohttp.ClientTimeout(total=ANSWER_SECONDS),
            allow_redirects=False,
        ) as response:
            if response.status >= 300 and response.status != 404:
                raise ConnectionError(f"The worker didn't delete the sandbox: it answered {response.status}.")

    async def check_exists(self, sandbox_id: str) -> None:
        """Return None, because Cloudflare's worker can't say: its `running` route starts a container for any id."""

    async def close(self) -> None:
        if hasattr(self, "session"):
            inner: Any = self.session._inner  # nothing public frees the connection and keeps the sandbox
            await inner._close_http()


def provider(account: Account) -> Provider:
    return Cloudflare(account)
