"""The built-in model. It runs the commands in its input, one a line, and needs no endpoint.

A line that starts with `#` is a remark, which the model says before the next command. A line that starts with `!`
runs escalated, and `@name {...}` calls the tool of that name with those arguments.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from apps.llm.conversation import Call, CallResult, Entry, Note, Reply, Request, Text, UserMessage, Watcher
from apps.runs.content import Invocation, text_of

NAME = "playbook"
WAIT_MS = 300_000
MAX_QUOTED_CHARS = 2000
STILL_RUNNING = re.compile(r"Process running with session ID (\d+)")
TOOL_LINE = re.compile(r"@(?!write_stdin)([\w-]+)\s*(.*)")
SUCCESS = "Process exited with code 0"
OUTPUT_HEADING = "\nOutput:\n"  # In a result, it comes between the outcome and the output.


@dataclass
class Step:
    remarks: list[str]
    command: str | None  # It is None in the last step, which has the remarks that no command follows.


class Playbook:
    """The model keeps no state: the turn's history says how far it got."""

    def reply(self, request: Request, watcher: Watcher) -> Reply:
        entries = [entry for entry in request.history[request.turn_start :] if not isinstance(entry, Note)]
        messages = [text_of(entry.parts) for entry in entries if isinstance(entry, UserMessage)]
        steps = _parse_steps("\n".join(messages))
        has_shell = any(tool.name == "exec_command" for tool in request.tools)
        calls_a_tool = any(TOOL_LINE.match(step.command or "") for step in steps)
        if not has_shell and not calls_a_tool:
            return _reply_with(Text("The playbook model runs commands, and this run has no sandbox."))

        results = _results_by_step(entries)
        latest_result = results[-1][-1] if results else ""
        if running := STILL_RUNNING.match(latest_result):
            return _reply_with(_shell_call("write_stdin", session_id=int(running[1]), chars=""))

        step = steps[len(results)]
        remarks = "\n".join(step.remarks)
        if step.command is None:
            return _reply_with(Text(remarks or _report(steps, results)))
        call = _call_for(step.command, step.remarks)
        if step.remarks:
            return _reply_with(Text(remarks), call)
        return _reply_with(call)


def _parse_steps(script: str) -> list[Step]:
    steps = []
    remarks: list[str] = []
    for raw_line in script.removeprefix("\ufeff").split("\n"):
        line = raw_line.strip()
        if line.startswith("#"):
            remarks.append(line.lstrip("# "))
        elif line:
            steps.append(Step(remarks, line))
            remarks = []
    steps.append(Step(remarks, None))
    return steps


def _results_by_step(entries: list[Entry]) -> list[list[str]]:
    """Return the results of each step that has begun: that of its call, and then that of each wait for its end."""
    results: list[list[str]] = []
    for entry in entries:
        if isinstance(entry, Call) and entry.invocation.name != "write_stdin":
            results.append([])
        elif isinstance(entry, CallResult):
            results[-1].append(text_of(entry.parts))
    return results


def _call_for(line: str, remarks: list[str]) -> Call:
    if tool := TOOL_LINE.match(line):
        return Call(Invocation(call_id="", name=tool[1], arguments=tool[2] or "{}"))
    if not line.startswith("!"):
        return _shell_call("exec_command", cmd=line)
    command = line.removeprefix("!").strip()
    reason = " ".join(remarks) or "The playbook marks this line with '!'."
    return _shell_call("exec_command", cmd=command, sandbox_permissions="require_escalated", justification=reason)


def _shell_call(name: str, **arguments: Any) -> Call:
    arguments["yield_time_ms"] = WAIT_MS
    return Call(Invocation(call_id="", name=name, arguments=json.dumps(arguments)))


def _report(steps: list[Step], results: list[list[str]]) -> str:
    lines = []
    for step, step_results in zip(steps, results, strict=False):
        lines.append(f"$ {step.command}")
        output = "".join(result.partition(OUTPUT_HEADING)[2] for result in step_results).rstrip()
        if len(output) > MAX_QUOTED_CHARS:
            output = "…" + output[-MAX_QUOTED_CHARS:]
        if output:
            lines.append(output)
        outcome, _, _ = step_results[-1].partition(OUTPUT_HEADING)
        if outcome != SUCCESS:
            lines.append(f"({outcome})")
    return "\n".join(lines) or "There was no command to run."


def _reply_with(*outputs: Text | Call) -> Reply:
    return Reply(dict(enumerate(outputs)))
