"""Request bodies. Only what Sandgate supports is here, so any other field gets a 400 that names it."""

import base64
import binascii
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, StringConstraints, Tag, field_validator

from apps.core.api import Body
from apps.core.paths import WORKSPACE, workspace_path
from apps.policy.document import ApprovalPolicy, SandboxMode


def _unsupported(*harmless: object) -> AfterValidator:
    """For a feature that Sandgate lacks. A value that leaves it off asks for nothing, and is fine."""

    def check(value: object) -> object:
        if value not in (None, [], {}, *harmless):
            raise ValueError("Sandgate does not support this yet")
        return value

    return AfterValidator(check)


def _only_type(*supported: str) -> BeforeValidator:
    """Names an unsupported type, instead of complaining about the fields that go with it."""

    def check(value: Any) -> Any:
        if isinstance(value, dict) and value.get("type", supported[0]) not in supported:
            raise ValueError(f"Sandgate does not support the type {value['type']!r}, only: {', '.join(supported)}")
        return value

    return BeforeValidator(check)


def _not_a_folder(path: str) -> str:
    if path.endswith("/"):
        raise ValueError("a file's path can't end with '/'")
    return path


def _base64(value: object) -> bytes:
    try:
        return base64.b64decode("".join(value.split()) if isinstance(value, str) else "?", validate=True)
    except (binascii.Error, ValueError):
        raise ValueError("this is not base64") from None


# Tags are in angle brackets, which keeps them out of an error's `param`.
_BY_TYPE = Discriminator(
    lambda value: f"<{value.get('type')}>" if isinstance(value, dict) else None,
    custom_error_type="invalid_type",
    custom_error_message="expected an object with a 'type'",
)

Unsupported = Annotated[Any, _unsupported()]
Metadata = Annotated[
    dict[Annotated[str, StringConstraints(min_length=1, max_length=64)], Annotated[str, Field(max_length=512)]],
    Field(max_length=16),
]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max", "persistent"]
ServiceTier = Literal["auto", "default", "flex", "priority", "fast", "ultrafast"]
ModelName = Annotated[str, Field(min_length=1, max_length=200)]
WorkspacePath = Annotated[str, AfterValidator(workspace_path)]


class InputText(Body):
    type: Literal["input_text"]
    text: str


class InputImage(Body):
    type: Literal["input_image"]
    image_url: str = Field(min_length=1)


Content = Annotated[
    list[
        Annotated[
            Annotated[InputText, Tag("<input_text>")] | Annotated[InputImage, Tag("<input_image>")],
            _BY_TYPE,
            _only_type("input_text", "input_image"),
        ]
    ],
    BeforeValidator(lambda value: [{"type": "input_text", "text": value}] if isinstance(value, str) else value),
]


class InputMessage(Body):
    type: Literal["message"] = "message"
    role: Literal["user"]
    content: Content

    @field_validator("content")
    @classmethod
    def _not_empty(cls, content: list[InputText | InputImage]) -> list[InputText | InputImage]:
        if not any(isinstance(part, InputImage) or part.text.strip() for part in content):
            raise ValueError("a message can't be empty")
        return content


Messages = Annotated[
    list[InputMessage],
    Field(max_length=100),
    BeforeValidator(lambda value: [{"role": "user", "content": value}] if isinstance(value, str) else value),
]


class MessageEvent(Body):
    type: Literal["agent.session.input.message"]
    input: Messages = Field(min_length=1)


class CancelEvent(Body):
    type: Literal["agent.session.input.cancel"]


class ToolResultEvent(Body):
    type: Literal["agent.session.input.tool_result"]
    turn_id: str
    call_id: str
    success: bool
    output: Content | None = None
    error: str | None = None


InputEvent = Annotated[
    Annotated[MessageEvent, Tag("<agent.session.input.message>")]
    | Annotated[CancelEvent, Tag("<agent.session.input.cancel>")]
    | Annotated[ToolResultEvent, Tag("<agent.session.input.tool_result>")],
    _BY_TYPE,
    _only_type("agent.session.input.message", "agent.session.input.cancel", "agent.session.input.tool_result"),
]


class Events(Body):
    events: list[InputEvent] = Field(min_length=1, max_length=100)


class Function(Body):
    type: Literal["function"]
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str = ""
    parameters: dict[str, Any]
    defer_loading: Annotated[Any, _unsupported(False)] = None
    is_async: Annotated[Any, _unsupported(False)] = Field(None, alias="async")


Tools = Annotated[list[Annotated[Function, _only_type("function")]], Field(max_length=128)]


class Reasoning(Body):
    effort: Effort | None = None
    summary: Literal["concise", "detailed", "auto"] | None = None


class TextFormat(Body):
    type: Literal["text", "json_schema"]
    json_schema: dict[str, Any] | None = Field(None, alias="schema")


class TextOptions(Body):
    format: TextFormat | None = None
    verbosity: Literal["low", "medium", "high"] | None = None


class AgentChanges(Body):
    model: ModelName | None = None
    reasoning: Reasoning | None = None
    service_tier: ServiceTier | None = None
    tools: Tools | None = None


class Agent(AgentChanges):
    model: ModelName
    name: str | None = Field(None, max_length=200)
    instructions: str | None = None
    text: TextOptions | None = None
    multi_agent: Annotated[
        Any, _unsupported({"enabled": False}, {"enabled": False, "max_concurrent_subagents": None})
    ] = None


class InlineFile(Body):
    type: Literal["inline"]
    path: Annotated[str, AfterValidator(_not_a_folder), AfterValidator(workspace_path)]
    data: Annotated[bytes, BeforeValidator(_base64)]


class Setup(Body):
    command: str = Field(min_length=1, max_length=25_000, pattern=r"^[^\x00]*$")
    cwd: WorkspacePath | None = WORKSPACE


class Network(Body):
    access: Annotated[Any, _unsupported("disabled")]
    allowed_domains: Unsupported = None
    blocked_domains: Unsupported = None


class NoEnvironment(Body):
    type: Literal["none"]


class HostedEnvironment(Body):
    type: Literal["openai_hosted", "hosted"]
    files: list[Annotated[InlineFile, _only_type("inline")]] | None = None
    env: dict[str, str] | None = None
    setup_commands: list[Setup] | None = Field(None, max_length=50)
    network: Network | None = None
    packages: Unsupported = None
    plugins: Unsupported = None
    skills: Unsupported = None
    capability_directories: Unsupported = None
    desktop: Annotated[Any, _unsupported({"enabled": False})] = None


Environment = Annotated[
    Annotated[NoEnvironment, Tag("<none>")]
    | Annotated[HostedEnvironment, Tag("<openai_hosted>")]
    | Annotated[HostedEnvironment, Tag("<hosted>")],
    _BY_TYPE,
    _only_type("none", "openai_hosted", "hosted"),
]


class Options(Body):
    """Sandgate's own."""

    backend: Literal["bubblewrap"] | None = None
    harness: Literal["sandgate"] | None = None
    sandbox_mode: SandboxMode | None = None
    approval_policy: ApprovalPolicy | None = None


class PromptCacheOptions(Body):
    ttl: Literal["30m", "12h"] | None = None


class StreamOptions(Body):
    include_obfuscation: bool | None = None


class SessionFields(Body):
    metadata: Metadata | None = None
    prompt_cache_options: PromptCacheOptions | None = None
    review: Annotated[Any, _unsupported("none")] = None
    spend_control: Annotated[Any, _unsupported({"limit": None})] = None
    vault_ids: Unsupported = None
    expires_after: Unsupported = None


class NewSession(SessionFields):
    agent_id: Unsupported = None
    agent: Agent
    environment: Environment
    input: Messages | None = None
    events: list[Annotated[MessageEvent, _only_type("agent.session.input.message")]] | None = None
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    sandgate: Options | None = None


class SessionChanges(SessionFields):
    agent: AgentChanges | None = None
