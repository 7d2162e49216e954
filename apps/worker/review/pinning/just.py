"""What `just` reads and runs: its justfile, its imports and modules, and the scripts in all their recipes."""

import posixpath
import re
import textwrap
from dataclasses import replace

import re2

from apps.worker.review.pinning.files import folders_up_from, shown_path
from apps.worker.review.pinning.search import SHELL_LINE, Place, Search, option_values
from apps.worker.review.pinning.variables import MAX_VALUE_CHARS, UNKNOWN

NAMES = ("justfile", ".justfile")  # in any case
STRING = r"""(?:"([^"\n]*)"|'([^'\n]*)')"""
IMPORT = re2.compile(rf"(?m)^import\??\s+x?{STRING}")
MODULE = re2.compile(rf"(?m)^mod\??\s+([\w-]+)(?:[ \t]+x?{STRING})?")
ASSIGNMENT = re2.compile(r"(?m)^(?:export\s+)?([\w-]+)\s*:=\s*(.*)")
WORKING_FOLDER = re2.compile(rf"working-directory\s*(?::=|:|\()\s*{STRING}")
DOTENV = re2.compile(rf"(?m)^set\s+dotenv-(?:(?:path|filename)\s*:=\s*{STRING}|load|required)")
SHELL_SETTING = re2.compile(r"(?m)^set\s+(?:shell|script-interpreter)\s*:=\s*\[(.*)\]")
BACKTICKS = re2.compile(r"(?m)^[^\s#].*?`([^`]+)`|\bshell\(\s*['\"](.*?)['\"]")
RECIPE = re2.compile(r"(?m)^([^\s#].*)\n((?:[ \t]+.*\n|\n)+)")
TERM = re.compile(rf"\s*(?:{STRING}|([\w-]+)(\(\))?|([+/]))\s*")
FOLDER_FUNCTIONS = ("justfile_directory", "justfile_dir", "source_directory", "source_dir")


def follow(search: Search, words: list[str], place: Place) -> None:
    paths = [path for name in option_values(words, "-f", "--justfile") for path in search.paths(name, place)]
    paths += [path for name in place.variables.get("JUST_JUSTFILE", ()) for path in search.paths(name, place)]
    if "-g" in words or "--global-justfile" in words:
        homes = place.variables.get("HOME", ())
        paths += [path for home in homes for below in ("", "/.config/just") for path in _in(search, home + below)]
    if not paths:
        # In `just tools/build`, the search starts from that folder.
        starts = [".", *(posixpath.dirname(word) for word in words if "/" in word and "\0" not in word)]
        for start in (folder for each in starts for folder in search.folders([each], place).folders):
            paths += next(filter(None, (_in(search, folder) for folder in folders_up_from(start))), [])
    given = [search.folders([each], place) for each in option_values(words, "-d", "--working-directory")]
    for path in dict.fromkeys(paths):
        folders = [posixpath.dirname(path), *place.folders, *(folder for each in given for folder in each.folders)]
        _read(search, path, "read by just", place.inside(path, list(dict.fromkeys(folders))), {})


def _in(search: Search, folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in search.files.names_in(folder) if name.lower() in NAMES]


def _read(search: Search, path: str, via: str, place: Place, values: dict[str, str]) -> None:
    if not search.is_new("just", path, place.folders) or (text := search.read(path, via)) is None:
        return
    search.spend(len(text))
    text = re.sub(r"\\\r?\n\s*", " ", text) + "\n"
    folder = posixpath.dirname(path)
    beside = place.inside(path, [folder])
    for name, expression in ASSIGNMENT.findall(text):
        values[name] = _value(expression, values, folder)
    moves = ["".join(found) for found in WORKING_FOLDER.findall(text)]
    moved = [each for move in moves for each in search.folders([move], beside).folders]
    place = replace(beside, folders=tuple(dict.fromkeys([*place.folders, folder, *moved])))

    names = ["".join(found) for found in IMPORT.findall(text)]
    for name, *quoted in MODULE.findall(text):
        name = "".join(quoted) or name
        names += [name, f"{name}.just", f"{name}/mod.just", *_in(search, f"{folder}/{name}")]
    for other in (each for name in names for each in search.paths(name, beside)):
        _read(search, other, f"imported by {shown_path(path)}", place, values)
    for found in DOTENV.findall(text):
        for above in folders_up_from(folder):
            search.pin(posixpath.join(above, "".join(found) or ".env"), "read by just")

    for name, value in values.items():  # any may be exported
        place = place.setting(name, *place.variables.get(name, ()), value)
    for setting in SHELL_SETTING.findall(text):
        search.shell(setting.replace(",", " "), place)
    for found in BACKTICKS.findall(text):
        search.shell("".join(found), place)
    for header, body in RECIPE.findall(text):
        _follow_recipe(search, header, textwrap.dedent(body).strip(), place, values)


def _follow_recipe(search: Search, header: str, body: str, place: Place, values: dict[str, str]) -> None:
    if ":=" in header:  # the lines go on with a value
        search.mentions(body, place)
        return
    parameters = re2.findall(rf"\s[+*$]*([\w-]+)(?:={STRING})?", header.rpartition(":")[0])
    values = values | {name: "".join(default) or UNKNOWN for name, *default in parameters}
    folder = posixpath.dirname(place.source)
    search.spend(body.count("{{") * MAX_VALUE_CHARS // 20)
    body = re2.sub(r"\{\{(.*?)\}\}", lambda found: _value(found[1], values, folder), body)
    if not body.startswith("#!"):
        for line in body.split("\n"):
            search.shell(line.strip().lstrip("@-"), place)
    elif SHELL_LINE.match(body):
        search.shell(body, place)
    else:
        search.mentions(body, place)


def _value(expression: str, values: dict[str, str], folder: str) -> str:
    """Evaluates strings, names, `+` and `/`. Anything else is unknown."""
    value = ""
    position = 0
    while position < len(expression) and expression[position] != "#":
        if len(value) > MAX_VALUE_CHARS or not (term := TERM.match(expression, position)):
            return UNKNOWN
        double, single, name, call, operator = term.groups()
        if name:
            value += folder if call and name in FOLDER_FUNCTIONS else values.get(name, UNKNOWN)
        else:
            value += double or single or ("/" if operator == "/" else "")
        position = term.end()
    return value if len(value) <= MAX_VALUE_CHARS else UNKNOWN
