"""Which commands, and which of their beginnings, are narrow enough to allow in advance."""

import posixpath
import re
from collections.abc import Sequence

from apps.policy.shell.scripts import read_script
from apps.policy.shell.wrappers import SHELLS, STANDARD_INPUT, TAKE_A_SCRIPT, WRAPPERS

INTERPRETERS = re.compile(
    r"(python|pypy|ipython|node|nodejs|deno|bun|ruby|irb|perl|php|lua|luajit|tclsh|Rscript|R|julia|pwsh|[gmn]?awk)"
    r"([\d.]+t?)?"
)
# These run whatever follows them.
RUNNERS = (*WRAPPERS, *TAKE_A_SCRIPT, "eval", "source", ".", "npx", "uvx", "bunx", "find", "sed", "ssh")
# What follows these is a command of its own.
LAUNCHERS = (
    *((name, "run") for name in ("uv", "pipx", "poetry", "pipenv", "pdm", "hatch", "pixi", "docker", "deno", "bun")),
    *((name, "run") for name in ("conda", "mamba", "micromamba")),
    *((name, verb) for name in ("npm", "pnpm", "yarn", "bundle", "bun") for verb in ("exec", "x", "dlx")),
    ("uv", "tool", "run"),
    ("git", "bisect", "run"),
)
OPEN_ENDED = {
    *(launcher[:length] for launcher in LAUNCHERS for length in range(1, len(launcher) + 1)),
    *((name,) for name in ("cargo", "go")),
}
TAKE_CODE = (("deno", "eval"), ("git", "submodule", "foreach"))
PYTHON_CONSOLES = ("code", "pdb", "asyncio", "IPython")
PYTHON_RUNNERS = (*PYTHON_CONSOLES, "timeit", "runpy", "cProfile", "profile", "trace")
SHELL_OPTION_WITH_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file")
OPTION_WITH_VALUE = re.compile(r"-[WXr]|--require|--import")
LONGEST_OFFERED = 5


def is_interpreter(program: str) -> bool:
    name = posixpath.basename(program)
    return name in SHELLS or bool(INTERPRETERS.fullmatch(name))


def runs_bare_interpreter(script: str) -> bool:
    """Whether it starts a shell or interpreter that names no program, and so does whatever it is fed."""
    commands = [[word.text for word in argv] for argv in read_script(script).commands]
    launched = (rest[at:] for rest in map(_launched, commands) for at in range(len(rest)))
    return any(is_interpreter(argv[0]) and _reads_its_program(argv) for argv in (*commands, *launched))


def is_narrow(prefix: Sequence[str]) -> bool:
    """False if more words could make it run anything at all."""
    while launched := _launched(prefix):
        prefix = launched
    if not prefix or prefix[0].startswith("-"):
        return False
    name, *rest = words = (posixpath.basename(prefix[0]), *prefix[1:])
    if name in RUNNERS and name not in SHELLS:
        return False
    if words in OPEN_ENDED or any(words[: len(each)] == each[: len(words)] for each in TAKE_CODE):
        return False
    if name.startswith("py") and is_interpreter(name) and rest[:1] == ["-m"]:
        return len(rest) > 1 and rest[1] not in PYTHON_RUNNERS
    if is_interpreter(name):  # only with its script, and no option that could take code
        return bool(rest) and not rest[0].startswith(("-", "+", "/dev/", "/proc/"))
    return (name,) not in OPEN_ENDED or not rest[0].startswith("-")


def _launched(argv: Sequence[str]) -> Sequence[str]:
    words = (*map(posixpath.basename, argv[:1]), *argv[1:3])
    return next((argv[len(each) :] for each in LAUNCHERS if words[: len(each)] == each), ())


def _reads_its_program(argv: Sequence[str]) -> bool:
    name, words = posixpath.basename(argv[0]), iter(argv[1:])
    is_shell, is_python = name in SHELLS, "py" in name
    for word in words:
        if word in STANDARD_INPUT:
            return True
        if word == "--version" or not word.startswith(("-", "+")):
            return False
        if is_python and word == "-m":
            return next(words, "") in PYTHON_CONSOLES
        if (is_shell or is_python) and re.fullmatch(f"-[a-zA-Z]*{'s' if is_shell else 'i'}[a-zA-Z]*", word):
            return True
        if (SHELL_OPTION_WITH_VALUE if is_shell else OPTION_WITH_VALUE).fullmatch(word):
            next(words, "")
    return True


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
