"""The values that a script's variables can have, as far as its text tells."""

import itertools
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping

import re2
from tree_sitter import Parser

from apps.policy.shell.scripts import BASH
from apps.policy.shell.words import source

UNKNOWN = "${_}"  # the parser takes this for text that only running the script would tell
MAX_READINGS = 32
MAX_READ_CHARS = 60_000  # in all the readings of a long text
MAX_FILLED_CHARS = 200_000  # that values can add to one reading
MAX_VALUE_CHARS = 2000
REFERENCE = re.compile(
    r"\$(?:(?P<bare>[A-Za-z_]\w*|[\d@*])"
    r"|\{(?P<braced>\w+|[@*])(?:\[[0@*]\])?(?:(?P<operator>:?[-=?]|%/\*|##\*/)"
    r"(?P<word>(?:[^${}]|\$\w|\$\{\w+\})*))?\})"
)
NAME = re.compile(r"\$(?:\{(\w+|[@*])|([A-Za-z_]\w*|[\d@*]))")
# The usual ways in which a script finds itself and its neighbours, once their arguments are plain.
PATH = r"""["']?(?P<path>[\w./@+-]+)["']?(?:\s*\d?&?>\s*/dev/null)?(?:\s*2>&1)?"""
LOOKUP = re2.compile(
    rf"(?:\$\(|`)\s*(?:CDPATH=\S* )?(?P<program>dirname|basename|realpath|readlink -[fe]|which|command -v|cd(?: -P)?)"
    rf"\s+(?:--\s+)?{PATH}(?:\s*(?:&&|;)\s*pwd(?: -P)?)?\s*[)`]"
)
HERE = re.compile(r"(?:\$\(|`)\s*pwd\s*[)`]")
TOP = re.compile(r"(?:\$\(|`)\s*git rev-parse --show-toplevel\s*[)`]")
GIT_FOLDER = re2.compile(r"(?:\$\(|`)\s*git rev-parse --(?:git-dir|git-common-dir|git-path (\S+?))\s*[)`]")
TILDE = re.compile(r"(?<![^\s=:])~(?=/|\s|$)")
PLAIN_VALUE = re.compile(r"[\w \t./*:=+,@%~-]*")

# A variable that is missing is empty, since a sandbox starts with a known environment.
Variables = Mapping[str, tuple[str, ...]]


def readings(text: str, variables: Variables, missing: str = "") -> list[str]:
    """Returns the text with its variables filled in, once for each choice of their values."""
    text = HERE.sub("${PWD}", TILDE.sub("${HOME}", text))
    text = TOP.sub("${_TOP}", GIT_FOLDER.sub(lambda found: f"${{_TOP}}/.git/{found[1] or ''}", text))
    names = sorted(set(map("".join, NAME.findall(text))) - {"_"})
    choices = {name: variables.get(name) or ("",) for name in names}
    longest = MAX_FILLED_CHARS // (text.count("$") + 1)
    choices = {name: (UNKNOWN,) if max(map(len, each)) > longest else each for name, each in choices.items()}
    most = max(1, min(MAX_READINGS, MAX_READ_CHARS // (len(text) + 1)))
    while math.prod(map(len, choices.values())) > most:
        choices[max(choices, key=lambda name: len(choices[name]))] = (UNKNOWN,)
    filled = (
        _filled(text, dict(zip(names, values, strict=True)), missing) for values in itertools.product(*choices.values())
    )
    return list(dict.fromkeys(filled))


def after_assignments(text: str, variables: Variables) -> Variables:
    """A variable keeps each value that it is given, since the text doesn't tell which branch runs."""
    after = dict(variables)
    for name, expression, is_list in _assignments(text):
        values = [_plain(reading) for reading in readings(expression, after)]
        if is_list:
            values = [word for value in values for word in value.split()]
        after[name] = unique([*after.get(name, ()), *values])
    return after


def unique(values: Iterable[str]) -> tuple[str, ...]:
    found = tuple(dict.fromkeys(values))
    return found if len(found) <= MAX_READINGS else (UNKNOWN,)


def _plain(expression: str) -> str:
    value = re.sub(r"""["']""", "", expression)
    is_plain = len(value) <= MAX_VALUE_CHARS and PLAIN_VALUE.fullmatch(value.replace(UNKNOWN, ""))
    return value if is_plain else UNKNOWN


def _filled(text: str, values: Mapping[str, str], missing: str) -> str:
    def value_of(found: re.Match[str]) -> str:
        value = values.get(found["bare"] or found["braced"], UNKNOWN)
        if found["operator"] == "%/*" and UNKNOWN not in value:
            return posixpath.dirname(value)
        if found["operator"] == "##*/" and UNKNOWN not in value:
            return posixpath.basename(value)
        return value or REFERENCE.sub(value_of, found["word"] or "") or missing

    text = REFERENCE.sub(value_of, text)
    for _ in range(4):  # they are nested, as in `$(cd "$(dirname "$0")" && pwd)`
        if "$(" in text or "`" in text:
            text = LOOKUP.sub(_looked_up, text)
    return text


def _looked_up(found: re.Match[str]) -> str:
    if found["program"] == "dirname":
        return posixpath.dirname(found["path"]) or "."
    return posixpath.basename(found["path"]) if found["program"] == "basename" else found["path"]


def _assignments(text: str) -> Iterator[tuple[str, str, bool]]:
    """Yields each name, what it is set to, and whether it takes that word by word, in the order of the text."""
    pending = [Parser(BASH).parse(text.encode(errors="replace")).root_node]
    while pending:
        node = pending.pop()
        pending += reversed(node.children)
        name = node.child_by_field_name("variable" if node.type == "for_statement" else "name")
        if name is None:
            continue
        value = " ".join(map(source, node.children_by_field_name("value")))
        if node.type == "variable_assignment":
            yield source(name), value[1:-1] if value.startswith("(") else value, False
        elif node.type == "for_statement":
            yield source(name), value, True
        elif node.type == "command" and source(name) in ("read", "mapfile", "readarray", "getopts"):
            for word in ("REPLY", "OPTARG", *map(source, node.children_by_field_name("argument"))):
                yield word, UNKNOWN, False
