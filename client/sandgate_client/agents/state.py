"""What a program chooses for a run, and what it saves to come back to one. Saved states must keep opening."""

from typing import Any, Literal

from agents.sandbox.session import BaseSandboxClientOptions, SandboxSessionState
from pydantic import ConfigDict

BACKEND: Literal["sandgate"] = "sandgate"


class SandgateOptions(BaseSandboxClientOptions):
    model_config = ConfigDict(extra="forbid")

    type: Literal["sandgate"] = BACKEND
    # These three are passed on as the Agents API's fields of the same names.
    environment: dict[str, Any] = {}
    vault_ids: list[str] = []
    metadata: dict[str, str] = {}
    # These can only narrow the project's policy.
    sandbox_mode: str | None = None
    approval_policy: str | None = None
    backend: str | None = None
    image: str | None = None
    exposed_ports: tuple[int, ...] = ()


class SandgateSessionState(SandboxSessionState):
    type: Literal["sandgate"] = BACKEND
    run_id: str = ""  # empty until the session is started
    step: int = 0  # how many calls the session has sent
