"""The built-in model. It runs the commands in its input, one a line, and needs no endpoint."""

import json
import re
from dataclasses import dataclass
from typing import Any

from apps.llm.conversation import Call, CallResult, Note, Reply, Request, Text, UserMessage, Watcher
from apps.runs.content import Invocation, text_of

NAME = "playbook"
WAIT_MS = 300_000
QUOTED_OUTPUT = 2000
STILL_RUNNING = re.compile(r"Process running with session ID (\d+)")
TOOL_LINE = re.compile(r"@(?!write_stdin)([\w-]+)\s*(.*)")
EXITED_WELL = "Process exited with code 0"


@dataclass
class Step:
    remarks: list[str]
    command: str | None  # None for remarks that no command follows


class Playbook:
    """It keeps no state: the turn's history says how far it got."""

    def reply(self, request: Request, watcher: Watcher) -> Reply:
        entries = [entry for entry in request.history[request.turn_start :] if not isinstance(entry, Note)]
        steps = _steps("\n".join(text_of(entry.parts) for entry in entries if isinstance(entry, UserMessage)))
        has_shell = any(tool.name == "exec_command" for tool in request.tools)
        if not has_shell and not any(TOOL_LINE.match(step.command or "") for step in steps):
            return _reply([Text("The playbook model runs commands, and this run has no sandbox.")])
        results: list[list[str]] = []
        for entry in entries:
            if isinstance(entry, Call) and entry.invocation.name != "write_stdin":
                results.append([])
            elif isinstance(entry, CallResult):
                results[-1].append(text_of(entry.parts))
        if results and (running := STILL_RUNNING.match(results[-1][-1])):
            return _reply([_call("write_stdin", session_id=int(running[1]), chars="")])
        step = steps[len(results)]
        if step.command is None:
            return _reply([Text("\n".join(step.remarks) or _report(steps, results))])
        remarks = [Text("\n".join(step.remarks))] if step.remarks else []
        return _reply([*remarks, _command_call(step.command, step.remarks)])


def _steps(script: str) -> list[Step]:
    steps = [Step([], None)]
    for line in filter(None, map(str.strip, script.removeprefix("\ufeff").split("\n"))):
        if line.startswith("#"):
            steps[-1].remarks.append(line.lstrip("# "))
        else:
            steps[-1].command = line
            steps.append(Step([], None))
    return steps


def _command_call(line: str, remarks: list[str]) -> Call:
    if tool := TOOL_LINE.match(line):
        return Call(Invocation(call_id="", name=tool[1], arguments=tool[2] or "{}"))
    if not line.startswith("!"):
        return _call("exec_command", cmd=line)
    reason = " ".join(remarks) or "The playbook marks this line with '!'."
    return _call("exec_command", cmd=line[1:].strip(), sandbox_permissions="require_escalated", justification=reason)


def _call(name: str, **arguments: Any) -> Call:
    return Call(Invocation(call_id="", name=name, arguments=json.dumps({**arguments, "yield_time_ms": WAIT_MS})))


def _report(steps: list[Step], results: list[list[str]]) -> str:
    lines = []
    for step, pieces in zip(steps, results, strict=False):
        output = "".join(piece.partition("\nOutput:\n")[2] for piece in pieces).rstrip()
        outcome = pieces[-1].partition("\nOutput:\n")[0]
        quoted = output if len(output) <= QUOTED_OUTPUT else "…" + output[-QUOTED_OUTPUT:]
        lines += [f"$ {step.command}", quoted, "" if outcome == EXITED_WELL else f"({outcome})"]
    return "\n".join(filter(None, lines)) or "There was no command to run."


def _reply(outputs: list[Text | Call]) -> Reply:
    return Reply(dict(enumerate(outputs)))
