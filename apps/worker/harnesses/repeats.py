"""Noticing that an agent makes the same calls step after step."""

import json
from collections.abc import Sequence

from apps.policy.actions import ActionKind
from apps.runs.models import Run, ToolCall
from apps.sealing import keys


def count_repeats(run: Run, calls: Sequence[ToolCall]) -> None:
    """Polling a command is waiting, not repeating. A new justification doesn't make a new call."""
    if asked := [_essence(call) for call in calls if not _is_poll(call)]:
        digest = keys.load(run.id).digest(json.dumps(asked, sort_keys=True).encode())
        run.repeats = run.repeats + 1 if digest == run.last_calls_digest else 1
        run.last_calls_digest = digest


def _is_poll(call: ToolCall) -> bool:
    return call.action is not None and call.action.kind is ActionKind.STDIN and not call.action.chars


def _essence(call: ToolCall) -> object:
    if call.action is None:
        return [call.invocation.name, call.invocation.arguments]
    return {name: value for name, value in call.action.as_json().items() if name not in ("justification", "pins")}
