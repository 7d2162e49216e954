"""A sandbox session, which is one run: starting it, coming back to it, its ports, and letting it go."""

import contextlib
import itertools
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agents.sandbox.errors import ExposedPortUnavailableError
from agents.sandbox.types import ExposedPortEndpoint

from sandgate_client.agents.commands import Commands
from sandgate_client.agents.driver import Driver, pause
from sandgate_client.agents.manifests import Packer
from sandgate_client.agents.state import SandgateOptions, SandgateSessionState
from sandgate_client.errors import SandgateError
from sandgate_client.models import Preview

# The one that this task last started, for the hooks
CURRENT: ContextVar["SandgateSession | None"] = ContextVar("sandgate_session", default=None)


class SandgateSession(Commands):
    def __init__(self, state: SandgateSessionState, driver: Driver, options: SandgateOptions) -> None:
        self.state, self.driver, self._options = state, driver, options
        self.is_started, self._terminals = False, {}

    async def running(self) -> bool:
        if self.is_started:
            CURRENT.set(self)  # the SDK asks before each turn, also after a handoff back to this session's agent
        return self.is_started

    async def _start_workspace(self) -> None:
        self.driver.open()
        if self.state.run_id:
            await self._reapply_ephemeral_manifest_on_resume()
        else:
            await self._create_run()
        self.is_started = True
        CURRENT.set(self)

    async def _after_start_failed(self) -> None:
        await self.driver.close()

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False  # that takes a helper script, and the run's own files come first anyway

    async def _shutdown_backend(self) -> None:
        was_started, self.is_started = self.is_started, False
        try:
            if was_started:
                await self.driver.release()
        finally:
            await self.driver.close()

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        """It waits for a reviewer."""
        reply = await self.driver.request("POST", "/previews", json={"port": port})
        for attempt in itertools.count():
            if (preview := Preview.model_validate_json(reply.content)).state != "pending":
                break
            await pause(attempt)
            reply = await self.driver.request("GET", f"/previews/{preview.id}")
        if not preview.url:
            facts = {"detail": preview.denial or f"Its request is {preview.state}."}
            raise ExposedPortUnavailableError(
                port=port, exposed_ports=self.state.exposed_ports, reason="denied", context=facts
            )
        link = urlsplit(preview.url)
        is_secure = link.scheme == "https"
        return ExposedPortEndpoint(link.hostname or "", link.port or (443 if is_secure else 80), is_secure, link.query)

    async def _create_run(self) -> None:
        packer, snapshot = Packer(self.state), self.state.snapshot
        if is_restored := await snapshot.restorable(dependencies=self.dependencies):
            with await snapshot.restore(dependencies=self.dependencies) as saved:
                archive = saved.read()
        else:
            await packer.pack()
            archive = packer.archive()
        async with contextlib.AsyncExitStack() as uploads:
            entries = packer.repositories
            if archive:
                form = {"data": {"purpose": "user_data"}, "files": {"file": ("workspace.tar", archive)}}
                file_id = (await self.driver.send("POST", "/v1/files", **form)).json()["id"]
                uploads.push_async_callback(self.driver.send, "DELETE", f"/v1/files/{file_id}")  # the run has a copy
                entries = [*entries, {"type": "archive", "file_id": file_id}]
            created = await self.driver.send("POST", "/v1/agents/sessions", json=await self._session_body(entries))
            self.state.run_id = self.driver.run_id = created.json()["id"]
        await self._await_setup()
        if is_restored:
            await self._reapply_ephemeral_manifest_on_resume()
        elif packer.later:
            await self._apply_entry_batch(packer.later, base_dir=Path.cwd())

    async def _session_body(self, entries: list[dict[str, str]]) -> dict[str, Any]:
        options = self._options
        variables = await self.state.manifest.environment.resolve() | options.environment.get("env", {})
        return {
            "agent": {"model": "agents-sdk"},
            "environment": {"type": "hosted", **options.environment, "env": variables},
            "vault_ids": options.vault_ids,
            "metadata": options.metadata,
            "sandgate": {
                "harness": "client",
                "backend": options.backend,
                "image": options.image,
                "sandbox_mode": options.sandbox_mode,
                "approval_policy": options.approval_policy,
                "workspace": {"entries": entries} if entries else None,
            },
        }

    async def _await_setup(self) -> None:
        for attempt in itertools.count():
            if (run := await self.driver.run()).environment_state == "ready":
                return
            if run.state in ("failed", "stopping", "stopped"):
                session = (await self.driver.send("GET", f"/v1/agents/sessions/{run.id}")).json()
                raise SandgateError(session["error"] or f"The run is {run.state}.", status=409)
            await pause(attempt)
