"""The values that a script's variables can have, as far as its text tells.

A reading of a script is its text with one choice of those values filled in.
"""

import itertools
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import re2
from tree_sitter import Parser

from apps.policy.shell.scripts import BASH
from apps.policy.shell.words import source

UNKNOWN = "${_}"  # the parser takes this for text that only running the script would tell
MAX_READINGS = 32
MAX_READ_CHARS = 60_000  # in all the readings of a long text
MAX_FILLED_CHARS = 200_000  # how much the values can add to one reading
MAX_VALUE_CHARS = 2000
MAX_LOOKUP_NESTING = 4
REFERENCE = re.compile(
    r"\$(?:(?P<bare>[A-Za-z_]\w*|[\d@*])"
    r"|\{(?P<braced>\w+|[@*])(?:\[[0@*]\])?(?:(?P<operator>:?[-=?]|%/\*|##\*/)"
    r"(?P<word>(?:[^${}]|\$\w|\$\{\w+\})*))?\})"
)
REFERENCED_NAME = re.compile(r"\$(?:\{(\w+|[@*])|([A-Za-z_]\w*|[\d@*]))")
# A lookup is one of the usual commands by which a script finds itself and its neighbours, with a plain argument.
LOOKUP_ARGUMENT = r"""["']?(?P<path>[\w./@+-]+)["']?(?:\s*\d?&?>\s*/dev/null)?(?:\s*2>&1)?"""
LOOKUP = re2.compile(
    rf"(?:\$\(|`)\s*(?:CDPATH=\S* )?(?P<program>dirname|basename|realpath|readlink -[fe]|which|command -v|cd(?: -P)?)"
    rf"\s+(?:--\s+)?{LOOKUP_ARGUMENT}(?:\s*(?:&&|;)\s*pwd(?: -P)?)?\s*[)`]"
)
PWD_COMMAND = re.compile(r"(?:\$\(|`)\s*pwd\s*[)`]")
GIT_TOP_COMMAND = re.compile(r"(?:\$\(|`)\s*git rev-parse --show-toplevel\s*[)`]")
GIT_FOLDER_COMMAND = re2.compile(r"(?:\$\(|`)\s*git rev-parse --(?:git-dir|git-common-dir|git-path (\S+?))\s*[)`]")
TILDE = re.compile(r"(?<![^\s=:])~(?=/|\s|$)")
PLAIN_VALUE = re.compile(r"[\w \t./*:=+,@%~-]*")
INPUT_COMMANDS = ("read", "mapfile", "readarray", "getopts")

# The possible values by name. A variable that is missing is empty, since a sandbox starts with a known environment.
Variables = Mapping[str, tuple[str, ...]]


class _Assignment(NamedTuple):
    name: str
    expression: str
    is_word_by_word: bool = False  # as in a `for` loop


def readings(text: str, variables: Variables, filler: str = "") -> list[str]:
    """Return the text with its variables filled in, once for each choice of values. `filler` replaces an empty one."""
    text = _folders_as_variables(text)
    choices = _bounded_choices(text, variables)
    results = []
    for values in itertools.product(*choices.values()):
        results.append(_fill_in(text, dict(zip(choices, values, strict=True)), filler))
    return list(dict.fromkeys(results))


def after_assignments(text: str, variables: Variables) -> Variables:
    """Add the values that the text assigns. A variable keeps them all, since it is unknown which branch runs."""
    after = dict(variables)
    for name, expression, is_word_by_word in _assignments(text):
        values = [_plain_or_unknown(reading) for reading in readings(expression, after)]
        if is_word_by_word:
            values = [word for value in values for word in value.split()]
        after[name] = distinct_values([*after.get(name, ()), *values])
    return after


def distinct_values(values: Iterable[str]) -> tuple[str, ...]:
    """Drop the repeats. A variable with too many values counts as unknown."""
    distinct = tuple(dict.fromkeys(values))
    return distinct if len(distinct) <= MAX_READINGS else (UNKNOWN,)


def _folders_as_variables(text: str) -> str:
    """Replace `~`, `$(pwd)` and `$(git rev-parse …)` by variables whose values the search knows."""
    text = TILDE.sub("${HOME}", text)
    text = PWD_COMMAND.sub("${PWD}", text)
    text = GIT_FOLDER_COMMAND.sub(lambda found: "${_TOP}/.git/" + (found[1] or ""), text)
    return GIT_TOP_COMMAND.sub("${_TOP}", text)


def _bounded_choices(text: str, variables: Variables) -> dict[str, tuple[str, ...]]:
    """Return the values to try for each variable in the text. One whose values would cost too much is unknown."""
    names = {braced or bare for braced, bare in REFERENCED_NAME.findall(text)} - {"_"}
    max_value_chars = MAX_FILLED_CHARS // (text.count("$") + 1)
    choices = {}
    for name in sorted(names):
        values = variables.get(name) or ("",)
        is_too_long = any(len(value) > max_value_chars for value in values)
        choices[name] = (UNKNOWN,) if is_too_long else values
    max_readings = max(1, min(MAX_READINGS, MAX_READ_CHARS // (len(text) + 1)))
    while math.prod(len(values) for values in choices.values()) > max_readings:
        name_with_most_values = max(choices, key=lambda name: len(choices[name]))
        choices[name_with_most_values] = (UNKNOWN,)
    return choices


def _plain_or_unknown(expression: str) -> str:
    value = re.sub(r"""["']""", "", expression)
    is_plain = len(value) <= MAX_VALUE_CHARS and PLAIN_VALUE.fullmatch(value.replace(UNKNOWN, ""))
    return value if is_plain else UNKNOWN


def _fill_in(text: str, values: Mapping[str, str], filler: str) -> str:
    def value_of(reference: re.Match[str]) -> str:
        value = values.get(reference["bare"] or reference["braced"], UNKNOWN)
        if reference["operator"] == "%/*" and UNKNOWN not in value:
            return posixpath.dirname(value)
        if reference["operator"] == "##*/" and UNKNOWN not in value:
            return posixpath.basename(value)
        if value:
            return value
        default = REFERENCE.sub(value_of, reference["word"] or "")
        return default or filler

    text = REFERENCE.sub(value_of, text)
    for _ in range(MAX_LOOKUP_NESTING):  # lookups are nested, as in `$(cd "$(dirname "$0")" && pwd)`
        if "$(" in text or "`" in text:
            text = LOOKUP.sub(_output_of_lookup, text)
    return text


def _output_of_lookup(lookup: re.Match[str]) -> str:
    if lookup["program"] == "dirname":
        return posixpath.dirname(lookup["path"]) or "."
    if lookup["program"] == "basename":
        return posixpath.basename(lookup["path"])
    return lookup["path"]


def _assignments(text: str) -> Iterator[_Assignment]:
    """Yield whatever sets a variable, in the order of the text."""
    pending = [Parser(BASH).parse(text.encode(errors="replace")).root_node]
    while pending:
        node = pending.pop()
        pending += reversed(node.children)
        name = node.child_by_field_name("variable" if node.type == "for_statement" else "name")
        if name is None:
            continue
        value = " ".join(source(child) for child in node.children_by_field_name("value"))
        if node.type == "variable_assignment":
            is_array = value.startswith("(")
            yield _Assignment(source(name), value[1:-1] if is_array else value)
        elif node.type == "for_statement":
            yield _Assignment(source(name), value, is_word_by_word=True)
        elif node.type == "command" and source(name) in INPUT_COMMANDS:
            arguments = [source(child) for child in node.children_by_field_name("argument")]
            for variable in ("REPLY", "OPTARG", *arguments):
                yield _Assignment(variable, UNKNOWN)
