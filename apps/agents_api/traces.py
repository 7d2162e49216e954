"""A turn as an OpenTelemetry trace, in OTLP's JSON. It has names, times and outcomes, and no arguments or output."""

import hashlib
from collections.abc import Iterator
from datetime import datetime, timedelta

from django.utils import timezone

from apps.agents_api.resources import Json, agent_id, seconds
from apps.approvals.models import Approval
from apps.runs.models import CallStatus, Run, ToolCall, Turn, TurnStatus
from apps.runs.selectors import model_calls_of

INTERNAL = 1
UNSET, ERROR = 0, 2


def of_turn(run: Run, turn: Turn) -> Json:
    spans = [span | {"traceId": _hex(turn.id, 16)} for span in _spans(run, turn)]
    resource = {"attributes": _attributes({"service.name": "sandgate"})}
    otlp = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": "sandgate"}, "spans": spans}]}]}
    facts = {"id": turn.id, "object": "agent.session.trace", "session_id": run.id}
    return facts | {"created_at": seconds(turn.created_at), "otlp": otlp}


def _spans(run: Run, turn: Turn) -> Iterator[Json]:
    facts: Json = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.id": agent_id(run),
        "gen_ai.conversation.id": run.id,
        "gen_ai.request.model": run.agent.model,
        "gen_ai.usage.input_tokens": turn.input_tokens,
        "gen_ai.usage.output_tokens": turn.output_tokens,
        "sandgate.status": turn.status,
    }
    yield _span(turn.id, "", "invoke_agent", turn.created_at, turn.ended_at, facts, turn.status == TurnStatus.FAILED)
    parents = {}
    for call in model_calls_of(run.id).filter(item__turn=turn).defer("sealed_result", "sealed_tail").order_by("id"):
        name, parents[call.item_id] = call.invocation.name, call.id
        facts = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.invocation.call_id,
            "process.exit.code": call.exit_code,
            "sandgate.status": call.status,
        }
        has_failed = bool(call.exit_code) or not (call.is_open or call.status == CallStatus.COMPLETED)
        yield _span(call.id, turn.id, f"execute_tool {name}", call.created_at, _end_of(call), facts, has_failed)
    for each in Approval.objects.filter(run=run, item__turn=turn).order_by("id"):
        facts = {"sandgate.approval.id": each.id, "sandgate.approval.kind": each.kind, "sandgate.status": each.status}
        yield _span(each.id, parents.get(each.item_id, turn.id), "approval", each.created_at, each.closed_at, facts)


def _end_of(call: ToolCall) -> datetime | None:
    return (
        None if call.is_open else (call.started_at or call.created_at) + timedelta(milliseconds=call.duration_ms or 0)
    )


def _span(
    own: str, parent: str, name: str, start: datetime, end: datetime | None, facts: Json, has_failed: bool = False
) -> Json:
    """One that is still open ends now."""
    return {
        "spanId": _hex(own, 8),
        "parentSpanId": parent and _hex(parent, 8),
        "name": name,
        "kind": INTERNAL,
        "startTimeUnixNano": f"{start.timestamp() * 1e6:.0f}000",
        "endTimeUnixNano": f"{(end or timezone.now()).timestamp() * 1e6:.0f}000",
        "attributes": _attributes(facts),
        "status": {"code": ERROR if has_failed else UNSET},
    }


def _attributes(facts: Json) -> list[Json]:
    return [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in facts.items()
        if value is not None
    ]


def _hex(row_id: str, size: int) -> str:
    return hashlib.sha256(row_id.encode()).digest()[:size].hex()
