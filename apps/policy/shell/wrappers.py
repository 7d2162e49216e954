"""Programs that run another command. Where an option leaves doubt, both readings count."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from apps.policy.shell.words import ANY_TEXT, UNKNOWN_WORDS, Word

Argv = tuple[Word, ...]

# These programs run the command in their arguments. The number says how many operands come before that command.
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
SHELL_OPTION_WITH_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file")
SHELL_INPUT_OPTION = re.compile(r"-[a-zA-Z]*s[a-zA-Z]*")  # With -s, a shell runs its input despite any operands.
_SCRIPT_OPTION = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*|--command")
_ASSIGNMENT_OR_KEYWORD = re.compile(r"\w+=|[{!]$")
_XARGS_REPLACE_OPTION = re.compile(r"(?:^| )(?:-[0rtpx]*I ?|-i|--replace=)(\S+)")
_ENV_SPLIT_OPTION = re.compile(r"-[iv0]*S|--split-string=?")
_GIT_ALIAS_SETTING = re.compile(r"(--config-env=)?alias\.")


@dataclass(frozen=True)
class NestedScript:
    """A script that a command runs, as `sh -c` does."""

    text: str


class ScriptFromInput:
    """The sign that a command runs whatever comes on its standard input."""


def run_by(argv: Argv) -> Iterator[Argv | NestedScript | ScriptFromInput]:
    """Yield what the command runs, one level down."""
    name = argv[0].basename.text
    arguments = argv[1:]
    if name in WRAPPERS:
        yield from _wrapped_commands(name, arguments)
    if name in TAKE_A_SCRIPT or name in ("source", "."):
        yield from _given_scripts(name, arguments)
    if name == "env":
        yield from _env_split_strings(arguments)
    elif name == "find":
        yield from _find_commands(arguments)
    elif name == "eval":
        yield _join_as_script(arguments)
    elif name == "trap":
        for word in arguments[:2]:
            yield NestedScript(word.text)
    elif name == "alias":
        yield from _alias_bodies(arguments)
    elif name == "git":
        yield from _without_first_git_option(arguments)
    elif name.startswith("git-"):
        yield (Word("git"), Word(name.removeprefix("git-")), *arguments)


def _wrapped_commands(name: str, arguments: Argv) -> Iterator[Argv | NestedScript]:
    """Yield the command from each word at which it can start. We don't know which options take a value."""
    if name == "command" and arguments and arguments[0].text in ("-v", "-V"):  # These only look a name up.
        return
    operands_left = WRAPPERS[name]
    may_be_an_option_value = False
    for index, word in enumerate(arguments):
        if word.text.startswith("-"):
            may_be_an_option_value = word.text != "--" and "=" not in word.text
            continue
        if _ASSIGNMENT_OR_KEYWORD.match(word.text) and not word.can_split:
            may_be_an_option_value = False
            continue
        command = arguments[index:]
        if name in ("xargs", "parallel"):
            yield _with_unknown_input(command, _input_marker(arguments[:index]))
        else:
            yield command
        if name in JOIN_THEIR_WORDS:
            yield _join_as_script(command)
        if not may_be_an_option_value:
            if operands_left == 0:
                return
            operands_left -= 1
        may_be_an_option_value = False


def _input_marker(options: Argv) -> str:
    """Return the text that `xargs` replaces with its input."""
    given = _XARGS_REPLACE_OPTION.search(" ".join(word.text for word in options))
    return given[1] if given else "{}"


def _with_unknown_input(command: Argv, marker: str) -> Argv:
    """Return the command with unknown text for each marker, and with unknown words at its end."""
    words = [Word(word.text.replace(marker, ANY_TEXT)) for word in command]
    return (*words, UNKNOWN_WORDS)


def _join_as_script(words: Argv) -> NestedScript:
    text = " ".join(word.text for word in words)
    return NestedScript(text.removeprefix("-- "))


def _given_scripts(name: str, arguments: Argv) -> Iterator[NestedScript | ScriptFromInput]:
    operands: list[str] = []
    expects_script = False
    is_option_value = False
    for word in arguments:
        if word.text.startswith("--command="):
            yield NestedScript(word.text.removeprefix("--command="))
        elif re.match(r"[-+].", word.text):
            if _SCRIPT_OPTION.fullmatch(word.text) or not word.is_literal:  # An unknown option may be -c.
                expects_script = True
            is_option_value = bool(SHELL_OPTION_WITH_VALUE.fullmatch(word.text))
        elif is_option_value:
            is_option_value = False
        elif expects_script or (word.can_split and not operands):
            yield NestedScript(word.text)
            return
        else:
            operands.append(word.text)
    if name not in (*SHELLS, "source", "."):
        return
    has_input_option = any(SHELL_INPUT_OPTION.fullmatch(word.text) for word in arguments)
    if not operands or has_input_option or operands[0] in STANDARD_INPUT:
        yield ScriptFromInput()


def _env_split_strings(arguments: Argv) -> Iterator[NestedScript]:
    """Yield the command line that `env -S` makes by splitting its value into words."""
    for index, word in enumerate(arguments):
        if option := _ENV_SPLIT_OPTION.match(word.text):
            value = Word(word.text[option.end() :])
            yield _join_as_script((Word("env"), value, *arguments[index + 1 :]))


def _find_commands(arguments: Argv) -> Iterator[Argv]:
    for index, word in enumerate(arguments):
        if word.text in FIND_ACTIONS:
            yield _with_unknown_input(arguments[index + 1 :], "{}")


def _alias_bodies(arguments: Argv) -> Iterator[NestedScript]:
    for word in arguments:
        _, equals, body = word.text.partition("=")
        if equals:
            yield NestedScript(f'{body} "$@"')


def _without_first_git_option(arguments: Argv) -> Iterator[Argv]:
    """Yield the git command without its first global option. The caller comes back for the next."""
    if not arguments or not arguments[0].text.startswith("-"):
        return
    length = 2 if arguments[0].text in GIT_OPTIONS_WITH_VALUE else 1
    defines_alias = any(_GIT_ALIAS_SETTING.match(word.text.lower()) for word in arguments[:length])
    if defines_alias:  # An alias can stand for any subcommand.
        yield (Word("git"), UNKNOWN_WORDS)
    else:
        yield (Word("git"), *arguments[length:])
