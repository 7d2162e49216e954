"""Codex's exec server. Whatever would run, type or write becomes a tool call, and is answered once that is."""

import base64
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from apps.core.ids import new_id
from apps.core.paths import WORKSPACE
from apps.core.text import decode
from apps.policy.decide import CTRL_C
from apps.runs.calls import OUTPUT_FOLLOWS
from apps.runs.content import Invocation, text_of
from apps.runs.models import CallStatus, ToolCall
from apps.runs.tool_names import CHANGE_FILE
from apps.worker.calls.running_call import WaitLimits
from apps.worker.harnesses.codex import reads
from apps.worker.harnesses.codex.connection import Channel, Json, Rpc
from apps.worker.harnesses.codex.settings import script_of
from apps.worker.harnesses.tools import wait_limits_in
from apps.worker.host.lease import Lease
from sandgate_sandbox.change_file import NOT_FOUND

ENVIRONMENT = {
    "shell": {"name": "bash", "path": "/bin/bash"},
    "cwd": f"file://{WORKSPACE}",
    "platformOs": "linux",
    "temporaryDirectories": [],
}
FILE_OPERATIONS = {"fs/writeFile": "write", "fs/createDirectory": "make_folder", "fs/remove": "remove"}
OUTPUT_BYTES = 256 * 1024  # Codex makes its own cut
UNKNOWN_METHOD = -32601


def wait_limits_for(call: ToolCall) -> WaitLimits:
    """Codex does its own waiting. But the run's other processes stay frozen only until a call is answered."""
    if call.invocation.name == "exec_command":
        return WaitLimits(10 if call.approval_id or call.grant_id else 0.25, OUTPUT_BYTES)
    return WaitLimits(0, OUTPUT_BYTES) if call.invocation.name == "write_stdin" else wait_limits_in(call.invocation)


def needs_explaining(call: ToolCall) -> bool:
    """Of a failed patch, Codex tells its model no more than that it failed."""
    has_failed = call.is_answered and call.exit_code not in (0, NOT_FOUND)
    return has_failed and call.invocation.name == CHANGE_FILE


@dataclass
class _Terminal:
    """A command that Codex follows."""

    channel: Channel
    id: str
    session_id: int
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def tell(self, event: str, **facts: object) -> None:
        self.channel.send(method=f"process/{event}", params={"processId": self.id, "seq": next(self.numbers), **facts})

    def show(self, output: bytes) -> None:
        if output:
            self.tell("output", stream="stdout", chunk=base64.b64encode(output).decode())


class ExecServer:
    def __init__(self) -> None:
        self.terminals: dict[str, _Terminal] = {}
        self.justifications: dict[str, str] = {}  # by the model's id for the call
        # By path, until the model's next request. Codex tries a failed change again, which would ask twice.
        self.denials: dict[str, str] = {}

    def take(self, lease: Lease, rpc: Rpc) -> Invocation | None:
        """Answers it, or returns the call that it must wait for."""
        method, params = rpc.method, rpc.params
        terminal = self.terminals.get(params.get("processId", ""))
        if method == "process/start":
            return _invocation("exec_command", self._command(params))
        if method in FILE_OPERATIONS and params["path"] not in self.denials:
            change = {"operation": FILE_OPERATIONS[method], "path": reads.path_of(params["path"])}
            more = {"data": params.get("dataBase64"), "recursive": params.get("recursive")}
            return _invocation(CHANGE_FILE, change | more)
        if method in ("process/write", "process/signal") and terminal:
            chars = decode(base64.b64decode(params["chunk"])) if "chunk" in params else CTRL_C
            return _invocation("write_stdin", {"session_id": terminal.session_id, "chars": chars})
        if method == "initialize":
            rpc.answer(sessionId=new_id("codex"), environmentInfo=ENVIRONMENT)
        elif method in FILE_OPERATIONS:
            rpc.refuse(self.denials[params["path"]])
        elif method == "environment/info":
            rpc.answer(**ENVIRONMENT)
        elif method in reads.METHODS:
            reads.answer(lease, rpc)
        elif method in ("process/write", "process/signal"):
            rpc.answer(**{"status": "unknownProcess"} if "chunk" in params else {})
        elif method == "process/terminate":
            if process := terminal and lease.sandboxes.processes.in_session(terminal.session_id):
                process.kill()
            rpc.answer(running=bool(process))
        elif rpc.id is not None:
            rpc.refuse(f"Sandgate does not support {method}.", UNKNOWN_METHOD)
        return None

    def deliver(self, rpc: Rpc, call: ToolCall) -> None:
        head, _, output = text_of(call.result).partition(OUTPUT_FOLLOWS)
        # Codex words the outcome itself, so only what follows that is passed on.
        news = "".join(f"[Sandgate] {line}\n" for line in head.split("\n") if line and not line.startswith("Process "))
        if rpc.method in FILE_OPERATIONS:
            if call.exit_code == 0:
                return rpc.answer()
            if call.status == CallStatus.DENIED:
                self.denials[rpc.params["path"]] = news.strip()
            return rpc.refuse(f"{news}{output}".strip(), reads.NOT_FOUND if call.exit_code == NOT_FOUND else -32603)
        process_id = rpc.params["processId"]
        if rpc.method == "process/start":
            rpc.answer(processId=process_id)
            self.terminals[process_id] = _Terminal(rpc.channel, process_id, call.item.position)
        if terminal := self.terminals.get(process_id):
            terminal.show((news + output).encode())
        if rpc.method != "process/start":
            return rpc.answer(**{"status": "accepted"} if rpc.method == "process/write" else {})
        if terminal and call.status != CallStatus.RUNNING:
            self._end(terminal, call.exit_code)
        return None

    def relay_output(self, lease: Lease) -> None:
        for terminal in list(self.terminals.values()):
            if (process := lease.sandboxes.processes.in_session(terminal.session_id)) is None:
                self._end(terminal, None)
                continue
            has_ended, news = process.has_ended, lease.sandboxes.gateway.take_news(with_held=False)
            terminal.show(process.take_unread(OUTPUT_BYTES) + "".join(f"[Sandgate] {each}\n" for each in news).encode())
            if has_ended:
                self._end(terminal, process.exit_code)

    def _end(self, terminal: _Terminal, exit_code: int | None) -> None:
        del self.terminals[terminal.id]
        terminal.tell("exited", exitCode=1 if exit_code is None else exit_code, sandboxDenied=False)
        terminal.tell("closed")

    def _command(self, params: Json) -> Json:
        command = {"cmd": script_of(params["argv"]), "workdir": reads.path_of(params["cwd"]), "tty": params["tty"]}
        justification = self.justifications.pop((params.get("metadata") or {}).get("toolCallId", ""), None)
        if params.get("sandbox") is None:
            command |= {"sandbox_permissions": "require_escalated", "justification": justification}
        return command


def _invocation(name: str, arguments: Json) -> Invocation:
    given = {key: value for key, value in arguments.items() if value is not None}
    return Invocation(call_id=new_id("codex"), name=name, arguments=json.dumps(given, ensure_ascii=False))
