"""Which commands, and which of their beginnings, are narrow enough to allow in advance."""

import posixpath
import re
from collections.abc import Sequence

from apps.policy.shell.scripts import read_script
from apps.policy.shell.wrappers import SHELLS, STANDARD_INPUT, TAKE_A_SCRIPT, WRAPPERS

INTERPRETERS = re.compile(
    r"(python|pypy|ipython|node|nodejs|deno|bun|ruby|irb|perl|php|lua|luajit|tclsh|Rscript|R|julia|pwsh|[gmn]?awk)[\d.]*"
)
# These run whatever follows them.
RUNNERS = (*WRAPPERS, *TAKE_A_SCRIPT, "eval", "source", ".", "npx", "uvx", "bunx", "find", "sed", "ssh")
OPEN_ENDED = {
    *((name,) for name in ("git", "uv", "npm", "pnpm", "yarn", "pipx", "poetry", "cargo", "go", "docker")),
    *((name, verb) for name in ("uv", "pipx", "poetry", "docker", "deno", "bun") for verb in ("run", "eval", "x")),
    *((name, verb) for name in ("npm", "pnpm", "yarn", "bundle") for verb in ("exec", "x", "dlx")),
}
LONGEST_OFFERED = 5


def is_interpreter(program: str) -> bool:
    name = posixpath.basename(program)
    return name in SHELLS or bool(INTERPRETERS.fullmatch(name))


def runs_bare_interpreter(script: str) -> bool:
    """Whether it starts a shell or interpreter that names no program, and so does whatever it is fed."""
    for argv in read_script(script).commands:
        operands = [word.text for word in argv[1:] if not word.text.startswith("-") and word.text not in STANDARD_INPUT]
        if is_interpreter(argv[0].text) and not operands and not any(word.text == "--version" for word in argv):
            return True
    return False


def is_narrow(prefix: Sequence[str]) -> bool:
    """False if more words could make it run anything at all."""
    if not prefix:
        return False
    name, rest = posixpath.basename(prefix[0]), list(prefix[1:])
    if is_interpreter(name):  # only with its script, or Python's module, and no option that could take code
        rest = rest[1:] if rest[:1] == ["-m"] and name.startswith("py") else rest
        return bool(rest) and not rest[0].startswith(("-", "+", "/dev/", "/proc/")) and (name, *rest) not in OPEN_ENDED
    has_verb = bool(rest) and not rest[0].startswith("-")
    return name not in RUNNERS and (name, *rest) not in OPEN_ENDED and (has_verb or (name,) not in OPEN_ENDED)


def starts_with(script: str, prefix: Sequence[str]) -> bool:
    """As for an `allow` rule: the script is plain, and every command in it begins so."""
    parsed = read_script(script)
    beginnings = [[word.text for word in argv[: len(prefix)]] for argv in parsed.written]
    return parsed.is_plain and bool(beginnings) and all(each == list(prefix) for each in beginnings)


def prefixes_of(script: str) -> list[list[str]]:
    """Those that a reviewer can pick, the shortest first."""
    first = next(iter(read_script(script).written), ())
    prefixes = ([word.text for word in first[:length]] for length in range(1, min(len(first), LONGEST_OFFERED) + 1))
    return [prefix for prefix in prefixes if is_narrow(prefix) and starts_with(script, prefix)]
