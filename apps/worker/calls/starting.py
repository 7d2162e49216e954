"""The driver's stage 4 for a command, a patch or typed input: making it happen in the run's sandbox."""

import time

from apps.policy.actions import Action, ActionKind
from apps.policy.commands import CTRL_C
from apps.runs.models import CallStatus, ToolCall
from apps.worker.calls.commands import command_for
from apps.worker.calls.context import CommandContext
from apps.worker.calls.process import Process
from apps.worker.calls.real_repositories import protect_new_repositories
from apps.worker.calls.running_call import EndedAtOnce
from apps.worker.host.lease import Lease, LeaseLost
from apps.worker.sandboxes.protocol import Command, CommandListener
from apps.worker.sandboxes.stdio_program import StdioProgram
from sandgate_sandbox.errors import UnprotectablePath


def start_in_sandbox(lease: Lease, call: ToolCall, context: CommandContext) -> Process | EndedAtOnce:
    """The call must already be committed as running. Raise SandboxError if there is no working sandbox."""
    action = call.action
    assert action is not None
    lease.check()
    try:
        context = protect_new_repositories(lease, action, context)
        # The lease is checked and the command started under one lock, so a later task either finds it or prevents it.
        with lease.sandboxes.lock:
            lease.check()  # the search for repositories can take seconds
            if action.kind is ActionKind.STDIN:
                return _type(lease, action, context)
            return _start_command(lease, call, action, context)
    except UnprotectablePath as error:
        return EndedAtOnce(CallStatus.FAILED, f"Not run: {error}")


def start_server(lease: Lease, context: CommandContext, command: Command, listener: CommandListener) -> StdioProgram:
    """Start an MCP server in the run's main sandbox, under the same mode as the agent's commands."""
    with lease.sandboxes.lock:
        sandbox = lease.sandboxes.sandbox_for(lease.run, Action(kind=ActionKind.COMMAND), context)
        return StdioProgram(sandbox, *sandbox.start_with_socket(command, listener))


def _start_command(lease: Lease, call: ToolCall, action: Action, context: CommandContext) -> Process:
    sandboxes = lease.sandboxes
    process = Process(
        call_id=call.id,
        action=action,
        command=command_for(lease.run, call, action, context),
        changed=sandboxes.processes.changed,
        secrets=lambda: sandboxes.secrets.known,
    )
    sandbox = sandboxes.sandbox_for(lease.run, action, context)
    try:
        _require_still_wanted(lease, call)
    except Exception:
        if action.escalated:
            sandbox.close()  # it would wait for ever for its one command
        raise
    process.start_in(sandbox)
    sandboxes.freeze.note_start(process)
    sandboxes.processes.add(call, process)
    sandboxes.used_at = time.monotonic()
    return process


def _require_still_wanted(lease: Lease, call: ToolCall) -> None:
    """Raise LeaseLost if the call was cancelled while its sandbox was starting.

    If only the lease was lost, as in a pause, the command starts anyway, and the next task takes it over.
    """
    try:
        lease.check()
    except LeaseLost:
        if not ToolCall.objects.filter(id=call.id, status=CallStatus.RUNNING).exists():
            raise


def _type(lease: Lease, action: Action, context: CommandContext) -> Process | EndedAtOnce:
    """Return the process that was typed into. Without `chars`, the call only polls it."""
    lease.sandboxes.narrow_to(context)
    process = lease.sandboxes.processes.in_session(action.session_id)
    if process is None or (action.chars and process.has_ended):
        return EndedAtOnce(CallStatus.FAILED, "Nothing was typed: the command has ended.")
    if action.chars not in ("", CTRL_C) and process.typed != (action.typed_before or ""):
        return EndedAtOnce(CallStatus.FAILED, "Nothing was typed: it was judged as part of another line.")
    if action.chars:
        process.type(action.chars)
    return process
