"""What `make` reads and runs: its makefiles, what they include, and the scripts in all their recipes."""

import getopt
import itertools
import math
import posixpath
import re
from dataclasses import dataclass, replace

import re2

from apps.policy.shell.words import ANY_TEXT, ANY_WORDS
from apps.worker.review.pinning import gaps
from apps.worker.review.pinning.arguments import option_values
from apps.worker.review.pinning.files import shown_path
from apps.worker.review.pinning.make_syntax import (
    assignment_arguments,
    blank_out_references,
    options_with_values,
    split_references,
)
from apps.worker.review.pinning.scope import Scope, with_folder_variables
from apps.worker.review.pinning.search import MAX_DEPTH, Search
from apps.worker.review.pinning.variables import MAX_READINGS, UNKNOWN, readings

MAKEFILE_NAMES = ("GNUmakefile", "makefile", "Makefile")
BUILT_IN_VARIABLES = {"MAKE": "make", "CC": "cc", "CXX": "c++", "RM": "rm -f", "AR": "ar", "SHELL": "/bin/sh"}
ASSIGNMENT = re2.compile(r"(?:[^=#]*:\s)?\s*(?:(?:export|override|private)\s+)*([\w.-]+)\s*(:{1,3}|[?+!]|)=\s*(.*)")
DEFINITION = re2.compile(r"(?ms)^ *(?:(?:export|override) +)*define +([\w.-]+)[^\n]*\n(.*?)^\s*endef")
INCLUDE = re2.compile(r"\s*(?:-?include|sinclude|-?load)\s+(.*)")
RULE = re.compile(r"(?P<targets>[^:;]*)::?(?P<prerequisites>[^;]*)(?:;(?P<recipe>.*))?")
COMMENT = re.compile(r"(?<!\\)#.*")
LINE_CONTINUATION = re.compile(r"\\\r?\n\s*")
RECIPE_LINE_PREFIX = re.compile(r"(?m)^[ \t]*[@+-]+")
SHELL_VARIABLE = re.compile(r"\$\{?(\w+)")
# These functions return some or all of their last argument, so that argument stands for their result.
FILTER_FUNCTIONS = ("wildcard", "sort", "strip", "abspath", "realpath", "filter", "filter-out", "firstword", "lastword")
MESSAGE_FUNCTIONS = ("info", "warning", "error")


@dataclass
class _Rule:
    source: str
    targets: str
    prerequisites: str
    recipe: list[str]


def follow(search: Search, words: list[str], scope: Scope) -> None:
    try:
        options = options_with_values(words)
    except getopt.GetoptError:
        search.add_gap(scope.source, gaps.UNPARSED)
        options = []
    named_makefiles = option_values(options, "-f", "--file", "--makefile")
    reads_standard_input = "-" in named_makefiles or "/dev/stdin" in named_makefiles
    # An unquoted expansion can become any words, and so `-f` too.
    has_unknown_words = any(word.startswith(ANY_WORDS) for word in words)
    if reads_standard_input or has_unknown_words:
        search.add_gap(scope.source, gaps.NAMED_LATE)

    scope = search.change_folder(option_values(options, "-C", "--directory"), scope)
    given_lines = [*option_values(options, "-E", "--eval"), *assignment_arguments(words)]
    names = [name for value in scope.values_of("MAKEFILES") for name in value.split()]
    names += named_makefiles or MAKEFILE_NAMES
    for folder in scope.folders:
        if not search.is_first_visit("make", folder, *options, *given_lines):
            continue
        makefiles = _Makefiles(search, with_folder_variables(scope.with_folders([folder]), search.files), options)
        makefiles.read_text("\n".join(given_lines), scope.source)
        for name in names:
            makefiles.read_file(name, "read by make", scope.source)
        makefiles.follow_recipes()


class _Makefiles:
    """The makefiles of one run of make. Conditions are ignored, so a variable has each value that it is given.

    Throughout, `source` is the file that holds the text at hand.
    """

    def __init__(self, search: Search, scope: Scope, options: list[str]) -> None:
        self._search = search
        self._scope = scope
        self._include_folders = [".", *option_values(options, "-I", "--include-dir")]
        self._values = {name: list(values) for name, values in scope.variables.items()}
        self._values.update({name: [value] for name, value in BUILT_IN_VARIABLES.items()})
        self._values["CURDIR"] = list(scope.variables["PWD"])
        self._rules: list[_Rule] = []
        self._files_read: set[str] = set()

    def read_file(self, name: str, via: str, source: str) -> None:
        for path in self._search.paths_for(name, replace(self._scope, source=source)):
            if path in self._files_read:
                continue
            text = self._search.pin_and_read(path, via)
            if text is not None:
                self._files_read.add(path)
                self._values.setdefault("MAKEFILE_LIST", []).append(path)
                self.read_text(text, path)

    def read_text(self, text: str, source: str) -> None:
        self._search.spend(len(text))
        text = text.replace(ANY_WORDS, UNKNOWN).replace(ANY_TEXT, UNKNOWN)
        text = LINE_CONTINUATION.sub(" ", text)
        for name, body in DEFINITION.findall(text):
            self._values.setdefault(name, []).append(body)
        if ".RECIPEPREFIX" in text:
            self._search.add_gap(source, gaps.RECIPE_PREFIX)
        latest_rule: _Rule | None = None
        for whole_line in DEFINITION.sub("", text).split("\n"):
            line = COMMENT.sub("", whole_line)
            if latest_rule and whole_line.startswith("\t"):
                latest_rule.recipe.append(whole_line)
            elif assignment := ASSIGNMENT.fullmatch(line):
                name, operator, value = assignment.groups()
                self._assign(name, operator, value, source)
            elif include := INCLUDE.fullmatch(line):
                self._include(include[1], source)
            elif rule := RULE.fullmatch(blank_out_references(line)):
                latest_rule = self._add_rule(line, rule, source)
            else:
                self._expand(line, source)  # for any `$(shell …)` in it

    def follow_recipes(self) -> None:
        is_one_shell = any(rule.targets.strip() == ".ONESHELL" for rule in self._rules)
        for rule in self._rules:
            self._set_automatic_variables(rule)
            scripts = ["\n".join(rule.recipe)] if is_one_shell else rule.recipe
            for script in scripts:
                for expanded in self._expand(script, rule.source):
                    self._follow_shell(RECIPE_LINE_PREFIX.sub("", expanded), rule.source)
        if self._files_read:  # the shell that runs the recipes can itself be a script
            source = min(self._files_read)
            for shell in self._expand("$(SHELL)", source):
                self._follow_shell(f"{shell} -c :", source)

    def _add_rule(self, line: str, match: re.Match[str], source: str) -> _Rule:
        """Take the rule's parts from the line by their positions, because `match` was made without its references."""
        targets = line[: match.end("targets")]
        prerequisites = line[match.start("prerequisites") : match.end("prerequisites")]
        recipe = [line[match.start("recipe") :]] if match["recipe"] else []
        rule = _Rule(source, targets, prerequisites, recipe)
        self._rules.append(rule)
        self._expand(line[: match.end("prerequisites")], source)  # for any `$(shell …)` in it
        return rule

    def _set_automatic_variables(self, rule: _Rule) -> None:
        self._values["@"] = self._expand_to_words(rule.targets, rule.source)
        self._values["<"] = self._expand_to_words(rule.prerequisites, rule.source)[:1]
        all_prerequisites = " ".join(self._expand_to_words(rule.prerequisites, rule.source))
        self._values["^"] = [all_prerequisites]
        self._values["?"] = [all_prerequisites]
        self._values["*"] = ["*"]

    def _assign(self, name: str, operator: str, value: str, source: str) -> None:
        """Add a value to a variable. `operator` is what stands before the `=`."""
        values = self._values.setdefault(name, [])
        if operator == "!":
            value = f"$(shell {value})"
        if operator == "+":
            self._search.spend(sum(len(earlier) + len(value) for earlier in values) // 100)
            values[:] = [f"{earlier} {value}" for earlier in values or [""]]
        elif operator.startswith(":") or operator == "!":  # make expands these now, and never again
            values += [expanded.replace("$", "$$") for expanded in self._expand(value, source)]
        else:
            values.append(value)

    def _include(self, names: str, source: str) -> None:
        via = f"included by {shown_path(source) or 'make'}"
        for name in self._expand_to_words(names, source):
            for folder in self._include_folders:
                self.read_file(posixpath.join(folder, name), via, source)

    def _follow_shell(self, script: str, source: str) -> None:
        script = script.strip()
        scope = self._scope.inside(source)
        if script and "PATH" in self._values:
            scope = scope.with_variable("PATH", *self._expand("$(PATH)", source, depth=1))
        for name in set(SHELL_VARIABLE.findall(script)) & set(self._values):  # make may export any of its variables
            scope = scope.with_variable(name, *self._expand(f"$({name})", source, depth=1))
        self._search.follow_shell(script, scope)

    def _expand_to_words(self, text: str, source: str) -> list[str]:
        """Return each file name that the text can hold. A pattern's `%` becomes a wildcard."""
        words = []
        for expanded in self._expand(text, source):
            alternatives = readings(expanded, self._scope.variables) if "$(" in expanded else [expanded]
            for alternative in alternatives:
                if "$(" in alternative:  # it is the output of a command
                    words.append(UNKNOWN)
                else:
                    words += alternative.replace("%", "*").split()
        return list(dict.fromkeys(words))

    def _expand(self, text: str, source: str, depth: int = 0) -> list[str]:
        """Return each text that this one can become, and follow the commands that expanding it runs."""
        if "$" not in text:
            return [text]
        if depth > MAX_DEPTH:
            return [UNKNOWN]
        self._search.spend(len(text))
        choices = []  # for each piece of the text, what it can become
        for piece in split_references(text):
            if piece.is_reference:
                choices.append(self._expand_reference(piece.text, source, depth + 1))
            else:
                choices.append([piece.text])
        while _count_combinations(choices) > MAX_READINGS:
            largest = max(choices, key=len)
            choices[choices.index(largest)] = [UNKNOWN]
        longest_result = sum(max(map(len, texts), default=0) for texts in choices)
        self._search.spend(longest_result * _count_combinations(choices) // 10)
        return list(dict.fromkeys("".join(combination) for combination in itertools.product(*choices)))

    def _expand_reference(self, reference: str, source: str, depth: int) -> list[str]:
        """Expand what is inside the brackets of `$(…)`, which is a variable's name or a call of a function."""
        name, space, arguments = reference.partition(" ")
        if reference == "_" or "$" in name:  # it is UNKNOWN itself, or its name is computed
            self._expand(reference, source, depth)
            return [UNKNOWN]
        if not space and ":" not in reference:
            return self._expand_variable(name, source, depth)
        if name == "call":
            return self._expand_call(arguments, source, depth)
        expanded = self._expand(arguments if space else reference, source, depth)
        return self._apply_function(name, expanded, source)

    def _expand_variable(self, name: str, source: str, depth: int) -> list[str]:
        results = []
        for value in self._values.get(name) or [""]:
            results += self._expand(value, source, depth)
        return list(dict.fromkeys(results))

    def _expand_call(self, arguments: str, source: str, depth: int) -> list[str]:
        name, *parameters = arguments.split(",")
        for number, value in enumerate(parameters, start=1):
            if "$(1)" not in value:  # a parameter that is passed on would come to refer to itself
                self._values[str(number)] = [value]
        return self._expand_reference(name.strip(), source, depth)

    def _apply_function(self, function: str, alternatives: list[str], source: str) -> list[str]:
        """Return what the function can give. Each of `alternatives` is one possible text of all its arguments."""
        if function == "shell":
            for script in alternatives:
                if self._search.is_first_visit("$(shell)", script, source, self._scope.folders):
                    self._follow_shell(script, source)
            # The output is left as a shell's substitution, because `readings` knows that of `pwd` and the like.
            return [f"$({script.strip()})" for script in alternatives]
        if function == "eval":
            for text in alternatives:
                if self._search.is_first_visit("$(eval)", text, source, self._scope.folders):
                    self.read_text(text, source)
            return [""]
        if function in FILTER_FUNCTIONS:
            return [arguments.rpartition(",")[2] for arguments in alternatives]
        if function in ("if", "or"):
            first_branch = 1 if function == "if" else 0  # the first argument of `if` is its condition
            branches = []
            for arguments in alternatives:
                branches += ["", *arguments.split(",")[first_branch:]]
            return list(dict.fromkeys(branches))
        if function == "dir":
            return [f"{posixpath.dirname(path) or '.'}/" for path in alternatives]
        if function in MESSAGE_FUNCTIONS:
            return [""]
        return [UNKNOWN]


def _count_combinations(choices: list[list[str]]) -> int:
    return math.prod(len(texts) for texts in choices)
