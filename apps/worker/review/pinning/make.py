"""What `make` reads and runs: its makefiles, what they include, and the scripts in all their recipes."""

import getopt
import itertools
import math
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

import re2

from apps.policy.shell.words import ANY_TEXT, ANY_WORDS
from apps.worker.review.pinning.files import shown_path
from apps.worker.review.pinning.search import MAX_DEPTH, NAMED_LATE, UNPARSED, Place, Search, option_values
from apps.worker.review.pinning.variables import MAX_READINGS, UNKNOWN, readings

NAMES = ("GNUmakefile", "makefile", "Makefile")
SHORT_OPTIONS = "bmBdehijklLnpqrRsStvw0123456789C:E:f:I:o:W:"
LONG_OPTIONS = ["directory=", "eval=", "file=", "include-dir=", "makefile="]
BUILT_IN = {"MAKE": "make", "CC": "cc", "CXX": "c++", "RM": "rm -f", "AR": "ar", "SHELL": "/bin/sh"}
ASSIGNMENT = re2.compile(r"(?:[^=#]*:\s)?\s*(?:(?:export|override|private)\s+)*([\w.-]+)\s*(:{1,3}|[?+!]|)=\s*(.*)")
DEFINITION = re2.compile(r"(?ms)^ *(?:(?:export|override) +)*define +([\w.-]+)[^\n]*\n(.*?)^\s*endef")
INCLUDE = re2.compile(r"\s*(?:-?include|sinclude|-?load)\s+(.*)")
RULE = re.compile(r"([^:;]*)::?([^;]*)(?:;(.*))?")
COMMENT = re.compile(r"(?<!\\)#.*")
# These give some or all of their last argument, so that stands for them.
PASSING = ("wildcard", "sort", "strip", "abspath", "realpath", "filter", "filter-out", "firstword", "lastword")
SILENT = ("info", "warning", "error")


def follow(search: Search, words: list[str], place: Place) -> None:
    try:
        options = _options(words)
    except getopt.GetoptError:
        search.gap(place.source, UNPARSED)
        options = []
    named = option_values(options, "-f", "--file", "--makefile")
    # An unquoted expansion can become any words, and so `-f` too.
    if "-" in named or "/dev/stdin" in named or any(word.startswith(ANY_WORDS) for word in words):
        search.gap(place.source, NAMED_LATE)
    place = search.folders(option_values(options, "-C", "--directory"), place)
    given = [*option_values(options, "-E", "--eval"), *filter(_is_assignment, words)]
    always = [name for value in place.variables.get("MAKEFILES", ()) for name in value.split()]
    for folder in place.folders:
        if search.is_new("make", folder, *options, *given):
            makefiles = _Makefiles(search, search.with_own_folder(replace(place, folders=(folder,))), options)
            makefiles.read("\n".join(given), place.source)
            for name in [*always, *(named or NAMES)]:
                makefiles.include(name, "read by make", place.source)
            makefiles.follow_recipes()


def _options(words: list[str]) -> list[str]:
    """Returns the options that take a value, each spelled out and joined to it."""

    def matters(word: str) -> bool:
        if word.startswith("--"):
            return any(name.startswith(word[2:].partition("=")[0]) for name in LONG_OPTIONS)
        return not word.startswith(("-j", "-l", "-O"))  # getopt knows no optional values

    found = getopt.gnu_getopt(list(filter(matters, words)), SHORT_OPTIONS, LONG_OPTIONS)[0]
    return [f"{name}={value}" if name.startswith("--") else name + value for name, value in found if value]


def _is_assignment(word: str) -> bool:
    return bool(re.match(r"[\w.]+[:+?!]?=", word))


class _Makefiles:
    """The makefiles of one run of make. Conditions are ignored, so a variable has each value that it is given."""

    def __init__(self, search: Search, place: Place, options: list[str]) -> None:
        self._search = search
        self._place = place
        self._include_folders = [".", *option_values(options, "-I", "--include-dir")]
        self._values = {name: list(values) for name, values in place.variables.items()}
        self._values |= {name: [value] for name, value in BUILT_IN.items()}
        self._values["CURDIR"] = list(place.variables["PWD"])
        self._recipes: list[tuple[str, str, str, list[str]]] = []  # the file, targets, prerequisites and lines
        self._included: set[str] = set()

    def include(self, name: str, via: str, source: str) -> None:
        for path in self._search.paths(name, replace(self._place, source=source)):
            if path not in self._included and (text := self._search.read(path, via)) is not None:
                self._included.add(path)
                self._values.setdefault("MAKEFILE_LIST", []).append(path)
                self.read(text, path)

    def read(self, text: str, source: str) -> None:
        self._search.spend(len(text))
        text = re.sub(r"\\\r?\n\s*", " ", text.replace(ANY_WORDS, UNKNOWN).replace(ANY_TEXT, UNKNOWN))
        for name, body in DEFINITION.findall(text):
            self._values.setdefault(name, []).append(body)
        if ".RECIPEPREFIX" in text:
            self._search.gap(source, "It changes how recipes are marked, so it may run more.")
        recipe: list[str] | None = None
        for whole in DEFINITION.sub("", text).split("\n"):
            line = COMMENT.sub("", whole)
            if whole.startswith("\t") and recipe is not None:
                recipe.append(whole)
            elif assignment := ASSIGNMENT.fullmatch(line):
                self._assign(assignment[1], assignment[2], assignment[3], source)
            elif included := INCLUDE.fullmatch(line):
                self._include_all(included[1], source)
            elif rule := RULE.fullmatch(_without_colons_in_references(line)):
                recipe = [line[rule.start(3) :]] if rule[3] else []
                self._recipes.append((source, line[: rule.end(1)], line[rule.start(2) : rule.end(2)], recipe))
                self._expand(line[: rule.end(2)], source)
            else:
                self._expand(line, source)  # for any `$(shell …)` in it

    def follow_recipes(self) -> None:
        is_one_shell = any(targets.strip() == ".ONESHELL" for _, targets, _, _ in self._recipes)
        for source, targets, prerequisites, lines in self._recipes:
            self._values["@"] = self._words(targets, source)
            self._values["<"] = self._words(prerequisites, source)[:1]
            self._values["^"] = self._values["?"] = [" ".join(self._words(prerequisites, source))]
            self._values["*"] = ["*"]
            for line in ["\n".join(lines)] if is_one_shell else lines:
                for script in self._expand(line, source):
                    self._run(re.sub(r"(?m)^[ \t]*[@+-]+", "", script), source)
        for source in sorted(self._included)[:1]:
            for shell in self._expand("$(SHELL)", source):
                self._run(f"{shell} -c :", source)

    def _assign(self, name: str, operator: str, value: str, source: str) -> None:
        values = self._values.setdefault(name, [])
        if operator == "!":
            value = f"$(shell {value})"
        if operator == "+":
            self._search.spend(sum(len(each) + len(value) for each in values) // 100)
            values[:] = [f"{each} {value}" for each in values or [""]]
        elif operator.startswith(":") or operator == "!":
            values += [each.replace("$", "$$") for each in self._expand(value, source)]
        else:
            values.append(value)

    def _include_all(self, names: str, source: str) -> None:
        for name in self._words(names, source):
            for folder in self._include_folders:
                self.include(posixpath.join(folder, name), f"included by {shown_path(source) or 'make'}", source)

    def _words(self, text: str, source: str) -> list[str]:
        words = []
        for expanded in self._expand(text, source):
            for reading in readings(expanded, self._place.variables) if "$(" in expanded else [expanded]:
                words += [UNKNOWN] if "$(" in reading else reading.replace("%", "*").split()
        return list(dict.fromkeys(words))

    def _run(self, script: str, source: str) -> None:
        place = self._place.inside(source)
        if (script := script.strip()) and "PATH" in self._values:
            place = place.setting("PATH", *self._expand("$(PATH)", source, depth=1))
        for name in set(re.findall(r"\$\{?(\w+)", script)) & set(self._values):  # it may be exported
            place = place.setting(name, *self._expand(f"$({name})", source, depth=1))
        self._search.shell(script, place)

    def _expand(self, text: str, source: str, depth: int = 0) -> list[str]:
        """Returns what the text can become."""
        if "$" not in text:
            return [text]
        if depth > MAX_DEPTH:
            return [UNKNOWN]
        self._search.spend(len(text))
        choices = [
            self._reference(piece, source, depth + 1) if is_reference else [piece]
            for piece, is_reference in _pieces(text)
        ]
        while math.prod(map(len, choices)) > MAX_READINGS:
            choices[choices.index(max(choices, key=len))] = [UNKNOWN]
        longest = sum(max(map(len, each), default=0) for each in choices)
        self._search.spend(longest * math.prod(map(len, choices)) // 10)
        return list(dict.fromkeys(map("".join, itertools.product(*choices))))

    def _reference(self, inside: str, source: str, depth: int) -> list[str]:
        function, space, arguments = inside.partition(" ")
        if inside == "_" or "$" in function:
            self._expand(inside, source, depth)
            return [UNKNOWN]
        if not space and ":" not in inside:
            values = self._values.get(inside) or [""]
            return list(dict.fromkeys(each for value in values for each in self._expand(value, source, depth)))
        if function == "call":
            name, *given = arguments.split(",")
            self._values |= {str(number): [value] for number, value in enumerate(given, 1) if "$(1)" not in value}
            return self._reference(name.strip(), source, depth)
        expanded = self._expand(arguments if space else inside, source, depth)
        if function == "shell":
            for script in expanded:
                if self._search.is_new("$(shell)", script, source, self._place.folders):
                    self._run(script, source)
            return [f"$({script.strip()})" for script in expanded]  # the shell's reader knows `pwd` and the like
        if function == "eval":
            for text in expanded:
                if self._search.is_new("$(eval)", text, source, self._place.folders):
                    self.read(text, source)
            return [""]
        if function in PASSING:
            return [each.rpartition(",")[2] for each in expanded]
        if function in ("if", "or"):
            first = 1 if function == "if" else 0  # after the condition
            return list(dict.fromkeys(branch for each in expanded for branch in ["", *each.split(",")[first:]]))
        if function == "dir":
            return [f"{posixpath.dirname(each) or '.'}/" for each in expanded]
        return [""] if function in SILENT else [UNKNOWN]


def _pieces(text: str) -> Iterator[tuple[str, bool]]:
    """Yields plain text, and the inside of each outermost reference, with whether it is one."""
    while (start := text.find("$")) >= 0:
        yield text[:start], False
        opening = text[start + 1 : start + 2]
        end = _closing(text, start + 1) if opening in ("(", "{") else start + 1
        if opening == "$":
            yield "$", False
        else:
            yield text[start + 2 : end] if end > start + 1 else opening, True
        text = text[end + 1 :]
    yield text, False


def _closing(text: str, start: int) -> int:
    opening = text[start]
    level = 0
    for found in re.compile("[()]" if opening == "(" else "[{}]").finditer(text, start):
        level += 1 if found[0] == opening else -1
        if not level:
            return found.start()
    return len(text)


def _without_colons_in_references(line: str) -> str:
    """In `$(SOURCES:.c=.o): x`, only the last colon makes a rule. The result is as long as the line."""
    position = 0
    while found := re.compile(r"\$[({]").search(line, position):
        position = _closing(line, found.start() + 1)
        line = line[: found.start()] + "_" * (position - found.start()) + line[position:]
    return line
