"""The Chat Completions protocol, which Ollama, vLLM, llama.cpp, Gemini and OpenRouter speak."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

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
    is_json_object,
    provider_fields,
    without_empty,
)
from apps.llm.errors import sort_error
from apps.runs.content import Invocation, Part, ProviderData, text_of

REASONING_SLOT = 0
TEXT_SLOT = 1
FIRST_CALL_SLOT = 2
REASONING_FIELDS = ("reasoning_content", "reasoning")  # Servers differ in which they use.
WHOLE_REASONS = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence", "tool_use")
# A reason that is in neither table counts as an abort, so that no new word can pass half a reply off as whole.
CUT_REASONS = {
    "length": Ending.LENGTH,
    "max_tokens": Ending.LENGTH,
    "model_length": Ending.CONTEXT_FULL,
    "content_filter": Ending.FILTERED,
    "safety": Ending.FILTERED,
}


@dataclass
class _CallDraft:
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra: Json = field(default_factory=dict)  # Gemini's thought signature is here


class ChatExchange:
    """`origin` names the endpoint and the model, so that their reasoning is sent back only to them."""

    path = "/chat/completions"

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._text = ""
        self._text_extra: Json = {}
        self._reasoning = ""
        self._reasoning_field = ""
        self._reasoning_details: list[Json] = []  # OpenRouter's
        self._calls: list[_CallDraft] = []
        self._calls_by_index: dict[int, _CallDraft] = {}
        self._usage: Json = {}
        self._finish_reason = ""

    # The request

    def body(self, request: Request) -> Json:
        agent = request.agent
        response_format = None
        if agent.output_schema:
            schema = {"name": "answer", "strict": True, "schema": agent.output_schema}
            response_format = {"type": "json_schema", "json_schema": schema}
        return {
            "model": agent.model,
            "messages": [{"role": "system", "content": request.instructions}, *self._messages(request.history)],
            "stream": True,
            **without_empty(
                tools=[{"type": "function", "function": tool.model_dump()} for tool in request.tools],
                service_tier=agent.service_tier,
                response_format=response_format,
            ),
            **self._optional_fields(request),
        }

    def optional_features(self, request: Request) -> list[str]:
        return list(self._optional_fields(request))

    def _optional_fields(self, request: Request) -> Json:
        # OpenRouter names Claude like this, and has it cache nothing unless it is asked to.
        is_claude = request.agent.model.startswith("anthropic/")
        fields = without_empty(
            stream_options={"include_usage": True},
            prompt_cache_key=request.cache_key,
            cache_control={"type": "ephemeral"} if is_claude and request.cache_key else None,
            reasoning_effort=request.agent.reasoning_effort,
            verbosity=request.agent.verbosity,
        )
        return {name: value for name, value in fields.items() if name not in request.without}

    def _messages(self, history: Sequence[Entry]) -> list[Json]:
        messages: list[Json] = []
        for entry in history:
            if isinstance(entry, UserMessage):
                has_image = any(part.image_url for part in entry.parts)
                content = [_content_part(part) for part in entry.parts] if has_image else text_of(entry.parts)
                messages.append({"role": "user", "content": content})
            elif isinstance(entry, CallResult):
                messages.append({"role": "tool", "tool_call_id": entry.call_id, "content": text_of(entry.parts)})
            elif isinstance(entry, Text | Call):
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                self._add_to_assistant_message(messages[-1], entry)
        # Servers refuse a message of the model's that has only reasoning.
        return [each for each in messages if each["role"] != "assistant" or each["content"] or "tool_calls" in each]

    def _add_to_assistant_message(self, message: Json, entry: Text | Call) -> None:
        fields = provider_fields(entry, self._origin)
        extra = without_empty(extra_content=fields.get("extra_content"))
        if isinstance(entry, Call):
            function = {"name": entry.invocation.name, "arguments": entry.replayable_arguments}
            call = {"id": entry.invocation.call_id, "type": "function", "function": function, **extra}
            message.setdefault("tool_calls", []).append(call)
        elif not entry.is_reasoning:
            message["content"] += entry.text
            message.update(extra)
        elif details := fields.get("reasoning_details"):
            message["reasoning_details"] = details
        elif name := fields.get("field"):
            message[name] = entry.text

    # The reply

    def feed(self, event: Json) -> list[Delta]:
        self._usage = event.get("usage") or self._usage
        if event.get("object") == "error":
            raise sort_error(event)
        if not event.get("choices"):
            return []
        choice = event["choices"][0]
        if choice.get("error"):
            raise sort_error(choice["error"])
        delta = choice.get("delta") or {}
        deltas = []
        if reasoning := self._reasoning_in(delta):
            self._reasoning += reasoning
            deltas.append(Delta(REASONING_SLOT, reasoning, is_reasoning=True))
        if text := _text_in(delta.get("content")) or delta.get("refusal"):
            self._text += text
            deltas.append(Delta(TEXT_SLOT, text))
        self._text_extra = delta.get("extra_content") or self._text_extra
        for detail in delta.get("reasoning_details") or []:
            self._extend_details(detail)
        for piece in delta.get("tool_calls") or []:
            self._extend_call(piece)
        if self._finish_reason in ("", *WHOLE_REASONS):  # a later "stop" must not hide a cut
            self._finish_reason = (choice.get("finish_reason") or self._finish_reason).lower()
        return deltas

    def reply(self) -> Reply | None:
        if not self._finish_reason:
            return None
        outputs: dict[int, Text | Call] = {}
        if self._reasoning or self._reasoning_details:
            provider = self._provider_data(field=self._reasoning_field, reasoning_details=self._reasoning_details)
            outputs[REASONING_SLOT] = Text(self._reasoning, is_reasoning=True, provider=provider)
        if self._text:
            outputs[TEXT_SLOT] = Text(self._text, provider=self._provider_data(extra_content=self._text_extra))
        for slot, call in enumerate(self._calls, start=FIRST_CALL_SLOT):
            invocation = Invocation.from_model(call.id, call.name, call.arguments)
            outputs[slot] = Call(invocation, self._provider_data(extra_content=call.extra))
        usage = Usage.from_report(self._usage, input_key="prompt_tokens", output_key="completion_tokens")
        reason, _, _ = self._finish_reason.partition(":")  # Gemini adds its own word after a colon
        ending = Ending.WHOLE if reason in WHOLE_REASONS else CUT_REASONS.get(reason, Ending.ABORTED)
        return Reply(outputs, usage, ending, self._finish_reason)

    def _provider_data(self, **fields: Any) -> ProviderData | None:
        kept = without_empty(**fields)
        return ProviderData(origin=self._origin, fields=kept) if kept else None

    def _reasoning_in(self, delta: Json) -> str:
        for name in REASONING_FIELDS:
            if reasoning := delta.get(name):
                self._reasoning_field = name
                return _text_in(reasoning)
        if isinstance(delta.get("content"), list):  # Mistral has it among the content's parts
            return "".join(_text_in(part.get("thinking")) for part in delta["content"] if isinstance(part, dict))
        return ""

    def _extend_details(self, piece: Json) -> None:
        """Join the pieces of one detail, since its signature is for the whole text."""
        last = self._reasoning_details[-1] if self._reasoning_details else {}
        is_same_detail = last.get("type") == piece.get("type") and last.get("index") == piece.get("index")
        if not last or not is_same_detail or last.get("signature") or piece.get("data"):
            self._reasoning_details.append(dict(piece))
            return
        for name, value in piece.items():
            if name in ("text", "summary"):
                last[name] = (last.get(name) or "") + (value or "")
            elif value:
                last[name] = value

    def _extend_call(self, piece: Json) -> None:
        index = piece.get("index") or 0
        function = piece.get("function") or {}
        call = self._calls_by_index.get(index)
        if call is None or _begins_another_call(piece, call):
            call = _CallDraft()
            self._calls_by_index[index] = call
            self._calls.append(call)
        call.id = call.id or piece.get("id") or ""
        call.name = call.name or function.get("name") or ""
        call.extra = piece.get("extra_content") or call.extra
        arguments = function.get("arguments") or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)


def _begins_another_call(piece: Json, call: _CallDraft) -> bool:
    """Some servers give every call the index 0. They tell calls apart by id, or only by sending each one whole."""
    function = piece.get("function") or {}
    if not function.get("name"):
        return False
    if piece.get("id") and call.id:
        return piece["id"] != call.id
    return bool(function.get("arguments")) and is_json_object(call.arguments)


def _text_in(content: object) -> str:
    """Content is a string, or a list of parts."""
    if isinstance(content, list):
        return "".join(part if isinstance(part, str) else part.get("text") or "" for part in content)
    return content if isinstance(content, str) else ""


def _content_part(part: Part) -> Json:
    if part.image_url:
        return {"type": "image_url", "image_url": {"url": part.image_url}}
    return {"type": "text", "text": part.text}
