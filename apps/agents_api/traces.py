"""A turn as an OpenTelemetry trace, in OTLP's JSON. It has names, times and outcomes, and no arguments or output."""

import hashlib
from collections.abc import Iterator
from datetime import datetime, timedelta

from django.utils import timezone

from apps.agents_api.resources import Json, agent_id, unix_seconds
from apps.approvals.models import Approval
from apps.runs.models import CallStatus, Run, ToolCall, Turn, TurnStatus
from apps.runs.selectors import model_calls_of

SPAN_KIND_INTERNAL = 1
STATUS_UNSET = 0
STATUS_ERROR = 2
TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8


def trace_of_turn(run: Run, turn: Turn) -> Json:
    trace_id = _otlp_id(turn.id, TRACE_ID_BYTES)
    spans = [span | {"traceId": trace_id} for span in _spans(run, turn)]
    resource_spans = {
        "resource": {"attributes": _otlp_attributes({"service.name": "sandgate"})},
        "scopeSpans": [{"scope": {"name": "sandgate"}, "spans": spans}],
    }
    return {
        "id": turn.id,
        "object": "agent.session.trace",
        "session_id": run.id,
        "created_at": unix_seconds(turn.created_at),
        "otlp": {"resourceSpans": [resource_spans]},
    }


def _spans(run: Run, turn: Turn) -> Iterator[Json]:
    yield _turn_span(run, turn)
    call_ids_by_item = {}
    calls = model_calls_of(run.id).filter(item__turn=turn).defer("sealed_result", "sealed_tail")
    for call in calls.order_by("id"):
        call_ids_by_item[call.item_id] = call.id
        yield _call_span(call, parent_id=turn.id)
    for approval in Approval.objects.filter(run=run, item__turn=turn).order_by("id"):
        yield _approval_span(approval, parent_id=call_ids_by_item.get(approval.item_id, turn.id))


def _turn_span(run: Run, turn: Turn) -> Json:
    return _span(
        row_id=turn.id,
        parent_id="",
        name="invoke_agent",
        start=turn.created_at,
        end=turn.ended_at,
        attributes={
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.id": agent_id(run),
            "gen_ai.conversation.id": run.id,
            "gen_ai.request.model": run.agent.model,
            "gen_ai.usage.input_tokens": turn.input_tokens,
            "gen_ai.usage.output_tokens": turn.output_tokens,
            "sandgate.status": turn.status,
        },
        has_failed=turn.status == TurnStatus.FAILED,
    )


def _call_span(call: ToolCall, *, parent_id: str) -> Json:
    ended_early = not call.is_open and call.status != CallStatus.COMPLETED
    return _span(
        row_id=call.id,
        parent_id=parent_id,
        name=f"execute_tool {call.invocation.name}",
        start=call.created_at,
        end=_end_of(call),
        attributes={
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.invocation.name,
            "gen_ai.tool.call.id": call.invocation.call_id,
            "process.exit.code": call.exit_code,
            "sandgate.status": call.status,
        },
        has_failed=bool(call.exit_code) or ended_early,
    )


def _approval_span(approval: Approval, *, parent_id: str) -> Json:
    return _span(
        row_id=approval.id,
        parent_id=parent_id,
        name="approval",
        start=approval.created_at,
        end=approval.closed_at,
        attributes={
            "sandgate.approval.id": approval.id,
            "sandgate.approval.kind": approval.kind,
            "sandgate.status": approval.status,
        },
    )


def _end_of(call: ToolCall) -> datetime | None:
    if call.is_open:
        return None
    start = call.started_at or call.created_at
    return start + timedelta(milliseconds=call.duration_ms or 0)


def _span(
    *,
    row_id: str,
    parent_id: str,
    name: str,
    start: datetime,
    end: datetime | None,
    attributes: Json,
    has_failed: bool = False,
) -> Json:
    """Return one span. If it is still open, it ends now."""
    return {
        "spanId": _otlp_id(row_id, SPAN_ID_BYTES),
        "parentSpanId": _otlp_id(parent_id, SPAN_ID_BYTES) if parent_id else "",
        "name": name,
        "kind": SPAN_KIND_INTERNAL,
        "startTimeUnixNano": _unix_nanoseconds(start),
        "endTimeUnixNano": _unix_nanoseconds(end or timezone.now()),
        "attributes": _otlp_attributes(attributes),
        "status": {"code": STATUS_ERROR if has_failed else STATUS_UNSET},
    }


def _unix_nanoseconds(moment: datetime) -> str:
    microseconds = round(moment.timestamp() * 1e6)
    return f"{microseconds}000"


def _otlp_attributes(attributes: Json) -> list[Json]:
    return [{"key": key, "value": _otlp_value(value)} for key, value in attributes.items() if value is not None]


def _otlp_value(value: object) -> Json:
    kind = "intValue" if isinstance(value, int) else "stringValue"
    return {kind: str(value)}


def _otlp_id(row_id: str, size: int) -> str:
    return hashlib.sha256(row_id.encode()).digest()[:size].hex()
