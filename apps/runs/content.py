"""The shapes of a run's sealed content. They are stored, so a change must still open older values."""

import json
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from apps.core.host_names import Destination
from apps.environments.config_types import EnvironmentConfig as EnvironmentConfig
from apps.environments.config_types import InputFile as InputFile
from apps.environments.config_types import SetupCommand as SetupCommand


class Part(BaseModel):
    """Text or an image, in a message or a tool's result."""

    text: str | None = None
    image_url: str | None = None


def text_of(parts: list[Part]) -> str:
    return "\n".join("[image]" if part.text is None else part.text for part in parts)


class FunctionTool(BaseModel):
    name: str
    description: str
    parameters: dict[str, Any]


class McpServer(BaseModel):
    """It has a `url`, or a `command` that starts it in the sandbox."""

    label: str
    allowed_tools: list[str] | None = None
    is_required: bool = False
    request_metadata: dict[str, Any] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    credential_id: str | None = None
    is_from_environment: bool = False
    command: list[str] = []
    cwd: str = ""
    variables: dict[str, str] = {}
    inherited: list[str] = []

    @property
    def host(self) -> str | None:
        return Destination.of_url(self.url).host if self.url else None


class AgentConfig(BaseModel):
    model: str
    name: str | None = None
    instructions: str | None = None
    tools: list[FunctionTool] = []
    servers: list[McpServer] = []
    reasoning_effort: str | None = None
    reasoning_summary: str | None = None
    service_tier: str | None = None
    verbosity: str | None = None
    output_schema: dict[str, Any] | None = None


class ProviderData(BaseModel):
    """What a model wants back with its own output, such as encrypted reasoning. No other model gets it."""

    origin: str
    fields: dict[str, Any]


class ItemContent(BaseModel):
    parts: list[Part] = []
    phase: Literal["commentary", "final_answer"] | None = None
    order: int = 0  # within the model's reply
    kept_messages: int = 0  # for a summary: how many of the user's latest stay beside it
    guidance_paths: list[str] | None = None  # for a note that has the repository's words: the files that they are from
    provider: ProviderData | None = None
    # For a function's result
    call_id: str | None = None
    error: str | None = None


class Invocation(BaseModel):
    """A tool call exactly as the model wrote it."""

    call_id: str
    name: str
    arguments: str

    @classmethod
    def from_model(cls, call_id: object, name: object, arguments: object) -> "Invocation":
        """Take whatever a server sent, so that a malformed call can go back to the model as an error."""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
        return cls(call_id=str(call_id or ""), name=str(name or "unnamed"), arguments=text or "{}")


class StopCheck(BaseModel):
    label: str
    passed: bool


class Stop(BaseModel):
    actor: str
    reason: str
    checks: list[StopCheck] = []
    requested_at: datetime | None = None
    interrupted_setup: bool = False  # so a resume goes on with the setup
