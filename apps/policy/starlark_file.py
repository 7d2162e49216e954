"""A program that evaluates the Starlark of a `.rules` file, and prints the calls that it makes as JSON.

It runs in a process of its own, because a rules file can loop for ever or ask for all memory.
"""

import json
import re
import resource
import sys
from typing import Any

import starlark

CPU_SECONDS = 5
MEMORY_BYTES = 2**30
MAX_CALLS = 5000
# A rules file can call these. Each only passes its arguments to `keep`.
FUNCTIONS = """
def prefix_rule(pattern, decision="allow", match=None, not_match=None, justification=None):
    _keep(call_stack(), "prefix_rule", pattern=pattern, decision=decision, match=match, not_match=not_match,
          justification=justification)
def network_rule(host, protocol, decision, justification=None):
    _keep(call_stack(), "network_rule", host=host, protocol=protocol, decision=decision, justification=justification)
def host_executable(name, paths):
    _keep(call_stack(), "host_executable", name=name, paths=paths)
"""


def evaluate(text: str) -> dict[str, Any]:
    """Return the file's `calls`, or else an `error` and its `line`."""
    calls: list[dict[str, Any]] = []

    def keep(stack: str, function: str, **arguments: Any) -> None:
        if len(calls) == MAX_CALLS:
            raise ValueError(f"there can be {MAX_CALLS:,} rules at most")
        calls.append({"line": _line_in(stack), "function": function, "arguments": arguments})

    dialect = starlark.Dialect.extended()
    dialect.enable_f_strings = True
    module = starlark.Module()
    module.add_callable("_keep", keep)
    builtins = starlark.Globals.extended_by([starlark.LibraryExtension.CallStack])
    try:
        starlark.eval(module, starlark.parse("sandgate", FUNCTIONS, dialect), builtins)
        # A file's last value is converted for Python, which fails for some values. So the file ends with None.
        starlark.eval(module, starlark.parse("rules", f"{text}\n\nNone", dialect), builtins)
    except starlark.StarlarkError as error:
        report = str(error)
        last_line = text.rstrip().count("\n") + 1
        return {"line": min(_line_in(report), last_line), "error": _cause_in(report)}
    return {"calls": calls}


def evaluate_json(text_as_json: str) -> str:
    return json.dumps(evaluate(json.loads(text_as_json)), default=str)


def _line_in(trace: str) -> int:
    """Return the innermost line of the rules file that a call stack or an error's report names."""
    lines = re.findall(r"(?m)^ *(?:\*|-->) rules:(\d+)", trace)
    return int(lines[-1]) if lines else 1


def _cause_in(report: str) -> str:
    match = re.search(r"(?m)^error: (?:ValueError: )?(.*)", report)
    return match[1] if match else "it can't be evaluated"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.stdout.write(evaluate_json(sys.stdin.read()))
