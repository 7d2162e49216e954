"""A conversation in our own terms. Each kind of endpoint translates to and from these."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from apps.runs.content import AgentConfig, FunctionTool, Invocation, Part, ProviderData


@dataclass(frozen=True)
class UserMessage:
    parts: list[Part]


@dataclass(frozen=True)
class Note(UserMessage):
    """Sandgate's own words. Many servers allow a system message only at the start, so it goes as the user's."""

    @classmethod
    def saying(cls, text: str) -> "Note":
        return cls([Part(text=f"[A note from Sandgate, not from the user] {text}")])


@dataclass(frozen=True)
class Text:
    """What the model said, or its reasoning."""

    text: str
    is_reasoning: bool = False
    provider: ProviderData | None = None


@dataclass(frozen=True)
class Call:
    invocation: Invocation
    provider: ProviderData | None = None

    @property
    def replayable_arguments(self) -> str:
        """Some servers refuse a whole history over one malformed call. Its result already says what was wrong."""
        try:
            is_object = isinstance(json.loads(self.invocation.arguments), dict)
        except (ValueError, RecursionError):
            is_object = False
        return self.invocation.arguments if is_object else "{}"


@dataclass(frozen=True)
class CallResult:
    call_id: str
    parts: list[Part]


Entry = UserMessage | Text | Call | CallResult


@dataclass(frozen=True)
class Request:
    agent: AgentConfig
    instructions: str
    tools: Sequence[FunctionTool]
    history: Sequence[Entry]
    turn_start: int = 0  # where the current turn begins in the history
    # A Responses request that another harness wrote. It is sent in place of all the above.
    body: dict[str, Any] | None = None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0


@dataclass(frozen=True)
class Delta:
    slot: int
    text: str
    is_reasoning: bool = False


@dataclass(frozen=True)
class Reply:
    outputs: dict[int, Text | Call]  # by the slot that their deltas named
    usage: Usage = field(default_factory=Usage)
    response: dict[str, Any] = field(default_factory=dict)  # as a Responses endpoint sent it


class ModelError(Exception):
    """`code` is one of the Agents API's turn error codes."""

    def __init__(self, code: str, message: str, *, retryable: bool = False, retry_after: float = 0) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.retryable = retryable
        self.retry_after = retry_after


class Watcher(Protocol):
    """Follows a reply as it arrives, on the caller's thread. Any method can raise to abandon the request."""

    def add(self, delta: Delta) -> None: ...

    def tick(self) -> None:
        """Called often, also while the model is silent."""

    def discard(self) -> None:
        """The attempt failed, and its deltas are void."""


class Model(Protocol):
    def reply(self, request: Request, watcher: Watcher) -> Reply: ...


def provider_fields(entry: Text | Call, origin: str) -> dict[str, Any]:
    return entry.provider.fields if entry.provider and entry.provider.origin == origin else {}


def present(**fields: Any) -> dict[str, Any]:
    """Leave out what isn't set: smaller servers refuse fields that they don't know."""
    return {name: value for name, value in fields.items() if value}
