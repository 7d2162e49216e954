"""OpenAI's Responses protocol."""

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

TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
# A retry can't mend these. Each of the endpoint's codes is mapped to a turn's error code.
PERMANENT_FAILURES = {"context_length_exceeded": "context_length_exceeded", "invalid_prompt": "invalid_request"}


class ResponsesExchange:
    """One request and its streamed reply: `body` writes the request, `feed` takes each event, and `reply` sums up.

    `origin` names the endpoint and the model, so that their ids and reasoning are sent back only to them.
    """

    path = "/responses"
    # Without this field reasoning can't be carried over, but models that don't reason may refuse it.
    optional_fields = {"include": ["reasoning.encrypted_content"]}

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._items: dict[int, dict[str, Any]] = {}
        self._response: dict[str, Any] | None = None

    def body(self, request: Request) -> dict[str, Any]:
        agent = request.agent
        text_format = None
        if agent.output_schema:
            text_format = {"type": "json_schema", "name": "answer", "strict": True, "schema": agent.output_schema}
        items = [self._input_item(entry) for entry in request.history]
        return {
            "model": agent.model,
            "instructions": request.instructions,
            "input": [item for item in items if item],
            "store": False,
            "stream": True,
            **without_empty(
                tools=[{"type": "function", "strict": False, **tool.model_dump()} for tool in request.tools],
                parallel_tool_calls=bool(request.tools),
                reasoning=without_empty(effort=agent.reasoning_effort, summary=agent.reasoning_summary),
                text=without_empty(verbosity=agent.verbosity, format=text_format),
                service_tier=agent.service_tier,
            ),
        }

    def feed(self, event: dict[str, Any]) -> list[Delta]:
        kind = event.get("type")
        slot = event.get("output_index", len(self._items))
        if kind in TEXT_DELTAS or kind in REASONING_DELTAS:
            return [Delta(slot, event["delta"], is_reasoning=kind in REASONING_DELTAS)]
        if kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            return [Delta(slot, "\n\n", is_reasoning=True)]
        if kind == "response.output_item.added" and event["item"].get("type") == "reasoning":
            return [Delta(slot, "", is_reasoning=True)]
        if kind == "response.output_item.done":
            self._items[slot] = event["item"]
        elif kind == "response.completed":
            self._response = event["response"]
        elif kind == "response.incomplete":
            raise _incomplete_error(event["response"])
        elif kind in ("response.failed", "error"):
            raise _reported_error(event)
        return []

    def reply(self) -> Reply | None:
        """Return the reply, or None if the stream ended before it was whole."""
        if self._response is None:
            return None
        # If no item was streamed, the completed response has them all.
        items_by_slot = self._items or dict(enumerate(self._response.get("output") or []))
        items = []
        outputs = {}
        for slot, item in sorted(items_by_slot.items()):
            items.append(item)
            if output := self._output_of(item):
                outputs[slot] = output
        report = self._response.get("usage") or {}
        usage = Usage.from_report(report, input_key="input_tokens", output_key="output_tokens")
        return Reply(outputs, usage, {**self._response, "output": items})

    def _output_of(self, item: dict[str, Any]) -> Text | Call | None:
        if item["type"] == "message":
            text = "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
            return Text(text, provider=self._provider_data(item, "id", "phase"))
        if item["type"] == "reasoning":
            parts = item.get("summary") or item.get("content") or []
            text = "\n\n".join(part["text"] for part in parts)
            provider = self._provider_data(item, "id", "summary", "content", "encrypted_content")
            return Text(text, is_reasoning=True, provider=provider)
        if item["type"] == "function_call":
            invocation = Invocation.from_model(item.get("call_id"), item.get("name"), item.get("arguments"))
            return Call(invocation, self._provider_data(item, "id"))
        return None

    def _provider_data(self, item: dict[str, Any], *names: str) -> ProviderData:
        """Keep these fields of the item, to send them back with it in later requests."""
        fields = {name: item[name] for name in names if item.get(name) is not None}
        return ProviderData(origin=self._origin, fields=fields)

    def _input_item(self, entry: Entry) -> dict[str, Any] | None:
        if isinstance(entry, UserMessage):
            return {"type": "message", "role": "user", "content": [_content_part(part) for part in entry.parts]}
        if isinstance(entry, CallResult):
            has_image = any(part.image_url for part in entry.parts)
            output = [_content_part(part) for part in entry.parts] if has_image else text_of(entry.parts)
            return {"type": "function_call_output", "call_id": entry.call_id, "output": output}
        fields = provider_fields(entry, self._origin)
        if isinstance(entry, Call):
            call = {"call_id": entry.invocation.call_id, "name": entry.invocation.name}
            return {"type": "function_call", **call, "arguments": entry.replayable_arguments, **fields}
        if entry.is_reasoning:
            # Nothing is stored at the provider, so an id alone can't be resolved.
            is_whole = fields.get("encrypted_content") or fields.get("content")
            return {"type": "reasoning", "summary": [], **fields} if is_whole else None
        content = [{"type": "output_text", "text": entry.text, "annotations": []}]
        return {"type": "message", "role": "assistant", "status": "completed", "content": content, **fields}


def _incomplete_error(response: dict[str, Any]) -> ModelError:
    details = response.get("incomplete_details") or {}
    reason = details.get("reason")
    code = "max_output_tokens" if reason == "max_output_tokens" else "invalid_request"
    return ModelError(code, f"cut its reply short ({reason})")


def _reported_error(event: dict[str, Any]) -> ModelError:
    error = event.get("response", {}).get("error") or event
    message = f"reported an error: {error.get('message')}"
    if permanent_code := PERMANENT_FAILURES.get(error.get("code") or ""):
        return ModelError(permanent_code, message)
    return ModelError("server_error", message, retryable=True)


def _content_part(part: Part) -> dict[str, Any]:
    if part.image_url:
        return {"type": "input_image", "image_url": part.image_url, "detail": "auto"}
    return {"type": "input_text", "text": part.text}
