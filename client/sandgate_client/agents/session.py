"""A sandbox session of the SDK, which is one run in Sandgate: starting it, resuming it, its ports, and releasing it."""

import contextlib
import itertools
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agents.sandbox.errors import ExposedPortUnavailableError
from agents.sandbox.types import ExposedPortEndpoint

from sandgate_client.agents import path_grants
from sandgate_client.agents.commands import CommandOperations
from sandgate_client.agents.driver import Driver, back_off
from sandgate_client.agents.manifests import ManifestPacker
from sandgate_client.agents.state import SandgateOptions, SandgateSessionState
from sandgate_client.errors import SandgateError
from sandgate_client.models import Preview

QUIET_ATTEMPTS = 6  # most setups end within these, which take about a second
# The hooks find their run through this: it is the session that the current task last started.
CURRENT_SESSION: ContextVar["SandgateSession | None"] = ContextVar("sandgate_session", default=None)


class SandgateSession(CommandOperations):
    def __init__(self, state: SandgateSessionState, driver: Driver, options: SandgateOptions) -> None:
        self.state = state
        self.driver = driver
        self.is_started = False
        self._options = options
        self._terminals = {}

    async def running(self) -> bool:
        if self.is_started:
            CURRENT_SESSION.set(
                self
            )  # the SDK asks before each turn, also after a handoff back to this session's agent
        return self.is_started

    async def _start_workspace(self) -> None:
        self.driver.open()
        if self.state.run_id:
            await self._reapply_ephemeral_manifest_on_resume()
        else:
            await self._create_run()
            await self._require_granted_paths()
        self.is_started = True
        CURRENT_SESSION.set(self)

    async def _after_start_failed(self) -> None:
        await self.driver.close()

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False  # a fingerprint takes a helper script, and the run's own files come first anyway

    async def _shutdown_backend(self) -> None:
        was_started = self.is_started
        self.is_started = False
        try:
            if was_started:
                await self.driver.release()
        finally:
            await self.driver.close()

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        preview = await self._request_preview(port)
        if not preview.url:
            context = {"detail": preview.denial or f"Its request is {preview.state}."}
            raise ExposedPortUnavailableError(
                port=port, exposed_ports=self.state.exposed_ports, reason="denied", context=context
            )
        link = urlsplit(preview.url)
        is_secure = link.scheme == "https"
        default_port = 443 if is_secure else 80
        return ExposedPortEndpoint(link.hostname or "", link.port or default_port, is_secure, link.query)

    async def _request_preview(self, port: int) -> Preview:
        """Ask for the port to be opened, and wait until a reviewer has decided."""
        reply = await self.driver.request("POST", "/previews", json={"port": port})
        preview = Preview.model_validate_json(reply.content)
        attempt = 0
        while preview.state == "pending":
            await self.driver.log_pending_requests()
            await back_off(attempt)
            attempt += 1
            reply = await self.driver.request("GET", f"/previews/{preview.id}")
            preview = Preview.model_validate_json(reply.content)
        return preview

    async def _create_run(self) -> None:
        """Start the run with the files of the session's snapshot if there is one, and else those of its manifest."""
        snapshot = self.state.snapshot
        if await snapshot.restorable(dependencies=self.dependencies):
            with await snapshot.restore(dependencies=self.dependencies) as saved:
                archive = saved.read()
            await self._start_run(archive, repositories=[])
            await self._reapply_ephemeral_manifest_on_resume()
            return
        packer = ManifestPacker(self.state)
        await packer.pack()
        await self._start_run(packer.archive(), packer.repositories)
        if packer.entries_after_start:
            await self._apply_entry_batch(packer.entries_after_start, base_dir=Path.cwd())

    async def _require_granted_paths(self) -> None:
        for grant in path_grants.grants_in_sandbox(self.state.manifest):
            result = await self._exec_internal("sh", "-c", path_grants.check_of(grant))
            if result.exit_code:
                await self.driver.release()
                raise ValueError(f"{path_grants.refusal_of(grant)} {result.stderr.decode()}".strip())

    async def _start_run(self, archive: bytes, repositories: list[dict[str, str]]) -> None:
        entries = list(repositories)
        async with contextlib.AsyncExitStack() as cleanup:
            if archive:
                file_id = await self._upload(archive)
                cleanup.push_async_callback(self.driver.send, "DELETE", f"/v1/files/{file_id}")  # the run has a copy
                entries.append({"type": "archive", "file_id": file_id})
            body = await self._session_body(entries)
            reply = await self.driver.send("POST", "/v1/agents/sessions", json=body)
            run_id = reply.json()["id"]
            self.state.run_id = run_id
            self.driver.run_id = run_id
        await self._wait_for_setup()

    async def _upload(self, archive: bytes) -> str:
        files = {"file": ("workspace.tar", archive)}
        reply = await self.driver.send("POST", "/v1/files", data={"purpose": "user_data"}, files=files)
        return reply.json()["id"]

    async def _session_body(self, entries: list[dict[str, str]]) -> dict[str, Any]:
        options = self._options
        manifest_variables = await self.state.manifest.environment.resolve()
        variables = manifest_variables | options.environment.get("env", {})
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

    async def _wait_for_setup(self) -> None:
        for attempt in itertools.count():
            run = await self.driver.fetch_run()
            if run.environment_state == "ready":
                return
            if run.state in ("failed", "stopping", "stopped"):
                reply = await self.driver.send("GET", f"/v1/agents/sessions/{run.id}")
                raise SandgateError(reply.json()["error"] or f"The run is {run.state}.", status=409)
            if attempt >= QUIET_ATTEMPTS:
                await self.driver.log_pending_requests()
            await back_off(attempt)
