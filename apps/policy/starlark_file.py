"""Evaluates the Starlark of a `.rules` file, and prints the calls that it makes as JSON.

It runs as a program of its own, because a rules file can loop for ever or ask for all memory.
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
    calls: list[dict[str, Any]] = []

    def keep(stack: str, function: str, **arguments: Any) -> None:
        if len(calls) == MAX_CALLS:
            raise ValueError(f"there can be {MAX_CALLS:,} rules at most")
        calls.append({"line": _line(stack), "function": function, "arguments": arguments})

    dialect, module = starlark.Dialect.extended(), starlark.Module()
    dialect.enable_f_strings = True
    module.add_callable("_keep", keep)
    builtins = starlark.Globals.extended_by([starlark.LibraryExtension.CallStack])
    try:
        # A file's last value is converted for Python, which fails for some.
        for name, source in (("sandgate", FUNCTIONS), ("rules", f"{text}\n\nNone")):
            starlark.eval(module, starlark.parse(name, source, dialect), builtins)
    except starlark.StarlarkError as error:
        cause = re.findall(r"(?m)^error: (?:ValueError: )?(.*)", str(error)) or ["it can't be evaluated"]
        return {"line": min(_line(str(error)), text.rstrip().count("\n") + 1), "error": cause[0]}
    return {"calls": calls}


def answer(question: str) -> str:
    return json.dumps(evaluate(json.loads(question)), default=str)


def _line(trace: str) -> int:
    return int((re.findall(r"(?m)^ *(?:\*|-->) rules:(\d+)", trace) or [1])[-1])


if __name__ == "__main__":
    for limit, value in (("CPU", CPU_SECONDS), ("DATA", MEMORY_BYTES), ("CORE", 0)):
        resource.setrlimit(getattr(resource, f"RLIMIT_{limit}"), (value, value))
    sys.stdout.write(answer(sys.stdin.read()))
