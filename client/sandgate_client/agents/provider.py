"""The sandbox client that the SDK's runner is given."""

import asyncio
import contextlib
import uuid
from typing import Any

import httpx2
from agents import RunState
from agents.items import ToolApprovalItem
from agents.sandbox import Manifest
from agents.sandbox.session import BaseSandboxClient, SandboxSession, SandboxSessionState
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.snapshot_defaults import default_local_snapshot_base_dir

from sandgate_client.agents import functions, manifests
from sandgate_client.agents.driver import Driver
from sandgate_client.agents.session import SandgateSession
from sandgate_client.agents.state import BACKEND, SandgateOptions, SandgateSessionState
from sandgate_client.errors import SandgateError
from sandgate_client.settings import http_options

OUT_OF_DATE = (
    "{run_id} has gone on since this state was saved, so resuming it could run the same commands again. Resume the "
    "latest state, or make the client with resume_old_states=True."
)


class SandgateSandboxClient(BaseSandboxClient[SandgateOptions | None]):
    backend_id = BACKEND
    supports_default_options = True

    def __init__(
        self, base_url: str | None = None, api_key: str | None = None, *, resume_old_states: bool = False
    ) -> None:
        self._http_options = http_options(base_url, api_key) | {"verify": httpx2.create_ssl_context()}
        self._resumes_old_states = resume_old_states

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: SandgateOptions | None = None,
    ) -> SandboxSession:
        """The run is made when the session starts."""
        manifests.check(manifest := manifest or Manifest())
        options, session_id = options or SandgateOptions(), uuid.uuid4()
        state = SandgateSessionState(
            session_id=session_id,
            manifest=manifest,
            snapshot=resolve_snapshot(None if _is_the_default(snapshot) else snapshot, str(session_id)),
            exposed_ports=options.exposed_ports,
        )
        return self._wrap_session(SandgateSession(state, Driver(self._http_options), options))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        """The SDK calls this at each pause too, so it lets the sandbox go and erases nothing."""
        await session._inner.shutdown()
        return session

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, SandgateSessionState) or not state.run_id:
            raise TypeError("Only the state of a Sandgate session that was started can be resumed.")
        state.assert_path_grants_rebound()
        driver = Driver(self._http_options, state.run_id)
        if (last_step := (await driver.run()).last_step) > state.step:
            if not self._resumes_old_states:
                raise SandgateError(OUT_OF_DATE.format(run_id=state.run_id), status=409, code="conflict")
            state.step = last_step
        return self._wrap_session(SandgateSession(state.model_copy(), driver, SandgateOptions()))

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, SandgateSessionState)

    async def review(self, state: RunState[Any, Any], *, wait: bool = True) -> bool:
        """Puts a paused run's tool approvals in Sandgate's inbox, and applies the decisions to `state`.

        Returns whether all are decided. It can be called again, in any process, and never asks twice.
        """
        saved: Any = (state._sandbox or {}).get("session_state")
        if not saved or saved.get("type") != BACKEND:
            raise ValueError("This state has no Sandgate session, so there is no run whose reviewers could be asked.")
        driver = Driver(self._http_options, saved["run_id"])

        async def decide(item: ToolApprovalItem) -> bool:
            call = await functions.ask(driver, item, wait=wait)
            if call.is_settled and call.status in ("waiting", "completed"):
                state.approve(item)
            elif call.is_settled:
                state.reject(item, rejection_message=call.note)
            return call.is_settled

        return all(await asyncio.gather(*map(decide, state.get_interruptions())))


def _is_the_default(snapshot: object) -> bool:
    """The runner's default is a copy in the home folder, which no erasure would reach."""
    with contextlib.suppress(OSError, RuntimeError):
        return (
            isinstance(snapshot, SnapshotSpec)
            and getattr(snapshot, "base_path", None) == default_local_snapshot_base_dir()
        )
    return False
