"""Cloudflare, through the bridge worker that an admin deploys. The key is its SANDBOX_API_KEY. The network stays on."""

from typing import Any
from urllib.parse import quote

import aiohttp
from agents.extensions.sandbox.cloudflare import CloudflareSandboxClient, CloudflareSandboxClientOptions

from apps.worker.sandboxes.providers.bridge import ANSWER_SECONDS, Bridge
from apps.worker.sandboxes.providers.interface import Account, Provider


class Cloudflare(Bridge):
    @property
    def worker_url(self) -> str:
        return self.account.options["worker_url"].rstrip("/")

    async def prepare(self) -> tuple[CloudflareSandboxClient, CloudflareSandboxClientOptions]:
        return CloudflareSandboxClient(), CloudflareSandboxClientOptions(self.worker_url, api_key=self.account.key)

    def id_in(self, state: Any) -> str:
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

    async def ask(self, sandbox_id: str) -> None:
        """The worker can't say. Its `running` route starts a container for any id that it is asked about."""

    async def close(self) -> None:
        if hasattr(self, "session"):
            inner: Any = self.session._inner  # nothing public frees the connection and keeps the sandbox
            await inner._close_http()


def provider(account: Account) -> Provider:
    return Cloudflare(account)
