"""The tools that the model sees, and turning a call to one into an action for the gate."""

import posixpath
from pathlib import PurePosixPath
from typing import Any, Literal, TypeVar

import pydantic_core
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from apps.core.paths import WORKSPACE, workspace_path
from apps.policy.actions import Action, ActionKind
from apps.policy.commands import unfinished_line
from apps.policy.decide import CTRL_C, Boundary
from apps.policy.document import SandboxMode
from apps.runs.content import FunctionTool, Invocation
from apps.runs.models import Run
from apps.runs.selectors import protected_in
from apps.worker.calls.running_call import WaitLimits
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from sandgate_sandbox import patch

MAX_COMMAND_BYTES = 100_000  # the kernel's limit for one argument is 128 KiB
MAX_ARGUMENT_CHARS = 4 * 2**20
MAX_ARGUMENT_DEPTH = 64
MAX_WAIT_MS = 300_000
BYTES_PER_TOKEN = 4
WAIT = "How long to wait for it to end before returning the output so far, in milliseconds."
OUTPUT_LIMIT = "The most output to return, in tokens. The middle of a longer output is cut."


class MalformedCall(Exception):
    pass


class ExecCommand(BaseModel):
    """Runs a shell command. Returns its output and exit code, or a session id if it is still running."""

    cmd: str = Field(min_length=1, description="The command line, run by bash.")
    workdir: str = Field(WORKSPACE, description="The folder to run it in.")
    tty: bool = Field(False, description="Run it in a terminal, so that write_stdin can type into it.")
    yield_time_ms: FiniteFloat = Field(10_000, description=WAIT)
    max_output_tokens: FiniteFloat = Field(10_000, description=OUTPUT_LIMIT)
    sandbox_permissions: Literal["use_default", "require_escalated"] = Field(
        "use_default", description="require_escalated asks a person for write access to the whole workspace."
    )
    justification: str = Field("", description="With require_escalated: why, in one sentence for that person.")


class WriteStdin(BaseModel):
    """Types into a running command, or polls it, and returns its new output."""

    session_id: int = Field(description="The id that exec_command returned.")
    chars: str = Field("", description="What to type. Empty to poll; \\u0003 for Ctrl-C.")
    yield_time_ms: FiniteFloat = Field(0, description=WAIT)
    max_output_tokens: FiniteFloat = Field(10_000, description=OUTPUT_LIMIT)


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


ARGUMENTS: dict[str, type[BaseModel]] = {
    "exec_command": ExecCommand,
    "write_stdin": WriteStdin,
    "apply_patch": ApplyPatch,
}
A = TypeVar("A", bound=BaseModel)


def _definition(name: str, arguments: type[BaseModel]) -> FunctionTool:
    schema = arguments.model_json_schema()
    description = schema.pop("description")
    for part in (schema, *schema["properties"].values()):
        del part["title"]
    return FunctionTool(name=name, description=description, parameters=schema)


SANDBOX_TOOLS = [_definition(name, arguments) for name, arguments in ARGUMENTS.items()]


def sandbox_action(
    invocation: Invocation, run: Run, boundary: Boundary, sandboxes: RunSandboxes, typed: dict[int, str]
) -> Action:
    if invocation.name == "exec_command":
        return _command_action(parse(invocation, ExecCommand), boundary.mode)
    if invocation.name == "write_stdin":
        return _stdin_action(parse(invocation, WriteStdin), sandboxes, typed)
    return _patch_action(parse(invocation, ApplyPatch), run, boundary)


def wait_limits_in(invocation: Invocation) -> WaitLimits:
    arguments = parse(invocation, ARGUMENTS[invocation.name]) if invocation.name in ARGUMENTS else None
    if not isinstance(arguments, ExecCommand | WriteStdin):
        return WaitLimits()
    wait_ms = arguments.yield_time_ms
    if isinstance(arguments, WriteStdin) and not wait_ms:
        wait_ms = 500 if arguments.chars else 5000
    tokens = min(max(arguments.max_output_tokens, 16), 60_000)
    return WaitLimits(min(max(wait_ms, 100), MAX_WAIT_MS) / 1000, int(tokens) * BYTES_PER_TOKEN)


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
    if arguments.chars not in ("", CTRL_C) and not process.action.tty:
        raise MalformedCall("this command's input is closed; to type into one, start it with tty: true")
    if arguments.chars and process.has_ended:
        raise MalformedCall("this command has ended; poll with empty chars to read its last output")
    before = typed.get(arguments.session_id, process.typed) if arguments.chars not in ("", CTRL_C) else ""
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
    return patch_of(named, arguments.input, run, boundary)


def patch_of(named: list[str], text: str, run: Run, boundary: Boundary) -> Action:
    try:
        paths = [PurePosixPath(workspace_path(path)).relative_to(WORKSPACE) for path in named]
    except ValueError as error:
        raise MalformedCall(str(error)) from error
    mode, protected = boundary.mode, protected_in(run, boundary)
    touches_protected = any(path.is_relative_to(other) for path in paths for other in protected)
    return Action(
        kind=ActionKind.PATCH,
        patch=text,
        paths=list(dict.fromkeys(map(str, paths))),
        escalated=mode is SandboxMode.READ_ONLY or (mode is SandboxMode.WORKSPACE_WRITE and touches_protected),
    )


def arguments_of(invocation: Invocation) -> dict[str, Any]:
    if len(invocation.arguments) > MAX_ARGUMENT_CHARS:
        raise MalformedCall(f"the arguments are over {MAX_ARGUMENT_CHARS:,} characters")
    try:
        value = pydantic_core.from_json(invocation.arguments, allow_inf_nan=False)
    except ValueError as error:
        raise MalformedCall(f"the arguments are not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise MalformedCall("the arguments must be a JSON object")
    if _depth(value) > MAX_ARGUMENT_DEPTH:
        raise MalformedCall(f"the arguments are nested over {MAX_ARGUMENT_DEPTH} deep")
    return value


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def parse(invocation: Invocation, kind: type[A]) -> A:
    try:
        return kind.model_validate(
            {name: value for name, value in arguments_of(invocation).items() if value is not None}
        )
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
        raise MalformedCall("; ".join(problems)) from error
