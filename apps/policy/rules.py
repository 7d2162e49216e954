"""Compiling a Codex `.rules` file.

The file is Starlark, which `starlark_file` evaluates in a process of its own. Each call that it makes to `prefix_rule`,
`network_rule` or `host_executable` is validated here, and becomes one of the classes below.
"""

import functools
import json
import posixpath
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from apps.core.host_names import exact_entry

EVALUATOR = Path(__file__).with_name("starlark_file.py")
M = TypeVar("M", bound=BaseModel)


class BadRules(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)
        self.line = line  # This is 0 if no single line is at fault.
        self.cause = cause


class Decision(StrEnum):
    ALLOW = "allow"
    PROMPT = "prompt"
    FORBIDDEN = "forbidden"


Words = Annotated[list[str], Field(min_length=1)]
Alternatives = Annotated[Words, BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Example = Annotated[Words, BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value)]


class Rule(BaseModel):
    line: int
    decision: Decision
    justification: str | None = Field(pattern=r"\S")

    def citation(self, subject: str) -> str:
        citation = f"the rule for `{subject}` (line {self.line})"
        return f"{citation}: {self.justification}" if self.justification else citation


class PrefixRule(Rule):
    pattern: list[Alternatives] = Field(min_length=1)
    match: list[Example] | None
    not_match: list[Example] | None

    def __str__(self) -> str:
        return self.citation(" ".join("|".join(alternatives) for alternatives in self.pattern))

    def is_prefix_of(self, argv: Sequence[str]) -> bool:
        if len(argv) < len(self.pattern):
            return False
        return all(word in alternatives for word, alternatives in zip(argv, self.pattern, strict=False))


class NetworkRule(Rule):
    decision: Annotated[Decision, BeforeValidator(lambda value: "forbidden" if value == "deny" else value)]
    host: Annotated[str, AfterValidator(exact_entry)]
    protocol: Literal["http", "https", "https_connect", "http-connect", "socks5_tcp", "socks5_udp"]

    def __str__(self) -> str:
        return self.citation(self.host)

    @property
    def is_for_socks(self) -> bool:
        return self.protocol.startswith("socks")


class HostExecutable(BaseModel):
    name: str = Field(pattern=r"^[^/]+$")
    paths: list[str]


@dataclass(frozen=True)
class Rules:
    prefixes: tuple[PrefixRule, ...] = ()
    network: tuple[NetworkRule, ...] = ()
    executables: tuple[HostExecutable, ...] = ()

    def paths_of(self, name: str) -> list[str] | None:
        """Return the absolute paths that count as this program. As in Codex, the last declaration wins."""
        for executable in reversed(self.executables):
            if executable.name == name:
                return executable.paths
        return None


@functools.lru_cache(maxsize=64)
def compile_rules(text: str) -> Rules:
    """Return the rules or raise BadRules, also if a rule fails one of its own examples."""
    if not text.strip():
        return Rules()
    calls = _evaluate(text)
    rules = Rules(
        prefixes=_build_all(PrefixRule, "prefix_rule", calls),
        network=_build_all(NetworkRule, "network_rule", calls),
        executables=_build_all(HostExecutable, "host_executable", calls),
    )
    for rule in rules.prefixes:
        _check_examples(rules, rule)
    return rules


def _evaluate(text: str) -> list[dict[str, Any]]:
    done = subprocess.run([sys.executable, "-P", EVALUATOR], input=json.dumps(text).encode(), capture_output=True)
    if done.returncode:
        raise BadRules(0, "they take too much time or memory to evaluate")
    result = json.loads(done.stdout)
    if "error" in result:
        raise BadRules(result["line"], result["error"])
    return result["calls"]


def _build_all(model: type[M], function: str, calls: list[dict[str, Any]]) -> tuple[M, ...]:
    return tuple(_build(model, call) for call in calls if call["function"] == function)


def _build(model: type[M], call: dict[str, Any]) -> M:
    try:
        return model.model_validate({"line": call["line"], **call["arguments"]})
    except ValidationError as error:
        problem = error.errors()[0]
        argument = problem["loc"][0]
        cause = problem["msg"].removeprefix("Value error, ").removesuffix(" after validation, not 0")
        raise BadRules(call["line"], f"invalid {argument} in {call['function']}: {cause}") from None


def _check_examples(rules: Rules, rule: PrefixRule) -> None:
    for argv in rule.match or []:
        if not _matches_example(rules, rule, argv):
            raise BadRules(rule.line, f"the example `{shlex.join(argv)}` doesn't match the pattern")
    for argv in rule.not_match or []:
        if _matches_example(rules, rule, argv):
            raise BadRules(rule.line, f"the example `{shlex.join(argv)}` is in not_match, but matches the pattern")


def _matches_example(rules: Rules, rule: PrefixRule, argv: list[str]) -> bool:
    """Match as Codex does: an absolute path counts as its program, unless `host_executable` lists only others."""
    if rule.is_prefix_of(argv):
        return True
    program, *arguments = argv
    name = posixpath.basename(program)
    paths = rules.paths_of(name)
    counts_as_name = program.startswith("/") and (paths is None or program in paths)
    return counts_as_name and rule.is_prefix_of([name, *arguments])
