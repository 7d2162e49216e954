"""Modal. The key is a token's secret."""

import os
from contextlib import suppress
from typing import Any

import modal
from agents.extensions.sandbox.modal import ModalSandboxClient, ModalSandboxClientOptions, ModalSandboxSelector
from agents.sandbox.config import DEFAULT_PYTHON_SANDBOX_IMAGE
from modal.exception import NotFoundError

from apps.worker.sandboxes.providers.interface import Account, Provider
from apps.worker.sandboxes.providers.sdk_provider import SdkProvider

APP = "sandgate"
IMAGE_BUILDER = "2025.06"  # as the Agents SDK sets: older ones install Modal's own packages in the image
LONGEST_LIFETIME_SECONDS = 24 * 3600


class Modal(SdkProvider):
    def __init__(self, account: Account) -> None:
        super().__init__(account)
        os.environ.update(
            MODAL_TOKEN_ID=account.options["token_id"],
            MODAL_TOKEN_SECRET=account.key,
            MODAL_IMAGE_BUILDER_VERSION=IMAGE_BUILDER,
        )
        if environment := account.options.get("environment"):
            os.environ["MODAL_ENVIRONMENT"] = environment

    async def prepare(self) -> tuple[ModalSandboxClient, ModalSandboxClientOptions]:
        # The Agents SDK can't turn the network off, but it takes a sandbox that is already made.
        sandbox = await modal.Sandbox.create.aio(
            "sleep",
            "infinity",
            app=await modal.App.lookup.aio(APP, create_if_missing=True),
            image=modal.Image.from_registry(self.account.options.get("image") or DEFAULT_PYTHON_SANDBOX_IMAGE),
            timeout=min(self.account.lifetime_seconds, LONGEST_LIFETIME_SECONDS),
            block_network=True,
        )
        self.connections.push_async_callback(sandbox.detach.aio)
        return ModalSandboxClient(sandbox=ModalSandboxSelector.from_sandbox(sandbox)), ModalSandboxClientOptions(APP)

    def sandbox_id_in(self, state: Any) -> str:
        return state.sandbox_id

    async def delete(self, sandbox_id: str) -> None:
        with suppress(NotFoundError):
            sandbox = await modal.Sandbox.from_id.aio(sandbox_id)
            if sandbox.returncode is None:
                await sandbox.terminate.aio(wait=True)

    async def check_exists(self, sandbox_id: str) -> bool:
        try:
            sandbox = await modal.Sandbox.from_id.aio(sandbox_id)
        except NotFoundError:
            return False
        return sandbox.returncode is None  # one that has ended can't start again


def provider(account: Account) -> Provider:
    return Modal(account)
