"""A run's items in the shapes of OpenAI's Agents API: messages, reasoning, tool calls and the results of functions."""

from collections.abc import Sequence

from apps.agents_api.resources import Json, function_call_fields
from apps.core.text import decode
from apps.policy.actions import ActionKind
from apps.runs.content import Part, text_of
from apps.runs.models import CallStatus, Item, ItemKind, ToolCall
from apps.runs.output import excerpts
from apps.runs.selectors import is_function_call

CALL_STATUS = {
    CallStatus.COMPLETED: "completed",
    CallStatus.FAILED: "failed",
    CallStatus.DENIED: "failed",
    CallStatus.CANCELLED: "incomplete",
    CallStatus.INTERRUPTED: "incomplete",
}


def item_resources(items: Sequence[Item]) -> list[Json]:
    outputs = excerpts([item.call for item in items if item.kind == ItemKind.CALL])
    return [{"id": item.id, "turn_id": item.turn_id, **_item_fields(item, outputs)} for item in items]


def _item_fields(item: Item, outputs: dict[str, bytes]) -> Json:
    if item.kind == ItemKind.CALL:
        return _call(item.call, outputs[item.call.id])
    if item.kind == ItemKind.REASONING:
        summary = [{"type": "summary_text", "text": item.text}] if item.text else []
        return {"type": "reasoning", "status": item.status, "summary": summary}
    if item.kind == ItemKind.FUNCTION_RESULT:
        return _function_result(item)
    return _message(item)


def _message(item: Item) -> Json:
    if item.kind == ItemKind.USER:
        role = "user"
        parts = [_input_part(part) for part in item.content.parts]
    else:
        role = "assistant"
        parts = [{"type": "output_text", "text": item.text}]
    return {"type": "message", "status": item.status, "role": role, "phase": item.content.phase, "content": parts}


def _function_result(item: Item) -> Json:
    content = item.content
    return {
        "type": "function_call_output",
        "status": "completed" if content.error is None else "failed",
        "call_id": content.call_id,
        "output": _function_output(item),
        "error": content.error,
    }


def _function_output(item: Item) -> str | list[Json] | None:
    parts = item.content.parts
    if not parts:
        return None
    if len(parts) == 1 and not parts[0].image_url:
        return item.text
    return [_input_part(part) for part in parts]


def _input_part(part: Part) -> Json:
    if part.image_url:
        return {"type": "input_image", "image_url": part.image_url}
    return {"type": "input_text", "text": part.text}


def _call(call: ToolCall, output: bytes) -> Json:
    status = CALL_STATUS.get(CallStatus(call.status), "in_progress")
    if is_function_call(call):
        return {"type": "function_call", "status": status, **function_call_fields(call)}
    action = call.action
    if action and action.kind is ActionKind.MCP:
        return {
            "type": "mcp_call",
            "status": status,
            "server_label": action.server,
            "name": action.name,
            "arguments": action.arguments,
            "output": text_of(call.result) if call.status == CallStatus.COMPLETED else None,
            "error": call.note or None,
        }
    return {
        "type": "command_execution",
        "status": "failed" if call.exit_code else status,
        "command": _command_text(call),
        "cwd": action.workdir if action else None,
        "exit_code": call.exit_code,
        "duration_ms": call.duration_ms,
        "output": "\n".join(text for text in (decode(output), call.note) if text),
    }


def _command_text(call: ToolCall) -> str:
    """Spell the call as a command, because the API has no item for a patch, typed input or a malformed call."""
    action = call.action
    if action is None:
        return f"{call.invocation.name} {call.invocation.arguments}"
    if action.kind is ActionKind.PATCH:
        return f"apply_patch <<'PATCH'\n{action.patch}\nPATCH"
    if action.kind is ActionKind.STDIN:
        return f"write_stdin {action.session_id} {action.chars!r}"
    return action.summary
