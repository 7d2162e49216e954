"""What a program chooses for a run, and what it saves to come back to one. Saved states must keep opening."""

from typing import Any, Literal

from agents.sandbox.session import BaseSandboxClientOptions, SandboxSessionState
from pydantic import ConfigDict

BACKEND: Literal["sandgate"] = "sandgate"


class SandgateOptions(BaseSandboxClientOptions):
    model_config = ConfigDict(extra="forbid")

    type: Literal["sandgate"] = BACKEND
    # As the Agents API has them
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
    run_id: str = ""  # empty until it is started
    step: int = 0  # how many calls it has sent
