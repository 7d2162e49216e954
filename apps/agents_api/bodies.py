"""The request bodies for sessions, their events and agents.

Only what Sandgate supports is declared, so any other field gets a 400 that names it.
"""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, Tag, field_validator

from apps.agents_api.environment_bodies import Environment, Manifest
from apps.agents_api.fields import BY_TYPE, Metadata, only_type, unsupported
from apps.agents_api.tool_bodies import Tools
from apps.budgets.limits import Persistence
from apps.core.api import Body
from apps.policy.document import ApprovalPolicy, SandboxMode
from apps.runs.models import Harness

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max", "persistent"]
ServiceTier = Literal["auto", "default", "flex", "priority", "fast", "ultrafast"]
ModelName = Annotated[str, Field(min_length=1, max_length=200)]


class InputText(Body):
    type: Literal["input_text"]
    text: str


class InputImage(Body):
    type: Literal["input_image"]
    image_url: str = Field(min_length=1)


def _text_as_parts(value: Any) -> Any:
    return [{"type": "input_text", "text": value}] if isinstance(value, str) else value


InputPart = Annotated[
    Annotated[InputText, Tag("<input_text>")] | Annotated[InputImage, Tag("<input_image>")],
    BY_TYPE,
    only_type("input_text", "input_image"),
]
Content = Annotated[list[InputPart], BeforeValidator(_text_as_parts)]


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


def _text_as_messages(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


Messages = Annotated[list[InputMessage], Field(max_length=100), BeforeValidator(_text_as_messages)]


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
    BY_TYPE,
    only_type("agent.session.input.message", "agent.session.input.cancel", "agent.session.input.tool_result"),
]


class Events(Body):
    events: list[InputEvent] = Field(min_length=1, max_length=100)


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
    name: str | None = Field(None, max_length=200)
    instructions: str | None = None
    text: TextOptions | None = None
    compaction: Annotated[Any, unsupported({"async": False})] = None
    experimental: Annotated[Any, unsupported({"time_awareness": False})] = None
    multi_agent: Annotated[
        Any, unsupported({"enabled": False}, {"enabled": False, "max_concurrent_subagents": None})
    ] = None


class SavedFields(Agent):
    metadata: Metadata | None = None
    default_environment: Environment | None = None


class SessionAgent(Agent):
    """A session's agent. The fields below let a caller send a saved agent back as GET returned it, with changes."""

    id: str | None = None
    object: Literal["agent"] | None = None
    created_at: int | None = None
    updated_at: int | None = None
    metadata: Metadata | None = None
    default_environment: Environment | None = None


class Options(Body):
    """The options that Sandgate adds to OpenAI's, under the key `sandgate`."""

    backend: str | None = Field(None, max_length=30)
    image: str | None = Field(None, max_length=300)
    harness: Harness | None = None
    sandbox_mode: SandboxMode | None = None
    approval_policy: ApprovalPolicy | None = None
    workspace: Manifest | None = None
    persistence: Persistence | None = None


class SpendControl(Body):
    limit: int | None = Field(ge=1, le=10**12, strict=True)


class Expiration(Body):
    anchor: Literal["last_active_at"]
    minutes: int = Field(ge=1, le=10 * 366 * 24 * 60, strict=True)


class PromptCacheOptions(Body):
    ttl: Literal["30m", "12h"] | None = None


class StreamOptions(Body):
    include_obfuscation: bool | None = None


class SessionFields(Body):
    metadata: Metadata | None = None
    prompt_cache_options: PromptCacheOptions | None = None
    review: Literal["none", "auto_review"] | None = None
    spend_control: SpendControl | None = None
    vault_ids: list[str] | None = Field(None, max_length=10)
    expires_after: Expiration | None = None


class NewSession(SessionFields):
    agent_id: str | None = None
    agent: SessionAgent | None = None
    environment: Environment | None = None
    input: Messages | None = None
    events: list[Annotated[MessageEvent, only_type("agent.session.input.message")]] | None = Field(None, max_length=100)
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    sandgate: Options | None = None


class SessionChanges(SessionFields):
    agent: AgentChanges | None = None
