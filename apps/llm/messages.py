"""Anthropic's Messages protocol, which llama.cpp and Ollama speak too."""

import json
import re
from collections.abc import Sequence

from apps.llm.conversation import (
    Call,
    CallResult,
    Delta,
    Ending,
    Entry,
    Json,
    Reply,
    Request,
    Text,
    Usage,
    UserMessage,
    provider_fields,
    without_empty,
)
from apps.runs.content import Invocation, Part, ProviderData

DEFAULT_OUTPUT_TOKENS = 32_000  # the protocol needs a limit
MIN_THINKING_TOKENS = 1024
MAX_THINKING_TOKENS = 10_000  # low enough to stay the same as the context fills, since a change spoils the cache
CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
EFFORTS = {"minimal": "low"}  # the others have the same names
ENDINGS = {
    "end_turn": Ending.WHOLE,
    "tool_use": Ending.WHOLE,
    "stop_sequence": Ending.WHOLE,
    "pause_turn": Ending.MORE_IS_COMING,
    "max_tokens": Ending.LENGTH,
    "model_context_window_exceeded": Ending.CONTEXT_FULL,
    "refusal": Ending.REFUSED,
}
# By the type of a delta: the field that it has, and adds to
DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
DATA_URL = re.compile(r"data:([^;,]+);base64,")


class MessagesExchange:
    """`origin` names the endpoint and the model, so that their thinking is sent back only to them."""

    path = "/v1/messages"

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._blocks: dict[int, Json] = {}
        self._usage: Json = {}
        self._stop: Json = {}

    # The request

    def body(self, request: Request) -> Json:
        agent = request.agent
        features = self.optional_features(request)
        max_tokens = request.max_output_tokens or DEFAULT_OUTPUT_TOKENS
        is_schema_refused = agent.output_schema and "format" not in features
        system = _blocks_of(
            [Part(text=request.instructions_with_schema if is_schema_refused else request.instructions)]
        )
        messages = self._messages(request.history)
        if "cache_control" in features:
            _mark_for_cache(system, messages)
        effort = EFFORTS.get(agent.reasoning_effort or "", agent.reasoning_effort) if "effort" in features else None
        text_format = {"type": "json_schema", "schema": agent.output_schema} if "format" in features else None
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": {"type": "object", **tool.parameters}}
            for tool in request.tools
        ]
        return {
            "model": agent.model,
            "max_tokens": max_tokens,
            "messages": messages,
            "stream": True,
            **without_empty(
                system=system,
                tools=tools,
                thinking=_thinking(features, max_tokens),
                output_config=without_empty(effort=effort, format=text_format),
            ),
        }

    def optional_features(self, request: Request) -> list[str]:
        agent = request.agent
        wants_thinking = agent.reasoning_effort != "none"
        wanted = {
            "adaptive": wants_thinking and "thinking" not in request.without,
            "thinking": wants_thinking,
            "effort": wants_thinking and bool(agent.reasoning_effort),
            "format": bool(agent.output_schema),
            "cache_control": bool(request.cache_key),
        }
        return [name for name, is_wanted in wanted.items() if is_wanted and name not in request.without]

    def _messages(self, history: Sequence[Entry]) -> list[Json]:
        messages: list[Json] = []
        for entry in history:
            role = "assistant" if isinstance(entry, Text | Call) else "user"
            blocks = self._blocks_for(entry)
            if blocks and messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": role, "content": blocks})
        return messages

    def _blocks_for(self, entry: Entry) -> list[Json]:
        if isinstance(entry, UserMessage):
            return _blocks_of(entry.parts)
        if isinstance(entry, CallResult):
            return [{"type": "tool_result", "tool_use_id": _plain(entry.call_id), "content": _blocks_of(entry.parts)}]
        if isinstance(entry, Call):
            call = {"id": _plain(entry.invocation.call_id), "name": entry.invocation.name}
            return [{"type": "tool_use", **call, "input": json.loads(entry.replayable_arguments)}]
        if isinstance(entry, Text) and entry.is_reasoning:
            block = provider_fields(entry, self._origin)  # it must go back exactly as it came
            return [dict(block)] if block else []
        return _blocks_of([Part(text=entry.text)])

    # The reply

    def feed(self, event: Json) -> list[Delta]:
        kind = event.get("type")
        if kind == "message_start":
            self._add_usage(event["message"].get("usage"))
        elif kind == "message_delta":
            self._add_usage(event.get("usage"))
            self._stop = event["delta"] if event["delta"].get("stop_reason") else self._stop
        elif kind == "content_block_start":
            self._blocks[event["index"]] = dict(event["content_block"])
            return _deltas_in(event["index"], event["content_block"])
        elif kind == "content_block_delta" and (name := DELTA_FIELDS.get(event["delta"]["type"])):
            block = self._blocks[event["index"]]
            block[name] = (block.get(name) or "") + event["delta"].get(name, "")
            return _deltas_in(event["index"], event["delta"])
        return []

    def reply(self) -> Reply | None:
        if not self._stop:
            return None
        outputs = {}
        for slot, block in sorted(self._blocks.items()):
            if output := self._output_of(block):
                outputs[slot] = output
        reason = self._stop["stop_reason"]
        details = self._stop.get("stop_details") or {}
        words = [reason, details.get("category"), details.get("explanation")]
        return Reply(outputs, self._total_usage(), ENDINGS.get(reason, Ending.ABORTED), ": ".join(filter(None, words)))

    def _output_of(self, block: Json) -> Text | Call | None:
        if block["type"] == "text":
            return Text(block.get("text") or "")
        if block["type"] in ("thinking", "redacted_thinking"):
            provider = ProviderData(origin=self._origin, fields=block)
            return Text(block.get("thinking") or "", is_reasoning=True, provider=provider)
        if block["type"] == "tool_use":
            arguments = block.get("partial_json") or block.get("input")
            return Call(Invocation.from_model(block.get("id"), block.get("name"), arguments))
        return None

    def _add_usage(self, report: Json | None) -> None:
        """Each count is the total so far, and one that is left out stays as it was."""
        self._usage |= without_empty(**(report or {}))

    def _total_usage(self) -> Usage:
        cached_tokens = int(self._usage.get("cache_read_input_tokens", 0))
        cache_write_tokens = int(self._usage.get("cache_creation_input_tokens", 0))
        return Usage(
            input_tokens=int(self._usage.get("input_tokens", 0)) + cached_tokens + cache_write_tokens,
            cached_tokens=cached_tokens,
            cache_write_tokens=cache_write_tokens,
            output_tokens=int(self._usage.get("output_tokens", 0)),
            reasoning_tokens=int(self._usage.get("output_tokens_details", {}).get("thinking_tokens") or 0),
        )


def _thinking(features: list[str], max_tokens: int) -> Json | None:
    """Newer models decide how much to think. Older ones refuse that, and take a budget."""
    if "adaptive" in features:
        return {"type": "adaptive", "display": "summarized"}
    budget_tokens = min(max_tokens // 2, MAX_THINKING_TOKENS)
    if "thinking" in features and budget_tokens >= MIN_THINKING_TOKENS:
        return {"type": "enabled", "budget_tokens": budget_tokens}
    return None


def _mark_for_cache(system: list[Json], messages: list[Json]) -> None:
    """Mark the end of the instructions, of the previous request and of this one.

    The provider looks only a few blocks back from a mark, so one at the end alone would miss after many calls at once.
    """
    users_contents = [message["content"] for message in messages if message["role"] == "user"]
    for blocks in [system, *users_contents[-2:]]:
        if blocks:
            blocks[-1] |= CACHE_MARK


def _deltas_in(slot: int, piece: Json) -> list[Delta]:
    if piece.get("thinking"):
        return [Delta(slot, piece["thinking"], is_reasoning=True)]
    return [Delta(slot, piece["text"])] if piece.get("text") else []


def _blocks_of(parts: list[Part]) -> list[Json]:
    blocks: list[Json] = []
    for part in parts:
        if part.image_url:
            blocks.append({"type": "image", "source": _source_of(part.image_url)})
        elif part.text and part.text.strip():  # a blank block is refused
            blocks.append({"type": "text", "text": part.text})
    return blocks


def _source_of(image_url: str) -> Json:
    if start := DATA_URL.match(image_url):
        return {"type": "base64", "media_type": start[1], "data": image_url[start.end() :]}
    return {"type": "url", "url": image_url}


def _plain(call_id: str) -> str:
    """The call may be another provider's, whose ids have characters that this protocol refuses."""
    return re.sub(r"[^\w-]", "_", call_id, flags=re.ASCII)
