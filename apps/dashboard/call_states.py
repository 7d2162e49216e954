"""The state that the pages show for a tool call."""

from apps.runs.models import CallStatus, PausedProcesses, Run, ToolCall

# A call stays on record as running while its run is paused, so the pages go by what the worker reported.
STATE_WHILE_PAUSED: dict[str, str] = {
    PausedProcesses.FROZEN: "paused",
    PausedProcesses.NONE: "paused",
    PausedProcesses.UNKNOWN: "unknown",
    PausedProcesses.LOST: "lost",
}


def call_state(call: ToolCall, run: Run) -> str:
    if call.status == CallStatus.RUNNING and run.is_frozen:
        return STATE_WHILE_PAUSED[run.paused_processes]
    if call.exit_code:
        return CallStatus.FAILED
    return call.status
