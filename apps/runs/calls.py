"""The changes that a tool call goes through."""

from django.utils import timezone

from apps.audit.log import SYSTEM
from apps.audit.offline import action_digest
from apps.core.hints import Hint
from apps.core.ids import new_id
from apps.runs.content import Invocation, Part
from apps.runs.models import CallStatus, EventKind, Harness, Item, ItemStatus, ToolCall
from apps.runs.writer import RunWriter


def add_call(writer: RunWriter, item: Item, invocation: Invocation, call_id: str = "") -> ToolCall:
    call = ToolCall(id=call_id or new_id(ToolCall.id_prefix), run_id=item.run_id, item=item)
    call.invocation = invocation
    writer.save(call)
    return call


def mark_running(writer: RunWriter, call: ToolCall) -> None:
    """Commit this before the command starts. After a crash, a running call is never started again."""
    writer.run.changes += writer.run.has_sandbox
    _start(writer, call, CallStatus.RUNNING, EventKind.ITEM_CHANGED)


def hand_over(writer: RunWriter, call: ToolCall) -> None:
    """The application learns of a call to its function only now, and runs it at once."""
    _start(writer, call, CallStatus.WAITING, EventKind.CALL_HANDED_OVER)
    _tell_program(writer)


def _start(writer: RunWriter, call: ToolCall, status: CallStatus, event: EventKind) -> None:
    call.status, call.started_at = status, timezone.now()
    call.heard_at = call.started_at
    writer.save(call)
    writer.emit(event, call.item)
    _tell_reviewers(writer, call)
    assert call.action is not None
    digest = action_digest(call.action.as_json())
    writer.audit("tool_call.started", actor=SYSTEM, subject_id=call.id, action_digest=digest)


def answer(writer: RunWriter, call: ToolCall, result: str | list[Part]) -> None:
    call.result = [Part(text=result)] if isinstance(result, str) else result
    call.is_answered = True
    writer.save(call)
    _tell_program(writer)


def end(writer: RunWriter, call: ToolCall, status: CallStatus, note: str = "") -> None:
    call.status = status
    if note:
        call.note = note
    if call.started_at:
        call.duration_ms = max(0, round((timezone.now() - call.started_at).total_seconds() * 1000))
    writer.save(call)
    writer.finish_item(call.item, ItemStatus.COMPLETED)
    writer.audit(f"tool_call.{status}", actor=SYSTEM, subject_id=call.id, exit_code=call.exit_code)
    _tell_reviewers(writer, call)
    _tell_program(writer)


def end_and_explain(writer: RunWriter, call: ToolCall, status: CallStatus, reason: str) -> None:
    """End a call without a result of its own, and tell the model why."""
    end(writer, call, status, reason)
    if not call.is_answered:
        answer(writer, call, reason)


def _tell_reviewers(writer: RunWriter, call: ToolCall) -> None:
    """The list of decided requests shows what each call then did, and listens to the project."""
    if call.approval_id:
        writer.send_hint(Hint.PROJECT_CHANGED, writer.run.project_id)


def _tell_program(writer: RunWriter) -> None:
    if writer.run.harness == Harness.CLIENT:
        writer.send_hint(Hint.CALL_SETTLED, writer.run.id)


OUTPUT_FOLLOWS = "\nOutput:\n"


SANDBOX_ENDED = "The sandbox ended while this was running, so its outcome is unknown. It was not run again."
