"""An `SdkProvider` over the Agents SDK's own Docker client. Options: `image`, and `engine`, such as unix:///path."""

import asyncio
from contextlib import suppress

import docker
from agents.sandbox.sandboxes.docker import DockerSandboxClient, DockerSandboxClientOptions
from docker.errors import NotFound

from apps.worker.sandboxes.providers.sdk_provider import SdkProvider


class Docker(SdkProvider):
    def __init__(self, account):
        super().__init__(account)
        self.engine = docker.DockerClient(base_url=account.options["engine"])
        self.connections.callback(self.engine.close)

    async def prepare(self):
        options = DockerSandboxClientOptions(self.account.options["image"], network_mode="none")
        return DockerSandboxClient(self.engine), options

    def sandbox_id_in(self, state):
        return state.container_id

    async def delete(self, sandbox_id):
        with suppress(NotFound):
            await asyncio.to_thread(self.engine.api.remove_container, sandbox_id, v=True, force=True)

    async def check_exists(self, sandbox_id):
        try:
            await asyncio.to_thread(self.engine.api.inspect_container, sandbox_id)
        except NotFound:
            return False
        return True


def provider(account):
    return Docker(account)
