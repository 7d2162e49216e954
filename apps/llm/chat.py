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
    present,
    provider_fields,
)
from apps.runs.content import Invocation, Part, ProviderData, text_of

REASONING_SLOT, TEXT_SLOT, FIRST_CALL_SLOT = 0, 1, 2
REASONING_FIELDS = ("reasoning_content", "reasoning")


@dataclass
class _CallDraft:
    id: str = ""
    name: str = ""
    arguments: str = ""


class ChatExchange:
    path = "/chat/completions"
    optional_fields = {"stream_options": {"include_usage": True}}

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._text = self._reasoning = self._reasoning_field = ""
        self._calls: list[_CallDraft] = []
        self._calls_by_index: dict[int, _CallDraft] = {}
        self._usage: dict[str, Any] = {}
        self._finished = False

    def body(self, request: Request) -> dict[str, Any]:
        agent = request.agent
        schema = {"name": "answer", "strict": True, "schema": agent.output_schema}
        return {
            "model": agent.model,
            "messages": [{"role": "system", "content": request.instructions}, *self._messages(request.history)],
            "stream": True,
            **present(
                tools=[{"type": "function", "function": tool.model_dump()} for tool in request.tools],
                reasoning_effort=agent.reasoning_effort,
                verbosity=agent.verbosity,
                service_tier=agent.service_tier,
                response_format=agent.output_schema and {"type": "json_schema", "json_schema": schema},
            ),
        }

    def feed(self, event: dict[str, Any]) -> list[Delta]:
        self._usage = event.get("usage") or self._usage
        if not event.get("choices"):
            return []
        choice = event["choices"][0]
        delta, deltas = choice.get("delta") or {}, []
        if name := next((name for name in REASONING_FIELDS if delta.get(name)), None):
            self._reasoning, self._reasoning_field = self._reasoning + delta[name], name
            deltas.append(Delta(REASONING_SLOT, delta[name], is_reasoning=True))
        if text := delta.get("content") or delta.get("refusal"):
            self._text += text
            deltas.append(Delta(TEXT_SLOT, text))
        for piece in delta.get("tool_calls") or []:
            self._extend_call(piece)
        if choice.get("finish_reason") == "length":
            raise ModelError("max_output_tokens", "cut its reply short at its length limit")
        self._finished = self._finished or bool(choice.get("finish_reason"))
        return deltas

    def reply(self) -> Reply | None:
        if not self._finished:
            return None
        outputs: dict[int, Text | Call] = {}
        if self._reasoning:
            provider = ProviderData(origin=self._origin, fields={"field": self._reasoning_field})
            outputs[REASONING_SLOT] = Text(self._reasoning, True, provider)
        if self._text:
            outputs[TEXT_SLOT] = Text(self._text)
        for slot, call in enumerate(self._calls, start=FIRST_CALL_SLOT):
            outputs[slot] = Call(Invocation.from_model(call.id, call.name, call.arguments))
        usage = Usage(
            int(self._usage.get("prompt_tokens") or 0),
            int((self._usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
            int(self._usage.get("completion_tokens") or 0),
            int((self._usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0),
        )
        return Reply(outputs, usage)

    def _extend_call(self, piece: dict[str, Any]) -> None:
        index, function = piece.get("index") or 0, piece.get("function") or {}
        call = self._calls_by_index.get(index)
        # Some servers give every call the index 0, and tell them apart by id.
        if call is None or (piece.get("id") and function.get("name") and call.id not in ("", piece["id"])):
            self._calls_by_index[index] = call = _CallDraft()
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
                content = [_part(part) for part in entry.parts] if has_image else text_of(entry.parts)
                messages.append({"role": "user", "content": content})
            elif isinstance(entry, CallResult):
                messages.append({"role": "tool", "tool_call_id": entry.call_id, "content": text_of(entry.parts)})
            else:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                self._merge(messages[-1], entry)
        return messages

    def _merge(self, message: dict[str, Any], entry: Text | Call) -> None:
        if isinstance(entry, Call):
            function = {"name": entry.invocation.name, "arguments": entry.replayable_arguments}
            call = {"id": entry.invocation.call_id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        elif not entry.is_reasoning:
            message["content"] += entry.text
        elif name := provider_fields(entry, self._origin).get("field"):
            message[name] = entry.text


def _part(part: Part) -> dict[str, Any]:
    if part.image_url:
        return {"type": "image_url", "image_url": {"url": part.image_url}}
    return {"type": "text", "text": part.text}
