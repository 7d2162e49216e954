"""Which commands, and which of their beginnings, are narrow enough to allow in advance."""

import posixpath
import re
from collections.abc import Sequence
from itertools import product

from apps.policy.shell.scripts import read_script
from apps.policy.shell.wrappers import (
    SHELL_INPUT_OPTION,
    SHELL_OPTION_WITH_VALUE,
    SHELLS,
    STANDARD_INPUT,
    TAKE_A_SCRIPT,
    WRAPPERS,
)

INTERPRETERS = re.compile(
    r"(python|pypy|ipython|node|nodejs|deno|bun|ruby|irb|perl|php|lua|luajit|tclsh|Rscript|R|julia|pwsh|[gmn]?awk)"
    r"([\d.]+t?)?"
)
# These run whatever follows them.
RUNNERS = (*WRAPPERS, *TAKE_A_SCRIPT, "eval", "source", ".", "npx", "uvx", "bunx", "find", "sed", "ssh")
# What follows these is a command of its own.
LAUNCHERS = (
    *product(("uv", "pipx", "poetry", "pipenv", "pdm", "hatch", "pixi", "docker", "deno", "bun"), ["run"]),
    *product(("conda", "mamba", "micromamba"), ["run"]),
    *product(("npm", "pnpm", "yarn", "bundle", "bun"), ["exec", "x", "dlx"]),
    ("uv", "tool", "run"),
    ("git", "bisect", "run"),
)
# More words can make these run anything: they begin a launcher, or build and run any code.
OPEN_ENDED = {
    *(launcher[:length] for launcher in LAUNCHERS for length in range(1, len(launcher) + 1)),
    ("cargo",),
    ("go",),
}
# What follows these is code.
TAKE_CODE = (("deno", "eval"), ("git", "submodule", "foreach"))
# With `python -m`, the consoles run their input, and the runners any code that they are given.
PYTHON_CONSOLES = ("code", "pdb", "asyncio", "IPython")
PYTHON_RUNNERS = (*PYTHON_CONSOLES, "timeit", "runpy", "cProfile", "profile", "trace")
PYTHON_INTERACTIVE_OPTION = re.compile(r"-[a-zA-Z]*i[a-zA-Z]*")
INTERPRETER_OPTION_WITH_VALUE = re.compile(r"-[WXr]|--require|--import")
MAX_OFFERED_WORDS = 5


def is_interpreter(program: str) -> bool:
    name = posixpath.basename(program)
    return name in SHELLS or bool(INTERPRETERS.fullmatch(name))


def runs_bare_interpreter(script: str) -> bool:
    """Return whether the script starts a shell or interpreter that names no program, and so runs whatever it is fed."""
    for command in read_script(script).commands:
        argv = [word.text for word in command]
        launched = _after_launcher(argv)
        # A launcher's own options can come first, so its command may start at any word.
        candidates = (launched[start:] for start in range(len(launched)))
        if _is_bare_interpreter(argv) or any(map(_is_bare_interpreter, candidates)):
            return True
    return False


def is_narrow(prefix: Sequence[str]) -> bool:
    """Return False if more words after the prefix could make it run anything at all."""
    while launched := _after_launcher(prefix):
        prefix = launched
    if not prefix or prefix[0].startswith("-"):
        return False
    name = posixpath.basename(prefix[0])
    arguments = list(prefix[1:])
    words = (name, *arguments)
    if name in RUNNERS and name not in SHELLS:
        return False
    if words in OPEN_ENDED or _can_take_code(words):
        return False
    if name.startswith("py") and is_interpreter(name) and arguments[:1] == ["-m"]:
        return len(arguments) > 1 and arguments[1] not in PYTHON_RUNNERS
    if is_interpreter(name):  # It needs its script first, and no option that could take code.
        return bool(arguments) and not arguments[0].startswith(("-", "+", "/dev/", "/proc/"))
    if (name,) in OPEN_ENDED:  # After an option, any subcommand can still follow.
        return not arguments[0].startswith("-")
    return True


def starts_with(script: str, prefix: Sequence[str]) -> bool:
    """Return whether the script is plain and each of its commands has this prefix, as an `allow` rule requires."""
    parsed = read_script(script)
    if not parsed.is_plain or not parsed.written:
        return False
    for argv in parsed.written:
        beginning = [word.text for word in argv[: len(prefix)]]
        if beginning != list(prefix):
            return False
    return True


def prefixes_of(script: str) -> list[list[str]]:
    """Return the prefixes that a reviewer can pick for a grant, the shortest first."""
    commands = read_script(script).written
    if not commands:
        return []
    words = [word.text for word in commands[0][:MAX_OFFERED_WORDS]]
    prefixes = [words[:length] for length in range(1, len(words) + 1)]
    return [prefix for prefix in prefixes if is_narrow(prefix) and starts_with(script, prefix)]


def _after_launcher(argv: Sequence[str]) -> Sequence[str]:
    """Return the words that follow a launcher such as `uv run`, and nothing for any other command."""
    if not argv:
        return ()
    words = (posixpath.basename(argv[0]), *argv[1:3])
    for launcher in LAUNCHERS:
        if words[: len(launcher)] == launcher:
            return argv[len(launcher) :]
    return ()


def _can_take_code(words: tuple[str, ...]) -> bool:
    """Return whether the words agree with a command that takes code, as far as both go."""
    return any(words[: len(command)] == command[: len(words)] for command in TAKE_CODE)


def _is_bare_interpreter(argv: Sequence[str]) -> bool:
    if not is_interpreter(argv[0]):
        return False
    name = posixpath.basename(argv[0])
    is_shell = name in SHELLS
    is_python = "py" in name
    option_with_value = SHELL_OPTION_WITH_VALUE if is_shell else INTERPRETER_OPTION_WITH_VALUE
    words = iter(argv[1:])
    for word in words:
        if word in STANDARD_INPUT:
            return True
        if word == "--version" or not word.startswith(("-", "+")):
            return False
        if is_python and word == "-m":
            return next(words, "") in PYTHON_CONSOLES
        if is_shell and SHELL_INPUT_OPTION.fullmatch(word):
            return True
        if is_python and PYTHON_INTERACTIVE_OPTION.fullmatch(word):
            return True
        if option_with_value.fullmatch(word):
            next(words, "")  # Skip the option's value.
    return True
