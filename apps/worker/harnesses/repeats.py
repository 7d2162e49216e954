"""Noticing that an agent makes the same calls step after step."""

import json
from collections.abc import Sequence

from apps.policy.actions import ActionKind
from apps.runs.models import Run, ToolCall
from apps.sealing import keys


def count_repeats(run: Run, calls: Sequence[ToolCall]) -> None:
    """Count how many steps in a row have made these calls. Polling a command is waiting, and doesn't count."""
    compared = [_compared_parts(call) for call in calls if not _is_poll(call)]
    if not compared:
        return
    digest = keys.load(run.id).digest(json.dumps(compared, sort_keys=True).encode())
    if digest == run.last_calls_digest:
        run.repeats += 1
    else:
        run.repeats = 1
    run.last_calls_digest = digest


def _is_poll(call: ToolCall) -> bool:
    return call.action is not None and call.action.kind is ActionKind.STDIN and not call.action.chars


def _compared_parts(call: ToolCall) -> object:
    """Return what makes two calls the same. A new justification, or a changed file, doesn't make a new call."""
    if call.action is None:
        return [call.invocation.name, call.invocation.arguments]
    return {name: value for name, value in call.action.as_json().items() if name not in ("justification", "pins")}
