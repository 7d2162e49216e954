"""A Codex `.rules` file, compiled."""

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
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from apps.core.hosts import exact_entry

EVALUATOR = Path(__file__).with_name("starlark_file.py")


class BadRules(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)
        self.line, self.cause = line, cause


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

    def cited(self, subject: str) -> str:
        return f"the rule for `{subject}` (line {self.line})" + (
            f": {self.justification}" if self.justification else ""
        )


class PrefixRule(Rule):
    pattern: list[Alternatives] = Field(min_length=1)
    match: list[Example] | None
    not_match: list[Example] | None

    def __str__(self) -> str:
        return self.cited(" ".join("|".join(alternatives) for alternatives in self.pattern))

    def is_prefix_of(self, argv: Sequence[str]) -> bool:
        pairs = zip(argv, self.pattern, strict=False)
        return len(argv) >= len(self.pattern) and all(word in alternatives for word, alternatives in pairs)


class NetworkRule(Rule):
    decision: Annotated[Decision, BeforeValidator(lambda value: "forbidden" if value == "deny" else value)]
    host: Annotated[str, AfterValidator(exact_entry)]
    protocol: Literal["http", "https", "https_connect", "http-connect", "socks5_tcp", "socks5_udp"]

    def __str__(self) -> str:
        return self.cited(self.host)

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
        """The absolute paths that count as this program. As in Codex, the last declaration wins."""
        return next((each.paths for each in reversed(self.executables) if each.name == name), None)


@functools.lru_cache(maxsize=64)
def compile_rules(text: str) -> Rules:
    """Raises BadRules, also if a rule fails one of its own examples."""
    if not text.strip():
        return Rules()
    calls = _evaluated(text)
    rules = Rules(
        prefixes=_built(PrefixRule, "prefix_rule", calls),
        network=_built(NetworkRule, "network_rule", calls),
        executables=_built(HostExecutable, "host_executable", calls),
    )
    for rule in rules.prefixes:
        for wanted, examples in ((True, rule.match), (False, rule.not_match)):
            for argv in examples or []:
                if _matches_example(rules, rule, argv) != wanted:
                    fault = "doesn't match the pattern" if wanted else "is in not_match, but matches the pattern"
                    raise BadRules(rule.line, f"the example `{shlex.join(argv)}` {fault}")
    return rules


def _evaluated(text: str) -> list[dict[str, Any]]:
    done = subprocess.run([sys.executable, "-P", EVALUATOR], input=json.dumps(text).encode(), capture_output=True)
    if done.returncode:
        raise BadRules(0, "they take too much time or memory to evaluate")
    result = json.loads(done.stdout)
    if "error" in result:
        raise BadRules(result["line"], result["error"])
    return result["calls"]


def _built(kind: type[BaseModel], function: str, calls: list[dict[str, Any]]) -> tuple[Any, ...]:
    built = []
    for call in (call for call in calls if call["function"] == function):
        try:
            built.append(kind.model_validate({"line": call["line"], **call["arguments"]}))
        except ValidationError as error:
            problem = error.errors()[0]
            cause = problem["msg"].removeprefix("Value error, ").removesuffix(" after validation, not 0")
            raise BadRules(call["line"], f"invalid {problem['loc'][0]} in {function}: {cause}") from None
    return tuple(built)


def _matches_example(rules: Rules, rule: PrefixRule, argv: list[str]) -> bool:
    name = posixpath.basename(argv[0])
    paths = rules.paths_of(name)
    is_that_program = argv[0].startswith("/") and (paths is None or argv[0] in paths)
    return rule.is_prefix_of(argv) or (is_that_program and rule.is_prefix_of([name, *argv[1:]]))
