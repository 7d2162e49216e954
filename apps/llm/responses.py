"""OpenAI's Responses protocol."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from apps.llm.conversation import (
    Call,
    CallResult,
    Delta,
    Ending,
    Entry,
    Json,
    Preamble,
    Reply,
    Request,
    Text,
    Usage,
    UserMessage,
    provider_fields,
    without_empty,
)
from apps.llm.errors import ModelError, sort_error
from apps.runs.content import Invocation, Part, ProviderData, text_of

TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
FREEFORM_CALL = "custom_tool_call"
FREEFORM = "custom"  # the type of a freeform tool, and so the word by which a server refuses one
CUT_REASONS = {"max_output_tokens": Ending.LENGTH, "content_filter": Ending.FILTERED}


class ResponsesExchange:
    """`origin` names the endpoint and the model, so that their ids and reasoning are sent back only to them."""

    path = "/responses"

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._items: dict[int, Json] = {}
        self._streamed: dict[int, Text] = {}  # by slot, for a reply that is cut off before its items are done
        self._response: Json | None = None

    # The request

    def body(self, request: Request) -> Json:
        body = dict(request.body) if request.body else self._own_fields(request)
        body |= {
            "model": request.agent.model,
            "input": list(self.input_items(request.history)),
            "store": False,
            "stream": True,
        }
        body |= without_empty(
            instructions=request.instructions,
            prompt_cache_key=request.cache_key,
            max_output_tokens=request.max_output_tokens,
            service_tier=request.agent.service_tier,
        )
        if schema := request.agent.output_schema:
            text_format = {"type": "json_schema", "name": "answer", "strict": True, "schema": schema}
            body["text"] = {**body.get("text", {}), "format": text_format}
        return {name: value for name, value in body.items() if name not in request.without}

    def optional_features(self, request: Request) -> list[str]:
        body = self.body(replace(request, history=[]))
        names = ["include", "prompt_cache_key", "client_metadata", "parallel_tool_calls", "max_output_tokens"]
        features = [name for name in [*names, "reasoning"] if name in body]
        if request.freeform_tools and FREEFORM not in request.without:
            features.append(FREEFORM)
        return features

    def _own_fields(self, request: Request) -> Json:
        agent = request.agent
        tools = {tool.name: {"type": "function", "strict": False, **tool.model_dump()} for tool in request.tools}
        if FREEFORM not in request.without:
            for tool in request.freeform_tools:
                grammar = {"type": "grammar", "syntax": "lark", "definition": tool.grammar}
                tools[tool.name] = {"type": FREEFORM, "name": tool.name, "description": tool.description}
                tools[tool.name]["format"] = grammar
        return without_empty(
            tools=list(tools.values()),
            parallel_tool_calls=bool(tools),
            reasoning=without_empty(effort=agent.reasoning_effort, summary=agent.reasoning_summary),
            text=without_empty(verbosity=agent.verbosity),
            include=["reasoning.encrypted_content"],  # without this, reasoning can't be carried over
        )

    def input_items(self, history: Sequence[Entry]) -> Iterator[Json]:
        freeform_ids = set()
        for entry in history:
            item = entry.raw or self._input_item(entry)
            if item is None:
                continue
            if item["type"] == FREEFORM_CALL:
                freeform_ids.add(item["call_id"])
            if isinstance(entry, CallResult) and entry.call_id in freeform_ids:
                item = item | {"type": f"{FREEFORM_CALL}_output"}
            yield item

    def _input_item(self, entry: Entry) -> Json | None:
        if isinstance(entry, Preamble):
            return {"type": "message", "role": "developer", "content": [_content_part(Part(text=entry.text))]}
        if isinstance(entry, UserMessage):
            return {"type": "message", "role": "user", "content": [_content_part(part) for part in entry.parts]}
        if isinstance(entry, CallResult):
            has_image = any(part.image_url for part in entry.parts)
            output = [_content_part(part) for part in entry.parts] if has_image else text_of(entry.parts)
            return {"type": "function_call_output", "call_id": entry.call_id, "output": output}
        fields = provider_fields(entry, self._origin)
        if isinstance(entry, Call):
            call = {"call_id": entry.invocation.call_id, "name": entry.invocation.name}
            if fields.get("type") == FREEFORM_CALL:
                return {**call, "input": json.loads(entry.invocation.arguments)["input"], **fields}
            return {"type": "function_call", **call, "arguments": entry.replayable_arguments, **fields}
        if entry.is_reasoning:
            # Nothing is stored at the provider, so an id alone can't be resolved.
            is_whole = fields.get("encrypted_content") or fields.get("content")
            return {"type": "reasoning", "summary": [], **fields} if is_whole else None
        content = [{"type": "output_text", "text": entry.text, "annotations": []}]
        return {"type": "message", "role": "assistant", "status": "completed", "content": content, **fields}

    # The reply

    def feed(self, event: Json) -> list[Delta]:
        kind = event.get("type")
        slot = event.get("output_index", len(self._items))
        if kind in TEXT_DELTAS or kind in REASONING_DELTAS:
            return self._stream(Delta(slot, event["delta"], is_reasoning=kind in REASONING_DELTAS))
        if kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            return self._stream(Delta(slot, "\n\n", is_reasoning=True))
        if kind == "response.output_item.added" and event["item"].get("type") == "reasoning":
            return self._stream(Delta(slot, "", is_reasoning=True))
        if kind == "response.output_item.done":
            self._items[slot] = event["item"]
        elif kind in ("response.completed", "response.incomplete"):
            self._response = {**event["response"], "is_incomplete": kind == "response.incomplete"}
        elif kind in ("response.failed", "error"):
            raise _reported_error(event)
        return []

    def reply(self) -> Reply | None:
        response = self._response
        if response is None:
            return None
        # If no item was streamed, the ended response has them all.
        items_by_slot = self._items or dict(enumerate(response.get("output") or []))
        items = [item for _, item in sorted(items_by_slot.items())]
        outputs: dict[int, Text | Call] = {}
        for slot, item in items_by_slot.items():
            if output := output_of(item, self._origin):
                outputs[slot] = output
        ending, reason = _ending_of(response, items)
        if ending not in (Ending.WHOLE, Ending.MORE_IS_COMING):
            outputs = {**self._streamed, **outputs}
        return Reply(dict(sorted(outputs.items())), _usage_of(response), ending, reason, {**response, "output": items})

    def _stream(self, delta: Delta) -> list[Delta]:
        so_far = self._streamed.get(delta.slot, Text(""))
        self._streamed[delta.slot] = Text(so_far.text + delta.text, delta.is_reasoning)
        return [delta]


def output_of(item: Json, origin: str) -> Text | Call | None:
    """Return the model's output in an item, with the fields that are to go back to `origin` with it."""

    def kept(*names: str) -> ProviderData:
        return ProviderData(origin=origin, fields={name: item[name] for name in names if item.get(name) is not None})

    if item["type"] == "message":
        text = "".join(part.get("text") or part.get("refusal") or "" for part in item.get("content") or [])
        return Text(text, provider=kept("id", "phase"))
    if item["type"] == "reasoning":
        parts = item.get("summary") or item.get("content") or []
        text = "\n\n".join(part["text"] for part in parts)
        return Text(text, is_reasoning=True, provider=kept("id", "summary", "content", "encrypted_content"))
    if item["type"] == "function_call":
        return Call(Invocation.from_model(item.get("call_id"), item.get("name"), item.get("arguments")), kept("id"))
    if item["type"] == FREEFORM_CALL:
        arguments = json.dumps({"input": item.get("input") or ""}, ensure_ascii=False)
        return Call(Invocation.from_model(item.get("call_id"), item.get("name"), arguments), kept("id", "type"))
    return None


def _ending_of(response: Json, items: list[Json]) -> tuple[Ending, str]:
    # Some servers end with the event for a whole response, and have the truth only in its status.
    if response["is_incomplete"] or response.get("status") in ("incomplete", "cancelled"):
        details = response.get("incomplete_details") or {}
        reason = details.get("reason") or response.get("status") or "incomplete"
        return CUT_REASONS.get(reason, Ending.ABORTED), reason
    phases = {item.get("phase") for item in items if item["type"] == "message"}
    if response.get("end_turn") is False or (response.get("end_turn") is None and phases == {"commentary"}):
        return Ending.MORE_IS_COMING, ""
    return Ending.WHOLE, ""


def _usage_of(response: Json) -> Usage:
    return Usage.from_report(response.get("usage") or {}, input_key="input_tokens", output_key="output_tokens")


def _reported_error(event: Json) -> ModelError:
    response = event.get("response") or {}
    error = sort_error(response.get("error") if response else event)
    error.usage = _usage_of(response)
    return error


def _content_part(part: Part) -> Json:
    if part.image_url:
        return {"type": "input_image", "image_url": part.image_url, "detail": "auto"}
    return {"type": "input_text", "text": part.text}
