"""The driver's stage 6: wording a call's result, and storing it as the call's answer."""

from apps.approvals import gate
from apps.core.text import decode
from apps.policy.actions import ActionKind
from apps.policy.document import SandboxMode
from apps.runs import calls
from apps.runs.calls import OUTPUT_FOLLOWS, SANDBOX_ENDED
from apps.runs.content import Part
from apps.runs.models import CallStatus, EventKind, Run, ToolCall
from apps.runs.output import excerpts
from apps.runs.writer import RunWriter
from apps.worker.calls.advice import advice_for
from apps.worker.calls.process import Process
from apps.worker.calls.running_call import RunningCall, ToolAnswer
from apps.worker.host.lease import Lease

EXIT_CODE_OF_SIGKILL = 137
WERE_PAUSED = "Your other processes were paused until now, as they are for any approved command. They go on now."
RESTARTED = "A protected path was replaced, so the sandbox restarted: its background processes and /tmp are gone."
ANSWER_LOST = "Sandgate was interrupted before the server answered, so its outcome is unknown. It was not sent again."


def answer_from_process(
    lease: Lease, writer: RunWriter, running: RunningCall, process: Process, command_call: ToolCall
) -> ToolCall:
    """Answer with the output that the caller hasn't seen yet, and return the answered call's row.

    `command_call` is the call that started the process. It differs from `running.call` for `write_stdin`.
    """
    sandboxes = lease.sandboxes
    _record_enforcement(writer, process, sandboxes.protected)
    if process.action.kind is not ActionKind.SETUP and sandboxes.is_warm:
        writer.run.is_warm = True

    lines = [
        outcome_of(writer.run, command_call),
        gate.reviewer_remark(running.call),
        *sandboxes.gateway.take_unreported(),
    ]
    if process.action.escalated and not command_call.is_open:
        process.sandbox.close()
        if sandboxes.end_main_if_unprotected():
            lines.append(RESTARTED)
            writer.run.is_warm = False
    if sandboxes.freeze.is_held_by(lease) and sandboxes.freeze.frozen_count and command_call.is_open:
        lines.append(WERE_PAUSED)

    call = command_call
    if running.call.id != command_call.id:
        call = running.call
        calls.end(writer, call, CallStatus.COMPLETED)
    output = decode(process.take_unread(running.limits.output_bytes))
    lines.append(advice_for(process, output, is_read_only=writer.boundary.mode is SandboxMode.READ_ONLY))
    calls.answer(writer, call, "\n".join(filter(None, lines)) + OUTPUT_FOLLOWS + output)
    return call


def answer_from_tool(writer: RunWriter, call: ToolCall, answer: ToolAnswer) -> None:
    parts = list(answer.parts) or [Part(text=answer.error)]
    if remark := gate.reviewer_remark(call):
        parts.insert(0, Part(text=remark))
    calls.end(writer, call, answer.status, answer.error)
    calls.answer(writer, call, parts)
    if call.action and call.action.kind is ActionKind.PLAN:
        writer.run.plan_call_id = call.id


def answer_from_stored_output(writer: RunWriter, call: ToolCall) -> None:
    """Answer a call that an earlier task started, and of which nothing is running now."""
    if call.action and call.action.kind is ActionKind.MCP:
        calls.end_and_explain(writer, call, CallStatus.INTERRUPTED, ANSWER_LOST)
        return
    if call.status == CallStatus.RUNNING:
        calls.end(writer, call, CallStatus.INTERRUPTED, SANDBOX_ENDED)
    output = decode(excerpts([call])[call.id])
    calls.answer(writer, call, outcome_of(writer.run, call) + OUTPUT_FOLLOWS + output)


def outcome_of(run: Run, call: ToolCall) -> str:
    if call.status == CallStatus.RUNNING:
        return f"Process running with session ID {call.item.position} (pass it to write_stdin as session_id)"
    lines = []
    if call.exit_code is not None:
        lines.append(f"Process exited with code {call.exit_code}")
    if call.note:
        lines.append(call.note)
    elif call.exit_code == EXIT_CODE_OF_SIGKILL:
        lines.append(f"It was killed, perhaps for passing the memory limit of {run.size.memory_bytes >> 20} MiB.")
    return "\n".join(lines)


def _record_enforcement(writer: RunWriter, process: Process, protected: list[str] | None) -> None:
    """The run's page shows what its sandbox really enforces."""
    run = writer.run
    sandbox = process.sandbox
    if protected is None:
        protected = run.protected
    if run.isolation != sandbox.isolation or run.limits_by != sandbox.limits_by or run.protected != protected:
        run.isolation = sandbox.isolation
        run.limits_by = sandbox.limits_by
        run.protected = protected
        writer.emit(EventKind.RUN_CHANGED)
