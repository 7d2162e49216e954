"""The Chat Completions protocol, which Ollama, vLLM and llama.cpp speak."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apps.llm.conversation import (
    Call,
    CallResult,
    Delta,
    Entry,
    ModelError,
    Reply,
    Request,
    Text,
    Usage,
    UserMessage,
    provider_fields,
    without_empty,
)
from apps.runs.content import Invocation, Part, ProviderData, text_of

REASONING_SLOT = 0
TEXT_SLOT = 1
FIRST_CALL_SLOT = 2
REASONING_FIELDS = ("reasoning_content", "reasoning")  # Servers differ in which they use.


@dataclass
class _CallDraft:
    id: str = ""
    name: str = ""
    arguments: str = ""


class ChatExchange:
    """One request and its streamed reply: `body` writes the request, `feed` takes each event, and `reply` sums up.

    `origin` names the endpoint and the model, so that their reasoning is sent back only to them.
    """

    path = "/chat/completions"
    optional_fields = {"stream_options": {"include_usage": True}}

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._text = ""
        self._reasoning = ""
        self._reasoning_field = ""
        self._calls: list[_CallDraft] = []
        self._calls_by_index: dict[int, _CallDraft] = {}
        self._usage: dict[str, Any] = {}
        self._finished = False

    def body(self, request: Request) -> dict[str, Any]:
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
                reasoning_effort=agent.reasoning_effort,
                verbosity=agent.verbosity,
                service_tier=agent.service_tier,
                response_format=response_format,
            ),
        }

    def feed(self, event: dict[str, Any]) -> list[Delta]:
        self._usage = event.get("usage") or self._usage
        if not event.get("choices"):
            return []
        choice = event["choices"][0]
        delta = choice.get("delta") or {}
        deltas = []
        for field in REASONING_FIELDS:
            if reasoning := delta.get(field):
                self._reasoning += reasoning
                self._reasoning_field = field
                deltas.append(Delta(REASONING_SLOT, reasoning, is_reasoning=True))
                break
        if text := delta.get("content") or delta.get("refusal"):
            self._text += text
            deltas.append(Delta(TEXT_SLOT, text))
        for piece in delta.get("tool_calls") or []:
            self._extend_call(piece)
        if choice.get("finish_reason") == "length":
            raise ModelError("max_output_tokens", "cut its reply short at its length limit")
        if choice.get("finish_reason"):
            self._finished = True
        return deltas

    def reply(self) -> Reply | None:
        """Return the reply, or None if the stream ended before it was whole."""
        if not self._finished:
            return None
        outputs: dict[int, Text | Call] = {}
        if self._reasoning:
            provider = ProviderData(origin=self._origin, fields={"field": self._reasoning_field})
            outputs[REASONING_SLOT] = Text(self._reasoning, is_reasoning=True, provider=provider)
        if self._text:
            outputs[TEXT_SLOT] = Text(self._text)
        for slot, call in enumerate(self._calls, start=FIRST_CALL_SLOT):
            outputs[slot] = Call(Invocation.from_model(call.id, call.name, call.arguments))
        usage = Usage.from_report(self._usage, input_key="prompt_tokens", output_key="completion_tokens")
        return Reply(outputs, usage)

    def _extend_call(self, piece: dict[str, Any]) -> None:
        index = piece.get("index") or 0
        function = piece.get("function") or {}
        call = self._calls_by_index.get(index)
        # Some servers give every call the index 0, and tell them apart by id.
        begins_a_call = piece.get("id") and function.get("name")
        if call is None or (begins_a_call and call.id not in ("", piece["id"])):
            call = _CallDraft()
            self._calls_by_index[index] = call
            self._calls.append(call)
        call.id = call.id or piece.get("id") or ""
        call.name = call.name or function.get("name") or ""
        arguments = function.get("arguments") or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def _messages(self, history: Sequence[Entry]) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        for entry in history:
            if isinstance(entry, UserMessage):
                has_image = any(part.image_url for part in entry.parts)
                content = [_content_part(part) for part in entry.parts] if has_image else text_of(entry.parts)
                messages.append({"role": "user", "content": content})
            elif isinstance(entry, CallResult):
                messages.append({"role": "tool", "tool_call_id": entry.call_id, "content": text_of(entry.parts)})
            else:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                self._add_to_assistant_message(messages[-1], entry)
        return messages

    def _add_to_assistant_message(self, message: dict[str, Any], entry: Text | Call) -> None:
        if isinstance(entry, Call):
            function = {"name": entry.invocation.name, "arguments": entry.replayable_arguments}
            call = {"id": entry.invocation.call_id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        elif not entry.is_reasoning:
            message["content"] += entry.text
        elif field := provider_fields(entry, self._origin).get("field"):
            message[field] = entry.text


def _content_part(part: Part) -> dict[str, Any]:
    if part.image_url:
        return {"type": "image_url", "image_url": {"url": part.image_url}}
    return {"type": "text", "text": part.text}
