"""The exec server that Codex uses in place of a machine of its own.

A request that would run a command, type into one or change a file becomes a tool call, so that it passes the gate.
Codex gets its answer once that call has a result. Every other request is answered at once.
"""

import base64
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from apps.core.ids import new_id
from apps.core.text import decode
from apps.policy.commands import CTRL_C
from apps.policy.document import SandboxMode
from apps.runs.calls import OUTPUT_FOLLOWS
from apps.runs.content import Invocation, text_of
from apps.runs.models import CallStatus, ToolCall
from apps.runs.tool_names import CHANGE_FILE
from apps.worker.calls.advice import advice_for
from apps.worker.calls.running_call import WaitLimits
from apps.worker.harnesses.codex import reads
from apps.worker.harnesses.codex.connection import INTERNAL_ERROR, UNKNOWN_METHOD, Channel, Json, Rpc
from apps.worker.harnesses.codex.settings import script_of
from apps.worker.harnesses.sandbox_tools import wait_limits_in
from apps.worker.host.lease import Lease
from sandgate_sandbox.change_file import NOT_FOUND
from sandgate_sandbox.places import WORKSPACE

ENVIRONMENT = {
    "shell": {"name": "bash", "path": "/bin/bash"},
    "cwd": f"file://{WORKSPACE}",
    "platformOs": "linux",
    "temporaryDirectories": [],
}
FILE_OPERATIONS = {"fs/writeFile": "write", "fs/createDirectory": "make_folder", "fs/remove": "remove"}
INPUT_METHODS = ("process/write", "process/signal")
ADVISED_BYTES = 16 * 1024
OUTPUT_BYTES = 256 * 1024  # Codex makes its own cut
COMMAND_WAIT_SECONDS = 0.25
APPROVED_COMMAND_WAIT_SECONDS = 10


def wait_limits_for(call: ToolCall) -> WaitLimits:
    """Return a short wait, since Codex does its own waiting.

    An approved command gets a longer one, because the run's other processes stay frozen only until it is answered.
    """
    if call.invocation.name == "exec_command":
        is_approved = call.approval_id or call.grant_id
        return WaitLimits(APPROVED_COMMAND_WAIT_SECONDS if is_approved else COMMAND_WAIT_SECONDS, OUTPUT_BYTES)
    if call.invocation.name == "write_stdin":
        return WaitLimits(0, OUTPUT_BYTES)
    return wait_limits_in(call.invocation)


def is_failed_change(call: ToolCall) -> bool:
    """Return whether the call is a file change that failed for another cause than a missing file."""
    has_failed = call.is_answered and call.exit_code not in (0, NOT_FOUND)
    return has_failed and call.invocation.name == CHANGE_FILE


@dataclass
class _Terminal:
    """A command that Codex follows."""

    channel: Channel
    process_id: str  # Codex's id for the command
    session_id: int  # our id for it
    sequence: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    latest_output: bytes = b""  # for the advice at its end

    def send_event(self, event: str, **fields: object) -> None:
        params = {"processId": self.process_id, "seq": next(self.sequence), **fields}
        self.channel.send(method=f"process/{event}", params=params)

    def send_output(self, output: bytes) -> None:
        if output:
            self.send_event("output", stream="stdout", chunk=base64.b64encode(output).decode())


class ExecServer:
    def __init__(self) -> None:
        self.terminals: dict[str, _Terminal] = {}  # by process id
        self.justifications: dict[str, str] = {}  # by the model's id for the call
        # Why a change was denied, by path, until the model's next request. Codex tries a failed change again, which
        # would ask a reviewer twice.
        self.denials: dict[str, str] = {}

    # Codex's requests

    def handle(self, lease: Lease, rpc: Rpc) -> Invocation | None:
        """Return the tool call that the request needs. If it needs none, answer it and return None."""
        invocation = self._invocation_for(rpc)
        if invocation is None:
            self._answer_at_once(lease, rpc)
        return invocation

    def _invocation_for(self, rpc: Rpc) -> Invocation | None:
        params = rpc.params
        if rpc.method == "process/start":
            return _invocation("exec_command", self._command_arguments(params))
        if rpc.method in FILE_OPERATIONS and params["path"] not in self.denials:
            change = {
                "operation": FILE_OPERATIONS[rpc.method],
                "path": reads.path_of(params["path"]),
                "data": params.get("dataBase64"),
                "recursive": params.get("recursive"),
            }
            return _invocation(CHANGE_FILE, change)
        terminal = self._terminal_of(rpc)
        if rpc.method in INPUT_METHODS and terminal:
            chars = decode(base64.b64decode(params["chunk"])) if "chunk" in params else CTRL_C
            return _invocation("write_stdin", {"session_id": terminal.session_id, "chars": chars})
        return None

    def _command_arguments(self, params: Json) -> Json:
        arguments = {"cmd": script_of(params["argv"]), "workdir": reads.path_of(params["cwd"]), "tty": params["tty"]}
        metadata = params.get("metadata") or {}
        justification = self.justifications.pop(metadata.get("toolCallId", ""), None)
        if params.get("sandbox") is None:  # Codex wants to run it outside the sandbox that it believes it has
            arguments["sandbox_permissions"] = "require_escalated"
            arguments["justification"] = justification
        return arguments

    def _answer_at_once(self, lease: Lease, rpc: Rpc) -> None:
        if rpc.method == "initialize":
            rpc.answer(sessionId=new_id("codex"), environmentInfo=ENVIRONMENT)
        elif rpc.method == "environment/info":
            rpc.answer(**ENVIRONMENT)
        elif rpc.method in FILE_OPERATIONS:  # a change to this path has just been denied
            rpc.refuse(self.denials[rpc.params["path"]])
        elif rpc.method in reads.METHODS:
            reads.answer(lease, rpc)
        elif rpc.method in INPUT_METHODS:  # for a command that has ended
            result = {"status": "unknownProcess"} if "chunk" in rpc.params else {}
            rpc.answer(**result)
        elif rpc.method == "process/terminate":
            self._terminate(lease, rpc)
        elif rpc.id is not None:
            rpc.refuse(f"Sandgate does not support {rpc.method}.", UNKNOWN_METHOD)

    def _terminate(self, lease: Lease, rpc: Rpc) -> None:
        terminal = self._terminal_of(rpc)
        process = lease.sandboxes.processes.in_session(terminal.session_id) if terminal else None
        if process:
            process.kill()
        rpc.answer(running=bool(process))

    def _terminal_of(self, rpc: Rpc) -> _Terminal | None:
        return self.terminals.get(rpc.params.get("processId", ""))

    # Results and output

    def deliver_result(self, rpc: Rpc, call: ToolCall) -> None:
        """Answer a request with the result of the tool call that it became."""
        remarks, output = _split_result(call)
        if rpc.method in FILE_OPERATIONS:
            self._deliver_change(rpc, call, remarks, output)
        elif rpc.method == "process/start":
            self._deliver_command(rpc, call, remarks + output)
        else:
            self._deliver_input(rpc, remarks + output)

    def _deliver_change(self, rpc: Rpc, call: ToolCall, remarks: str, output: str) -> None:
        if call.exit_code == 0:
            rpc.answer()
            return
        if call.status == CallStatus.DENIED:
            self.denials[rpc.params["path"]] = remarks.strip()
        code = reads.FILE_NOT_FOUND if call.exit_code == NOT_FOUND else INTERNAL_ERROR
        rpc.refuse(f"{remarks}{output}".strip(), code)

    def _deliver_command(self, rpc: Rpc, call: ToolCall, text: str) -> None:
        process_id = rpc.params["processId"]
        rpc.answer(processId=process_id)
        terminal = _Terminal(rpc.channel, process_id, session_id=call.item.position)
        self.terminals[process_id] = terminal
        terminal.send_output(text.encode())
        if call.status != CallStatus.RUNNING:
            self._close_terminal(terminal, call.exit_code)

    def _deliver_input(self, rpc: Rpc, text: str) -> None:
        if terminal := self._terminal_of(rpc):
            terminal.send_output(text.encode())
        if rpc.method == "process/write":
            rpc.answer(status="accepted")
        else:
            rpc.answer()

    def relay_output(self, lease: Lease) -> None:
        """Send Codex the new output of the commands that it follows, and tell it of those that have ended."""
        for terminal in list(self.terminals.values()):
            process = lease.sandboxes.processes.in_session(terminal.session_id)
            if process is None:
                self._close_terminal(terminal, None)
                continue
            has_ended = process.has_ended  # read before the output, so that none is lost if it ends in between
            remarks = lease.sandboxes.gateway.take_unreported(with_held=False)
            output = process.take_unread(OUTPUT_BYTES)
            terminal.latest_output = (terminal.latest_output + output)[-ADVISED_BYTES:]
            is_read_only = lease.run.sandbox_mode == SandboxMode.READ_ONLY
            if has_ended and (advice := advice_for(process, decode(terminal.latest_output), is_read_only=is_read_only)):
                remarks.append(advice)
            terminal.send_output(output + _as_remarks(remarks).encode())
            if has_ended:
                self._close_terminal(terminal, process.exit_code)

    def _close_terminal(self, terminal: _Terminal, exit_code: int | None) -> None:
        del self.terminals[terminal.process_id]
        terminal.send_event("exited", exitCode=1 if exit_code is None else exit_code, sandboxDenied=False)
        terminal.send_event("closed")


def _invocation(name: str, arguments: Json) -> Invocation:
    given = {key: value for key, value in arguments.items() if value is not None}
    return Invocation(call_id=new_id("codex"), name=name, arguments=json.dumps(given, ensure_ascii=False))


def _split_result(call: ToolCall) -> tuple[str, str]:
    """Return Sandgate's remarks on a call, and its output. The outcome is left out, since Codex words that itself."""
    head, _, output = text_of(call.result).partition(OUTPUT_FOLLOWS)
    lines = [line for line in head.split("\n") if line and not line.startswith("Process ")]
    return _as_remarks(lines), output


def _as_remarks(lines: list[str]) -> str:
    return "".join(f"[Sandgate] {line}\n" for line in lines)
