"""The Responses protocol."""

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

TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
PERMANENT_FAILURES = {"context_length_exceeded": "context_length_exceeded", "invalid_prompt": "invalid_request"}


class ResponsesExchange:
    path = "/responses"
    # Without it reasoning can't be carried over, but models that don't reason may refuse it.
    optional_fields = {"include": ["reasoning.encrypted_content"]}

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._items: dict[int, dict[str, Any]] = {}
        self._response: dict[str, Any] | None = None

    def body(self, request: Request) -> dict[str, Any]:
        agent = request.agent
        schema = agent.output_schema and {
            "type": "json_schema",
            "name": "answer",
            "strict": True,
            "schema": agent.output_schema,
        }
        return {
            "model": agent.model,
            "instructions": request.instructions,
            "input": [item for entry in request.history if (item := self._input(entry))],
            "store": False,
            "stream": True,
            **present(
                tools=[{"type": "function", "strict": False, **tool.model_dump()} for tool in request.tools],
                parallel_tool_calls=bool(request.tools),
                reasoning=present(effort=agent.reasoning_effort, summary=agent.reasoning_summary),
                text=present(verbosity=agent.verbosity, format=schema),
                service_tier=agent.service_tier,
            ),
        }

    def feed(self, event: dict[str, Any]) -> list[Delta]:
        kind, slot = event.get("type"), event.get("output_index", len(self._items))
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
            reason = (event["response"].get("incomplete_details") or {}).get("reason")
            code = "max_output_tokens" if reason == "max_output_tokens" else "invalid_request"
            raise ModelError(code, f"cut its reply short ({reason})")
        elif kind in ("response.failed", "error"):
            error = event.get("response", {}).get("error") or event
            permanent = PERMANENT_FAILURES.get(error.get("code") or "")
            message = f"reported an error: {error.get('message')}"
            raise ModelError(permanent or "server_error", message, retryable=not permanent)
        return []

    def reply(self) -> Reply | None:
        if self._response is None:
            return None
        items = self._items or dict(enumerate(self._response.get("output") or []))
        usage = self._response.get("usage") or {}
        return Reply(
            {slot: output for slot, item in sorted(items.items()) if (output := self._output(item))},
            Usage(
                int(usage.get("input_tokens") or 0),
                int((usage.get("input_tokens_details") or {}).get("cached_tokens") or 0),
                int(usage.get("output_tokens") or 0),
                int((usage.get("output_tokens_details") or {}).get("reasoning_tokens") or 0),
            ),
            {**self._response, "output": [item for _, item in sorted(items.items())]},
        )

    def _output(self, item: dict[str, Any]) -> Text | Call | None:
        def kept(*names: str) -> ProviderData:
            return ProviderData(origin=self._origin, fields={n: item[n] for n in names if item.get(n) is not None})

        if item["type"] == "message":
            text = "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
            return Text(text, provider=kept("id", "phase"))
        if item["type"] == "reasoning":
            text = "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or [])
            return Text(text, True, kept("id", "summary", "content", "encrypted_content"))
        if item["type"] == "function_call":
            return Call(Invocation.from_model(item.get("call_id"), item.get("name"), item.get("arguments")), kept("id"))
        return None

    def _input(self, entry: Entry) -> dict[str, Any] | None:
        if isinstance(entry, UserMessage):
            return {"type": "message", "role": "user", "content": [_part(part) for part in entry.parts]}
        if isinstance(entry, CallResult):
            has_image = any(part.image_url for part in entry.parts)
            output = [_part(part) for part in entry.parts] if has_image else text_of(entry.parts)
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


def _part(part: Part) -> dict[str, Any]:
    if part.image_url:
        return {"type": "input_image", "image_url": part.image_url, "detail": "auto"}
    return {"type": "input_text", "text": part.text}
