"""Programs that run another command. Where an option leaves doubt, both readings count."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from apps.policy.shell.words import ANY_TEXT, UNKNOWN_WORDS, Word

Argv = tuple[Word, ...]

# By name: how many operands come before the command.
WRAPPERS = {
    **dict.fromkeys(("builtin", "busybox", "command", "coproc", "doas", "env", "exec", "fakeroot", "ionice"), 0),
    **dict.fromkeys(("ltrace", "nice", "nohup", "parallel", "prlimit", "runuser", "setpriv", "setsid"), 0),
    **dict.fromkeys(("stdbuf", "strace", "sudo", "time", "unbuffer", "unshare", "watch", "xargs"), 0),
    **dict.fromkeys(("chroot", "chrt", "flock", "taskset", "timeout"), 1),
}
SHELLS = ("sh", "bash", "rbash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh")
TAKE_A_SCRIPT = (*SHELLS, "flock", "runuser", "script", "su")
JOIN_THEIR_WORDS = ("eval", "parallel", "watch")
FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
GIT_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")
_SCRIPT_OPTION = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*|--command")


@dataclass(frozen=True)
class Nested:
    """A script that a command runs."""

    script: Word


class ReadsScript:
    """A shell that runs whatever comes on its standard input."""


def inside(argv: Argv) -> Iterator[Argv | Nested | ReadsScript]:
    """What the command runs, one level down."""
    name, arguments = argv[0].basename.text, argv[1:]
    if name in WRAPPERS:
        yield from _wrapped(name, arguments)
    if name in TAKE_A_SCRIPT or name in ("source", "."):
        yield from _scripts(name, arguments)
    if name == "env":
        yield from _split_strings(arguments)
    elif name == "find":
        yield from (
            _with_input(arguments[at + 1 :], "{}") for at, word in enumerate(arguments) if word.text in FIND_ACTIONS
        )
    elif name == "eval":
        yield _joined(arguments)
    elif name == "trap":
        yield from map(Nested, arguments[:2])
    elif name == "alias":
        yield from (Nested(Word(word.text.partition("=")[2] + ' "$@"')) for word in arguments if "=" in word.text)
    elif name == "git":
        yield from _without_git_options(arguments)
    elif name.startswith("git-"):
        yield (Word("git"), Word(name.removeprefix("git-")), *arguments)


def _wrapped(name: str, arguments: Argv) -> Iterator[Argv | Nested]:
    if name == "command" and arguments and arguments[0].text in ("-v", "-V"):
        return
    operands, may_be_a_value = WRAPPERS[name], False
    for at, word in enumerate(arguments):
        if word.text.startswith("-"):
            may_be_a_value = word.text != "--" and "=" not in word.text
            continue
        if re.match(r"\w+=|[{!]$", word.text) and not word.splits:
            may_be_a_value = False
            continue
        command = arguments[at:]
        if name in ("xargs", "parallel"):
            command = _with_input(command, _placeholder(arguments[:at]))
        yield command
        if name in JOIN_THEIR_WORDS:
            yield _joined(arguments[at:])
        if not may_be_a_value and (operands := operands - 1) < 0:
            return
        may_be_a_value = False


def _placeholder(options: Argv) -> str:
    given = re.search(r"(?:^| )(?:-[0rtpx]*I ?|-i|--replace=)(\S+)", " ".join(word.text for word in options))
    return given[1] if given else "{}"


def _with_input(command: Argv, placeholder: str) -> Argv:
    return (*(Word(word.text.replace(placeholder, ANY_TEXT)) for word in command), UNKNOWN_WORDS)


def _joined(words: Argv) -> Nested:
    return Nested(Word(" ".join(word.text for word in words).removeprefix("-- ")))


def _scripts(name: str, arguments: Argv) -> Iterator[Nested | ReadsScript]:
    operands: list[str] = []
    wants_script = is_a_value = False
    for word in arguments:
        if word.text.startswith("--command="):
            yield Nested(Word(word.text.partition("=")[2]))
        elif re.match(r"[-+].", word.text):
            wants_script = wants_script or bool(_SCRIPT_OPTION.fullmatch(word.text)) or not word.is_literal
            is_a_value = bool(re.fullmatch(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file", word.text))
        elif is_a_value:
            is_a_value = False
        elif wants_script or (word.splits and not operands):
            yield Nested(word)
            return
        else:
            operands.append(word.text)
    has_s = any(re.fullmatch(r"-[a-zA-Z]*s[a-zA-Z]*", word.text) for word in arguments)
    if name in (*SHELLS, "source", ".") and (not operands or has_s or operands[0] in STANDARD_INPUT):
        yield ReadsScript()


def _split_strings(arguments: Argv) -> Iterator[Nested]:
    for at, word in enumerate(arguments):
        if option := re.match(r"-[iv0]*S|--split-string=?", word.text):
            yield _joined((Word("env"), Word(word.text[option.end() :]), *arguments[at + 1 :]))


def _without_git_options(arguments: Argv) -> Iterator[Argv]:
    """Drops the first global option. The caller comes back for the next."""
    if not arguments or not arguments[0].text.startswith("-"):
        return
    length = 2 if arguments[0].text in GIT_OPTIONS_WITH_VALUE else 1
    defines_alias = any(re.match(r"(--config-env=)?alias\.", word.text.lower()) for word in arguments[:length])
    yield (Word("git"), UNKNOWN_WORDS) if defines_alias else (Word("git"), *arguments[length:])
