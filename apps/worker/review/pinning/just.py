"""What `just` reads and runs: its justfile, its imports and modules, and the scripts in all their recipes."""

import posixpath
import re
import textwrap

import re2

from apps.worker.review.pinning.arguments import is_known, option_values
from apps.worker.review.pinning.files import folders_up_from, shown_path
from apps.worker.review.pinning.scope import Scope
from apps.worker.review.pinning.search import SHELL_SHEBANG, Search
from apps.worker.review.pinning.variables import MAX_VALUE_CHARS, UNKNOWN

VIA_JUST = "read by just"
JUSTFILE_NAMES = ("justfile", ".justfile")  # in any case
# A string has one group for each kind of quotes, and only one of them matches. So joining them gives its text.
STRING = r"""(?:"([^"\n]*)"|'([^'\n]*)')"""
IMPORT = re2.compile(rf"(?m)^import\??\s+x?{STRING}")
MODULE = re2.compile(rf"(?m)^mod\??\s+([\w-]+)(?:[ \t]+x?{STRING})?")
ASSIGNMENT = re2.compile(r"(?m)^(?:export\s+)?([\w-]+)\s*:=\s*(.*)")
WORKING_FOLDER = re2.compile(rf"working-directory\s*(?::=|:|\()\s*{STRING}")
DOTENV = re2.compile(rf"(?m)^set\s+dotenv-(?:(?:path|filename)\s*:=\s*{STRING}|load|required)")
SHELL_SETTING = re2.compile(r"(?m)^set\s+(?:shell|script-interpreter)\s*:=\s*\[(.*)\]")
BACKTICKS = re2.compile(r"(?m)^[^\s#].*?`([^`]+)`|\bshell\(\s*['\"](.*?)['\"]")
RECIPE = re2.compile(r"(?m)^([^\s#].*)\n((?:[ \t]+.*\n|\n)+)")
PARAMETER = re2.compile(rf"\s[+*$]*([\w-]+)(?:={STRING})?")
INTERPOLATION = re2.compile(r"\{\{(.*?)\}\}")
LINE_CONTINUATION = re.compile(r"\\\r?\n\s*")
TERM = re.compile(rf"\s*(?:{STRING}|([\w-]+)(\(\))?|([+/]))\s*")
FOLDER_FUNCTIONS = ("justfile_directory", "justfile_dir", "source_directory", "source_dir")


def follow(search: Search, words: list[str], scope: Scope) -> None:
    justfiles = _named_justfiles(search, words, scope) or _nearest_justfiles(search, words, scope)
    named_folders: list[str] = []
    for name in option_values(words, "-d", "--working-directory"):
        named_folders += search.folders_for(name, scope)
    for path in dict.fromkeys(justfiles):
        inside = scope.inside(path).with_folders([posixpath.dirname(path), *scope.folders, *named_folders])
        _follow_justfile(search, path, VIA_JUST, inside, values={})


def _named_justfiles(search: Search, words: list[str], scope: Scope) -> list[str]:
    names = [*option_values(words, "-f", "--justfile"), *scope.values_of("JUST_JUSTFILE")]
    paths = list(search.paths_for_all(names, scope))
    if "-g" in words or "--global-justfile" in words:
        for home in scope.values_of("HOME"):
            paths += _justfiles_in(search, home)
            paths += _justfiles_in(search, f"{home}/.config/just")
    return paths


def _nearest_justfiles(search: Search, words: list[str], scope: Scope) -> list[str]:
    # In `just tools/build`, just starts looking from that folder.
    recipe_folders = [posixpath.dirname(word) for word in words if "/" in word and is_known(word)]
    paths = []
    for name in [".", *recipe_folders]:
        for start in search.folders_for(name, scope):
            paths += _justfiles_at_or_above(search, start)
    return paths


def _justfiles_at_or_above(search: Search, start: str) -> list[str]:
    for folder in folders_up_from(start):
        if justfiles := _justfiles_in(search, folder):
            return justfiles
    return []


def _justfiles_in(search: Search, folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in search.files.names_in(folder) if name.lower() in JUSTFILE_NAMES]


def _follow_justfile(search: Search, path: str, via: str, scope: Scope, values: dict[str, str]) -> None:
    """Follow one file. `values` has just's variables, which a justfile shares with its imports."""
    if not search.is_first_visit("just", path, scope.folders):
        return
    text = search.pin_and_read(path, via)
    if text is None:
        return
    search.spend(len(text))
    text = LINE_CONTINUATION.sub(" ", text) + "\n"
    folder = posixpath.dirname(path)
    for name, expression in ASSIGNMENT.findall(text):
        values[name] = _evaluate(expression, values, folder)

    in_own_folder = scope.inside(path, [folder])
    working_folders = [*scope.folders, folder]
    for string in WORKING_FOLDER.findall(text):
        working_folders += search.folders_for("".join(string), in_own_folder)
    scope = in_own_folder.with_folders(working_folders)

    for imported in search.paths_for_all(_imported_names(search, text, folder), in_own_folder):
        _follow_justfile(search, imported, f"imported by {shown_path(path)}", scope, values)
    _pin_dotenv_files(search, text, folder)
    _follow_scripts(search, text, scope, values)


def _imported_names(search: Search, text: str, folder: str) -> list[str]:
    names = ["".join(string) for string in IMPORT.findall(text)]
    for module, *string in MODULE.findall(text):
        name = "".join(string) or module
        names += [name, f"{name}.just", f"{name}/mod.just", *_justfiles_in(search, f"{folder}/{name}")]
    return names


def _pin_dotenv_files(search: Search, text: str, folder: str) -> None:
    for string in DOTENV.findall(text):
        name = "".join(string) or ".env"
        for above in folders_up_from(folder):
            search.pin(posixpath.join(above, name), VIA_JUST)


def _follow_scripts(search: Search, text: str, scope: Scope, values: dict[str, str]) -> None:
    for name, value in values.items():  # any of them may be exported
        scope = scope.with_variable(name, *scope.values_of(name), value)
    for shell in SHELL_SETTING.findall(text):
        search.follow_shell(shell.replace(",", " "), scope)
    for in_backticks, in_shell_call in BACKTICKS.findall(text):
        search.follow_shell(in_backticks or in_shell_call, scope)
    for header, body in RECIPE.findall(text):
        _follow_recipe(search, header, textwrap.dedent(body).strip(), scope, values)


def _follow_recipe(search: Search, header: str, body: str, scope: Scope, values: dict[str, str]) -> None:
    if ":=" in header:  # it is no recipe, but a value that goes on for several lines
        search.follow_mentions(body, scope)
        return
    values = dict(values)
    for name, *default in PARAMETER.findall(header.rpartition(":")[0]):
        values[name] = "".join(default) or UNKNOWN
    folder = posixpath.dirname(scope.source)
    search.spend(body.count("{{") * MAX_VALUE_CHARS // 20)
    body = INTERPOLATION.sub(lambda found: _evaluate(found[1], values, folder), body)
    if not body.startswith("#!"):
        for line in body.split("\n"):
            search.follow_shell(line.strip().lstrip("@-"), scope)
    elif SHELL_SHEBANG.match(body):
        search.follow_shell(body, scope)
    else:
        search.follow_mentions(body, scope)


def _evaluate(expression: str, values: dict[str, str], folder: str) -> str:
    """Evaluate strings, names, `+` and `/`. Anything else is unknown."""
    value = ""
    position = 0
    while position < len(expression) and expression[position] != "#":
        term = TERM.match(expression, position)
        if term is None or len(value) > MAX_VALUE_CHARS:
            return UNKNOWN
        double_quoted, single_quoted, name, parentheses, operator = term.groups()
        if parentheses and name in FOLDER_FUNCTIONS:
            value += folder
        elif name:
            value += values.get(name, UNKNOWN)
        elif operator == "/":
            value += "/"
        else:
            value += double_quoted or single_quoted or ""
        position = term.end()
    return value if len(value) <= MAX_VALUE_CHARS else UNKNOWN
