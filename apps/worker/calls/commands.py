"""What a sandbox is told to start for a call."""

from django.conf import settings

from apps.policy.actions import Action, ActionKind
from apps.runs.models import Run, ToolCall
from apps.worker.calls.context import CommandContext
from apps.worker.sandboxes.protocol import Command, patch_command, shell
from sandgate_sandbox.change_file import REVIEWED_VARIABLE
from sandgate_sandbox.places import WORKSPACE

PATCH_SECONDS = 60
LEAST_STORED_BYTES = 4096


def command_for(run: Run, call: ToolCall, action: Action, context: CommandContext) -> Command:
    variables = context.variables(run, is_setup=action.kind is ActionKind.SETUP, tty=bool(action.tty))
    if action.replaces and call.approval_id:
        variables[REVIEWED_VARIABLE] = action.replaces  # the file must still be the one that its reviewer was shown
    argv = shell(action.command or "")
    stdin = ""
    timeout_seconds = settings.COMMAND_SECONDS
    if action.kind is ActionKind.PATCH:
        is_single_change = bool(action.name)  # then `patch` only shows what the call's arguments will do
        argv = patch_command(follow_links=not action.escalated, is_single_change=is_single_change)
        stdin = call.invocation.arguments if is_single_change else (action.patch or "")
        timeout_seconds = PATCH_SECONDS
    room = max(LEAST_STORED_BYTES, settings.RUN_OUTPUT_BYTES - run.stored_output_bytes)
    return Command(
        argv=argv,
        stdin=stdin.encode(),
        cwd=action.workdir or WORKSPACE,
        variables=variables,
        tty=bool(action.tty),
        timeout_seconds=timeout_seconds,
        full_rate_bytes=min(room, settings.COMMAND_OUTPUT_BYTES),
    )
