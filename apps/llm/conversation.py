"""A conversation in our own terms. Each protocol translates to and from these."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Protocol

from apps.runs.content import AgentConfig, FunctionTool, Invocation, Part, ProviderData

Json = dict[str, Any]
NOTE_PREFIX = "[A note from Sandgate, not from the user] "
SUMMARIZED = "The conversation grew too long, and this summary replaces it. Carry on from where it ends."
FINAL_SCHEMA = "When the work is done, and not before, answer with only a JSON value that has this JSON Schema: "


@dataclass(frozen=True, kw_only=True)
class BaseEntry:
    key: str = ""  # names the entry for as long as the run lasts, so that it can be left out of later requests
    raw: Json | None = None  # the Responses item that Codex wrote, which is sent in place of our translation


@dataclass(frozen=True)
class UserMessage(BaseEntry):
    parts: list[Part]


@dataclass(frozen=True)
class Note(UserMessage):
    """Words that are not the user's. Many servers allow a system message only at the start, so they go as if so."""

    @classmethod
    def saying(cls, text: str, key: str = "") -> "Note":
        return cls([Part(text=f"{NOTE_PREFIX}{text}")], key=key)


@dataclass(frozen=True)
class Guidance(Note):
    """The repository's AGENTS.md files."""


@dataclass(frozen=True)
class Summary(Note):
    """It stands for all that came before it."""


@dataclass(frozen=True)
class Preamble(BaseEntry):
    """Instructions or tools that Codex sends among its conversation's items."""

    text: str


@dataclass(frozen=True)
class Text(BaseEntry):
    """What the model said, or its reasoning."""

    text: str
    is_reasoning: bool = False
    provider: ProviderData | None = None


@dataclass(frozen=True)
class Call(BaseEntry):
    """A tool call that the model made."""

    invocation: Invocation
    provider: ProviderData | None = None

    @property
    def replayable_arguments(self) -> str:
        """Return the arguments, or `{}` if they are malformed.

        Some servers refuse a whole history over one malformed call, and its result already says what was wrong.
        """
        return self.invocation.arguments if is_json_object(self.invocation.arguments) else "{}"


@dataclass(frozen=True)
class CallResult(BaseEntry):
    call_id: str
    parts: list[Part]


Entry = UserMessage | Preamble | Text | Call | CallResult


@dataclass(frozen=True)
class FreeformTool:
    """A tool whose input is plain text. A call to it is stored like a function's, with the one argument `input`."""

    name: str
    description: str
    grammar: str  # in Lark's syntax


@dataclass(frozen=True)
class Request:
    agent: AgentConfig
    instructions: str
    tools: Sequence[FunctionTool]
    history: Sequence[Entry]
    turn_start: int = 0  # where the current turn begins in the history
    freeform_tools: Sequence[FreeformTool] = ()  # each replaces the function of its name, where the protocol can
    cache_key: str = ""
    max_output_tokens: int = 0  # 0 leaves it to the server, where the protocol can
    without: frozenset[str] = frozenset()  # the optional features that the server has refused
    # The fields of a Responses request that Codex wrote, but for its input. They take the place of our own.
    body: Json | None = None
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def has_tools(self) -> bool:
        return bool(self.tools or (self.body and self.body.get("tools")))

    @property
    def instructions_with_schema(self) -> str:
        """The instructions for a request in which the server isn't given the answer's schema."""
        return f"{self.instructions}\n\n{FINAL_SCHEMA}{json.dumps(self.agent.output_schema)}".strip()

    def without_tools(self) -> "Request":
        about_tools = ("tools", "tool_choice", "parallel_tool_calls")
        body = self.body and {name: value for name, value in self.body.items() if name not in about_tools}
        return replace(self, tools=[], freeform_tools=[], body=body)


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0  # including those read from the cache and written to it
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0  # including those of reasoning
    reasoning_tokens: int = 0

    @classmethod
    def from_report(cls, report: Json, *, input_key: str, output_key: str) -> "Usage":
        """Read an endpoint's `usage` object. OpenAI's two protocols differ only in these keys."""
        input_details = report.get(f"{input_key}_details") or {}
        output_details = report.get(f"{output_key}_details") or {}
        input_tokens = int(report.get(input_key) or 0)
        output_tokens = int(report.get(output_key) or 0)
        total_tokens = int(report.get("total_tokens") or 0)
        return cls(
            input_tokens=input_tokens,
            cached_tokens=int(input_details.get("cached_tokens") or 0),
            cache_write_tokens=int(input_details.get("cache_write_tokens") or 0),
            output_tokens=max(output_tokens, total_tokens - input_tokens),  # Gemini has its thinking only in the total
            reasoning_tokens=int(output_details.get("reasoning_tokens") or 0),
        )


@dataclass(frozen=True)
class Delta:
    """A piece of text that has just arrived. `slot` says which of the reply's outputs it belongs to."""

    slot: int
    text: str
    is_reasoning: bool = False


class Ending(StrEnum):
    """Why a reply ended. All but the first two mean that it was cut off."""

    WHOLE = "whole"
    MORE_IS_COMING = "more is coming"
    LENGTH = "length"
    CONTEXT_FULL = "context full"
    LENGTH_OR_CONTEXT = "length or context"
    FILTERED = "filtered"  # the provider's filter stopped what the model wrote
    REFUSED = "refused"  # the provider's filter stopped it for what it was asked
    ABORTED = "aborted"


@dataclass(frozen=True)
class Reply:
    outputs: dict[int, Text | Call]  # by the slot that their deltas named
    usage: Usage = field(default_factory=Usage)
    ending: Ending = Ending.WHOLE
    reason: str = ""  # the server's own word for the ending
    response: Json = field(default_factory=dict)  # as a Responses endpoint sent it

    @property
    def is_cut_off(self) -> bool:
        return self.ending not in (Ending.WHOLE, Ending.MORE_IS_COMING)

    @property
    def text(self) -> str:
        """What the model said, without its reasoning."""
        texts = [each.text for each in self.outputs.values() if isinstance(each, Text) and not each.is_reasoning]
        return "\n".join(texts).strip()

    @property
    def calls(self) -> list[Call]:
        return [each for each in self.outputs.values() if isinstance(each, Call)]


class Watcher(Protocol):
    """Follows a reply as it arrives, on the caller's thread. Any method can raise to abandon the request."""

    def add(self, delta: Delta) -> None: ...

    def tick(self) -> None:
        """Give the watcher a chance to raise. This is called often, also while the model is silent."""

    def discard(self) -> None:
        """Forget the deltas so far, because the attempt that sent them has failed."""

    def expect_wait(self, seconds: float, cause: str) -> None:
        """The next attempt is made after this long."""


class Model(Protocol):
    def reply(self, request: Request, watcher: Watcher) -> Reply: ...


class Exchange(Protocol):
    """One request and its streamed reply, in one protocol."""

    path: str

    def body(self, request: Request) -> Json: ...

    def optional_features(self, request: Request) -> list[str]:
        """Return what `body` uses and can do without. Each is a word by which a server's refusal would name it."""

    def feed(self, event: Json) -> list[Delta]: ...

    def reply(self) -> Reply | None:
        """Return the reply, or None if the stream broke before the server ended it."""


def provider_fields(entry: Text | Call, origin: str) -> Json:
    """Return the provider's own fields of an entry, but only for the endpoint and model that sent them."""
    if entry.provider and entry.provider.origin == origin:
        return entry.provider.fields
    return {}


def without_empty(**fields: Any) -> Json:
    """Leave out what isn't set: smaller servers refuse fields that they don't know."""
    return {name: value for name, value in fields.items() if value}


def is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
