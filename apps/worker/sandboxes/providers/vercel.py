"""Vercel. The key is an access token for the team."""

from contextlib import aclosing
from typing import Any

from agents.extensions.sandbox.vercel import VercelSandboxClient, VercelSandboxClientOptions
from vercel.sandbox import SandboxApiError, SandboxClient, SandboxCredentials, SandboxServiceOptions

from apps.worker.sandboxes.providers.interface import Account, Provider
from apps.worker.sandboxes.providers.sdk_provider import SdkProvider


class Vercel(SdkProvider):
    async def prepare(self) -> tuple[VercelSandboxClient, VercelSandboxClientOptions]:
        client = VercelSandboxClient(token=self.account.key)
        options = VercelSandboxClientOptions(
            team_id=self.account.options["team_id"],
            project_id=self.account.options["project_id"],
            timeout_ms=self.account.lifetime_seconds * 1000,
            runtime="python3.13",
            network_policy="deny-all",
        )
        return client, options

    def sandbox_id_in(self, state: Any) -> str:
        return state.sandbox_name  # its `sandbox_id` names only one boot, and stopping that leaves the sandbox

    async def delete(self, sandbox_id: str) -> None:
        async with aclosing(self.connect()) as api:
            sandbox = await find(api, sandbox_id)
            if sandbox is not None:
                await sandbox.destroy(delete_orphan_snapshots=True)

    async def check_exists(self, sandbox_id: str) -> bool:
        async with aclosing(self.connect()) as api:
            return await find(api, sandbox_id) is not None

    async def close(self) -> None:
        if hasattr(self, "session"):
            inner: Any = self.session._inner  # nothing public frees the connection and keeps the sandbox
            await inner._close_sandbox_client()

    def connect(self) -> SandboxClient:
        options = self.account.options

        async def credentials() -> SandboxCredentials:
            return SandboxCredentials(self.account.key, team_id=options["team_id"], project_id=options["project_id"])

        return SandboxClient.create(options=SandboxServiceOptions(credentials_factory=credentials))


async def find(api: SandboxClient, name: str) -> Any:
    try:
        return await api.get_sandbox(name=name)  # this doesn't resume it
    except SandboxApiError as error:
        if error.status_code == 404:
            return None
        raise


def provider(account: Account) -> Provider:
    return Vercel(account)
