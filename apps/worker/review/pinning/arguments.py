"""Reading the words of one parsed command."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from apps.policy.shell.wrappers import SHELL_OPTION_WITH_VALUE, SHELLS

UNKNOWN_MARK = "\0"  # the shell parser puts this where only running the script would tell the text
SOURCE_COMMANDS = (".", "source")
INTERPRETER_OPTIONS_WITH_VALUE = ("-r", "--require", "--import", "--loader", "--env-file", "-W", "-X", "-I")
INLINE_CODE_OPTION = re.compile(r"-[a-zA-Z]*c|--eval|--print|--command")
INLINE_CODE_WORDS = ("-", "-e", "-p", "-E")  # to a shell, these mean something else


def is_known(word: str) -> bool:
    return UNKNOWN_MARK not in word


def option_values(words: Sequence[str], *options: str) -> list[str]:
    """Return each value of the options, as in `-f x`, `-fx`, `--file x` and `--file=x`."""
    values = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        for option in options:
            pattern = rf"{option}(?:=(.*))?" if option.startswith("--") else rf"{option}(.+)?"
            if found := re.fullmatch(pattern, word, re.DOTALL):
                values.append(found[1] or following)
    return [value for value in values if value]


def script_operands(argv: list[str]) -> Iterator[str]:
    """Yield an interpreter's script, and the values of the options before it, which may be loaded too."""
    is_shell = posixpath.basename(argv[0]) in (*SHELLS, *SOURCE_COMMANDS)
    previous = ""
    for word in argv[1:]:
        if INLINE_CODE_OPTION.fullmatch(word) or (not is_shell and word in INLINE_CODE_WORDS):
            return
        module = re.fullmatch(r"-m(.+)", f"-m{word}" if previous == "-m" else word)
        if module and not is_shell:
            module_path = module[1].replace(".", "/")
            yield f"{module_path}.py"
            yield f"{module_path}/__main__.py"
            return
        if not word.startswith(("-", "+")) and word not in ("", "run"):
            yield word
            is_option_value = previous in INTERPRETER_OPTIONS_WITH_VALUE or SHELL_OPTION_WITH_VALUE.fullmatch(previous)
            if not is_option_value:
                return
        previous = word
