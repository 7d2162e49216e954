"""What a sandbox is told to start for a call."""

from django.conf import settings

from apps.core.paths import WORKSPACE
from apps.policy.actions import Action, ActionKind
from apps.runs.models import Run, ToolCall
from apps.worker.calls.context import CommandContext
from apps.worker.sandboxes.protocol import Command, patcher, shell
from sandgate_sandbox.change_file import REVIEWED

PATCH_SECONDS = 60
LEAST_STORED_BYTES = 4096


def command_for(run: Run, call: ToolCall, action: Action, context: CommandContext) -> Command:
    room = max(LEAST_STORED_BYTES, settings.RUN_OUTPUT_BYTES - run.stored_output_bytes)
    is_patch = action.kind is ActionKind.PATCH
    is_single_change = is_patch and bool(action.name)  # its `patch` only shows what the arguments will do
    reviewed = {REVIEWED: action.replaces} if action.replaces and call.approval_id else {}
    return Command(
        argv=patcher(follow_links=not action.escalated, is_single_change=is_single_change)
        if is_patch
        else shell(action.command or ""),
        stdin=(call.invocation.arguments if is_single_change else action.patch or "").encode(),
        cwd=action.workdir or WORKSPACE,
        variables=context.variables(run, is_setup=action.kind is ActionKind.SETUP, tty=bool(action.tty)) | reviewed,
        tty=bool(action.tty),
        timeout_seconds=PATCH_SECONDS if is_patch else settings.COMMAND_SECONDS,
        full_rate_bytes=min(room, settings.COMMAND_OUTPUT_BYTES),
    )
