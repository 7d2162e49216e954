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
    """A tool call that the model made."""

    invocation: Invocation
    provider: ProviderData | None = None

    @property
    def replayable_arguments(self) -> str:
        """Return the arguments, or `{}` if they are malformed.

        Some servers refuse a whole history over one malformed call, and its result already says what was wrong.
        """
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
    # This is a Responses request that another harness wrote. It is sent in place of all the above.
    body: dict[str, Any] | None = None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0

    @classmethod
    def from_report(cls, report: dict[str, Any], *, input_key: str, output_key: str) -> "Usage":
        """Read an endpoint's `usage` object. The two protocols differ only in these keys."""
        input_details = report.get(f"{input_key}_details") or {}
        output_details = report.get(f"{output_key}_details") or {}
        return cls(
            input_tokens=int(report.get(input_key) or 0),
            cached_tokens=int(input_details.get("cached_tokens") or 0),
            output_tokens=int(report.get(output_key) or 0),
            reasoning_tokens=int(output_details.get("reasoning_tokens") or 0),
        )


@dataclass(frozen=True)
class Delta:
    """A piece of text that has just arrived. `slot` says which of the reply's outputs it belongs to."""

    slot: int
    text: str
    is_reasoning: bool = False


@dataclass(frozen=True)
class Reply:
    outputs: dict[int, Text | Call]  # by the slot that their deltas named
    usage: Usage = field(default_factory=Usage)
    response: dict[str, Any] = field(default_factory=dict)  # as a Responses endpoint sent it


class ModelError(Exception):
    """A request to a model that failed. `code` is one of the Agents API's turn error codes."""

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
        """Give the watcher a chance to raise. This is called often, also while the model is silent."""

    def discard(self) -> None:
        """Forget the deltas so far, because the attempt that sent them has failed."""


class Model(Protocol):
    def reply(self, request: Request, watcher: Watcher) -> Reply: ...


def provider_fields(entry: Text | Call, origin: str) -> dict[str, Any]:
    """Return the provider's own fields of an entry, but only for the endpoint and model that sent them."""
    if entry.provider and entry.provider.origin == origin:
        return entry.provider.fields
    return {}


def without_empty(**fields: Any) -> dict[str, Any]:
    """Leave out what isn't set: smaller servers refuse fields that they don't know."""
    return {name: value for name, value in fields.items() if value}
