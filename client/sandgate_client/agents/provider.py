"""The sandbox client that the SDK's runner is given."""

import asyncio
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
        self._http_options = http_options(base_url, api_key)
        self._http_options["verify"] = httpx2.create_ssl_context()  # made once, because it is slow to load
        self._resumes_old_states = resume_old_states

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: SandgateOptions | None = None,
    ) -> SandboxSession:
        """Return a new session. Its run is made only when the session starts."""
        manifest = manifest or Manifest()
        manifests.require_supported(manifest)
        options = options or SandgateOptions()
        session_id = uuid.uuid4()
        if _is_default_snapshot(snapshot):
            snapshot = None  # the runner's default is a copy in the home folder, which no erasure would reach
        state = SandgateSessionState(
            session_id=session_id,
            manifest=manifest,
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            exposed_ports=options.exposed_ports,
        )
        return self._wrap_session(SandgateSession(state, Driver(self._http_options), options))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        """Release the sandbox, and erase nothing, because the SDK calls this at each pause too."""
        await session._inner.shutdown()
        return session

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, SandgateSessionState) or not state.run_id:
            raise TypeError("Only the state of a Sandgate session that was started can be resumed.")
        state.assert_path_grants_rebound()
        driver = Driver(self._http_options, state.run_id)
        run = await driver.fetch_run()
        if run.last_step > state.step:
            if not self._resumes_old_states:
                raise SandgateError(OUT_OF_DATE.format(run_id=state.run_id), status=409, code="conflict")
            state.step = run.last_step
        return self._wrap_session(SandgateSession(state.model_copy(), driver, SandgateOptions()))

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, SandgateSessionState)

    async def review(self, state: RunState[Any, Any], *, wait: bool = True) -> bool:
        """Put a paused run's tool approvals in Sandgate's inbox, and apply the decisions to `state`.

        Return whether all are decided. This can be called again, in any process, and never asks twice.
        """
        saved: Any = (state._sandbox or {}).get("session_state")
        if not saved or saved.get("type") != BACKEND:
            raise ValueError("This state has no Sandgate session, so there is no run whose reviewers could be asked.")
        driver = Driver(self._http_options, saved["run_id"])

        async def apply_decision(item: ToolApprovalItem) -> bool:
            call = await functions.request_approval(driver, item, wait=wait)
            if not call.is_settled:
                return False
            if call.status in ("waiting", "completed"):
                state.approve(item)
            else:
                state.reject(item, rejection_message=call.note)
            return True

        decided = await asyncio.gather(*(apply_decision(item) for item in state.get_interruptions()))
        return all(decided)


def _is_default_snapshot(snapshot: object) -> bool:
    if not isinstance(snapshot, SnapshotSpec):
        return False
    try:
        default_folder = default_local_snapshot_base_dir()
    except (OSError, RuntimeError):  # there is no home folder
        return False
    return getattr(snapshot, "base_path", None) == default_folder
