"""The changes that a tool call's row goes through. `apps.worker.calls.driver` decides when each one happens."""

from django.utils import timezone

from apps.audit.log import SYSTEM
from apps.audit.offline import action_digest
from apps.core.hints import Hint
from apps.core.ids import new_id
from apps.policy.actions import HARMLESS_KINDS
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
    only_looks = call.action is not None and call.action.kind in HARMLESS_KINDS
    if writer.run.has_sandbox and not only_looks:
        writer.run.changes += 1
    _start(writer, call, CallStatus.RUNNING, EventKind.ITEM_CHANGED)


def hand_over(writer: RunWriter, call: ToolCall) -> None:
    """Show a call of its own function to the application. It hasn't seen the call before, and runs it at once."""
    _start(writer, call, CallStatus.WAITING, EventKind.CALL_HANDED_OVER)
    _tell_program(writer)


def _start(writer: RunWriter, call: ToolCall, status: CallStatus, event: EventKind) -> None:
    call.status = status
    call.started_at = timezone.now()
    call.heard_at = call.started_at
    writer.save(call)
    writer.emit(event, call.item)
    _tell_reviewers(writer, call)
    assert call.action is not None
    digest = action_digest(call.action.as_json())
    writer.audit("tool_call.started", actor=SYSTEM, subject_id=call.id, action_digest=digest)


def answer(writer: RunWriter, call: ToolCall, result: str | list[Part]) -> None:
    """Store what the call's maker is told. A command can be answered while it is still running."""
    call.result = [Part(text=result)] if isinstance(result, str) else result
    call.is_answered = True
    writer.save(call)
    _tell_program(writer)


def end(writer: RunWriter, call: ToolCall, status: CallStatus, note: str = "") -> None:
    """Record that nothing of the call is running any more, or that it never will."""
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
    """End a call that has no result of its own, with `reason` as its answer."""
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
