"""The sandbox's three tools as the model sees them, and turning a call to one into an action for the gate.

The docstrings of `ExecCommand`, `WriteStdin` and `ApplyPatch` are the descriptions that the model reads.
"""

import inspect
import posixpath
from pathlib import PurePosixPath
from typing import Literal

from pydantic import BaseModel, Field, FiniteFloat

from apps.core.paths import workspace_path
from apps.llm.conversation import FreeformTool
from apps.policy.actions import Action, ActionKind
from apps.policy.commands import CTRL_C, unfinished_line
from apps.policy.decide import Boundary
from apps.policy.document import SandboxMode
from apps.runs.content import FunctionTool, Invocation
from apps.runs.models import Run
from apps.runs.selectors import protected_in
from apps.worker.calls.running_call import WaitLimits
from apps.worker.harnesses.arguments import MalformedCall, parse_arguments
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from sandgate_sandbox import patch
from sandgate_sandbox.places import WORKSPACE

MAX_COMMAND_BYTES = 100_000  # the kernel's limit for one argument is 128 KiB
MIN_WAIT_MS = 100
MAX_WAIT_MS = 300_000
TYPING_WAIT_MS = 500
POLLING_WAIT_MS = 5000
MIN_OUTPUT_TOKENS = 16
MAX_OUTPUT_TOKENS = 60_000
BYTES_PER_TOKEN = 4
WAIT_DESCRIPTION = "How long to wait for it to end before returning the output so far, in milliseconds."
OUTPUT_LIMIT_DESCRIPTION = "The most output to return, in tokens. The middle of a longer output is cut."


class ExecCommand(BaseModel):
    """Runs a shell command. Returns its output and exit code, or a session id if it is still running."""

    cmd: str = Field(min_length=1, description="The command line, run by bash.")
    workdir: str = Field(WORKSPACE, description="The folder to run it in.")
    tty: bool = Field(False, description="Run it in a terminal, so that write_stdin can type into it.")
    yield_time_ms: FiniteFloat = Field(10_000, description=WAIT_DESCRIPTION)
    max_output_tokens: FiniteFloat = Field(10_000, description=OUTPUT_LIMIT_DESCRIPTION)
    sandbox_permissions: Literal["use_default", "require_escalated"] = Field(
        "use_default", description="require_escalated asks a person for write access to the whole workspace."
    )
    justification: str = Field("", description="With require_escalated: why, in one sentence for that person.")


class WriteStdin(BaseModel):
    """Types into a running command, or polls it, and returns its new output."""

    session_id: int = Field(description="The id that exec_command returned.")
    chars: str = Field("", description="What to type. Empty to poll; \\u0003 for Ctrl-C.")
    yield_time_ms: FiniteFloat = Field(0, description=WAIT_DESCRIPTION)
    max_output_tokens: FiniteFloat = Field(10_000, description=OUTPUT_LIMIT_DESCRIPTION)


class ApplyPatch(BaseModel):
    """Adds, edits, moves or deletes files in the workspace. The patch looks like this:

    *** Begin Patch
    *** Add File: notes.txt
    +each line of a new file starts with a plus
    *** Update File: src/app.py
    *** Move to: src/main.py
    @@ def greet():
         name = read_name()
    -    print("Hi", name)
    +    print("Hello", name)
    *** Delete File: old.txt
    *** End Patch

    Paths are relative to /workspace. "Move to" is optional. "@@" starts a hunk, and can name a line above
    it. Give about three unchanged lines around each change, each after one space.
    """

    input: str = Field(description="The whole patch.")


SANDBOX_ARGUMENTS: dict[str, type[BaseModel]] = {
    "exec_command": ExecCommand,
    "write_stdin": WriteStdin,
    "apply_patch": ApplyPatch,
}


def _definition(name: str, arguments: type[BaseModel]) -> FunctionTool:
    schema = arguments.model_json_schema()
    description = schema.pop("description")
    for part in (schema, *schema["properties"].values()):
        del part["title"]
    return FunctionTool(name=name, description=description, parameters=schema)


SANDBOX_TOOLS = [_definition(name, arguments) for name, arguments in SANDBOX_ARGUMENTS.items()]
# The patch as plain text, which OpenAI's models are trained to write, and which needs no escaping.
FREEFORM_PATCH = FreeformTool(
    name="apply_patch",
    description=f"{inspect.getdoc(ApplyPatch)}\n\nSend the patch itself, and don't wrap it in JSON.",
    grammar=r"""
start: "*** Begin Patch\n" change+ "*** End Patch" "\n"?
change: addition | deletion | update
addition: "*** Add File: " PATH_LINE NEW_LINE*
deletion: "*** Delete File: " PATH_LINE
update: "*** Update File: " PATH_LINE ("*** Move to: " PATH_LINE)? (HUNK_LINE | NEW_LINE | "*** End of File\n")*
PATH_LINE: /[^\n]+\n/
NEW_LINE: /\+[^\n]*\n/
HUNK_LINE: /(@@|-| )[^\n]*\n/
""".lstrip(),
)


def sandbox_action(
    invocation: Invocation, run: Run, boundary: Boundary, sandboxes: RunSandboxes, typed: dict[int, str]
) -> Action:
    """Return the action for a call to one of the three tools.

    `typed` has each session's unfinished line, as the earlier calls of this step will leave it. It is updated here.
    """
    if invocation.name == "exec_command":
        return _command_action(parse_arguments(invocation, ExecCommand), boundary.mode)
    if invocation.name == "write_stdin":
        return _stdin_action(parse_arguments(invocation, WriteStdin), sandboxes, typed)
    return _patch_action(parse_arguments(invocation, ApplyPatch), run, boundary)


def wait_limits_in(invocation: Invocation) -> WaitLimits:
    """Return how long the call asks to wait and for how much output, within our bounds."""
    if invocation.name not in SANDBOX_ARGUMENTS:
        return WaitLimits()
    arguments = parse_arguments(invocation, SANDBOX_ARGUMENTS[invocation.name])
    if not isinstance(arguments, ExecCommand | WriteStdin):
        return WaitLimits()
    wait_ms = arguments.yield_time_ms
    if isinstance(arguments, WriteStdin) and not wait_ms:
        wait_ms = TYPING_WAIT_MS if arguments.chars else POLLING_WAIT_MS
    wait_ms = min(max(wait_ms, MIN_WAIT_MS), MAX_WAIT_MS)
    tokens = min(max(arguments.max_output_tokens, MIN_OUTPUT_TOKENS), MAX_OUTPUT_TOKENS)
    return WaitLimits(wait_ms / 1000, int(tokens) * BYTES_PER_TOKEN)


def _command_action(arguments: ExecCommand, mode: SandboxMode) -> Action:
    if "\0" in arguments.cmd + arguments.workdir:
        raise MalformedCall("a command or folder can't hold a NUL character")
    if len(arguments.cmd.encode()) > MAX_COMMAND_BYTES:
        raise MalformedCall(f"the command is over {MAX_COMMAND_BYTES:,} bytes; write files with apply_patch")
    escalated = arguments.sandbox_permissions == "require_escalated" and mode is not SandboxMode.FULL_ACCESS
    return Action(
        kind=ActionKind.COMMAND,
        command=arguments.cmd,
        workdir=posixpath.normpath(posixpath.join(WORKSPACE, arguments.workdir)),
        tty=arguments.tty,
        escalated=escalated,
        justification=arguments.justification or None,
    )


def _stdin_action(arguments: WriteStdin, sandboxes: RunSandboxes, typed: dict[int, str]) -> Action:
    process = sandboxes.processes.in_session(arguments.session_id)
    if process is None:
        raise MalformedCall(f"no command has the session id {arguments.session_id}; its sandbox may have ended")
    is_typing = arguments.chars not in ("", CTRL_C)
    if is_typing and not process.action.tty:
        raise MalformedCall("this command's input is closed; to type into one, start it with tty: true")
    if arguments.chars and process.has_ended:
        raise MalformedCall("this command has ended; poll with empty chars to read its last output")
    # The gate judges the whole line, or a forbidden command could be typed a few characters at a time.
    before = typed.get(arguments.session_id, process.typed) if is_typing else ""
    if len(before) > MAX_COMMAND_BYTES:
        raise MalformedCall(f"the unfinished line is over {MAX_COMMAND_BYTES:,} characters; cancel it with Ctrl-C")
    if arguments.chars:
        typed[arguments.session_id] = unfinished_line(before + arguments.chars)
    return Action(
        kind=ActionKind.STDIN,
        typed_before=before or None,
        session_id=arguments.session_id,
        chars=arguments.chars,
        command=process.action.command,
        workdir=process.action.workdir,
        escalated=process.action.escalated,
    )


def _patch_action(arguments: ApplyPatch, run: Run, boundary: Boundary) -> Action:
    try:
        changes = patch.parse(arguments.input)
    except patch.PatchError as error:
        raise MalformedCall(str(error)) from error
    named = [path for change in changes for path in (change.path, change.move_to) if path is not None]
    return patch_action_for(named, arguments.input, run, boundary)


def patch_action_for(named: list[str], text: str, run: Run, boundary: Boundary) -> Action:
    """Return the action for a patch to the named paths. It is escalated if the mode forbids writing to one."""
    try:
        paths = [PurePosixPath(workspace_path(path)).relative_to(WORKSPACE) for path in named]
    except ValueError as error:
        raise MalformedCall(str(error)) from error
    mode = boundary.mode
    protected = protected_in(run, boundary)
    touches_protected = any(path.is_relative_to(other) for path in paths for other in protected)
    escalated = mode is SandboxMode.READ_ONLY or (mode is SandboxMode.WORKSPACE_WRITE and touches_protected)
    unique_paths = list(dict.fromkeys(map(str, paths)))
    return Action(kind=ActionKind.PATCH, patch=text, paths=unique_paths, escalated=escalated)
