"""Finding the commands in a shell script, with tree-sitter-bash.

That grammar and bash disagree in places. Where they may, the script counts as unreadable.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from apps.policy.shell import wrappers
from apps.policy.shell.words import ANY_WORDS, Word, source, word_of
from apps.policy.shell.wrappers import Argv

BASH = Language(tree_sitter_bash.language())
COMMANDS = ("command", "declaration_command", "unset_command")
PLAIN_NODES = frozenset(
    (
        *("program", "list", "pipeline", "command", "command_name", "comment", "&&", "||", ";", "|"),
        *("word", "number", "concatenation", "raw_string", "string", "string_content", '"'),
    )
)
INERT = ("comment", "raw_string", "ansi_c_string")
ENCLOSED = ("string", "raw_string", "ansi_c_string", "command_substitution", "expansion", "arithmetic_expansion")
CONTINUATION = "\\\n"
MAX_DEPTH = 8
MAX_COMMANDS = 2000
# The grammar takes some of these for spaces, and a terminal edits the line with others.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ufeff]")
_BACKTICKS = re.compile(r"(?s)\\.|`((?:\\.|[^\\`])*)`")
_ANSI_C_STRING = re.compile(r"(?s)\$'(?:\\.|[^\\'])*'")
_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "{", "!")


@dataclass
class Script:
    # The commands as they are written, and in `commands` also those that they run.
    written: list[Argv] = field(default_factory=list)
    commands: set[Argv] = field(default_factory=set)
    # Only literal words, joined by &&, ||, ; | and line breaks
    is_plain: bool = True
    is_readable: bool = True


@functools.lru_cache(maxsize=32)
def read_script(text: str) -> Script:
    script = Script()
    _read(script, text, depth=0)
    script.is_plain = script.is_plain and script.is_readable
    return script


def _read(script: Script, text: str, depth: int) -> None:
    if _CONTROL.search(text) or depth > MAX_DEPTH:
        script.is_readable = False
    if depth > MAX_DEPTH:
        return
    # A continuation joins two halves of a word, which the grammar misses, but doesn't continue a comment.
    for reading in dict.fromkeys((text, text.replace(CONTINUATION, ""))):
        # Unknown text in a nested script stays unknown when that script is parsed.
        root = Parser(BASH).parse(re.sub(r"\0.?", "${_}", reading).encode(errors="replace")).root_node
        script.is_readable = script.is_readable and not root.has_error
        _Reader(script, depth).visit(root)


class _Reader:
    def __init__(self, script: Script, depth: int) -> None:
        self._script, self._depth = script, depth
        self._redirects: dict[int, list[Node]] = {}  # by the id of their command

    def visit(self, root: Node) -> None:
        pending = [(root, False)]
        while pending:
            node, is_fed = pending.pop()
            if not self._depth and node.type not in PLAIN_NODES:
                self._script.is_plain = False
            if node.type == "redirected_statement":
                self._hand_down_redirects(node)
            elif node.type in COMMANDS:
                self._command(node, is_fed)
            if _swallows_more(node):
                self._script.is_readable = False
            if node.type in INERT or _is_quoted_heredoc(node):
                self._check_comment(node, root)
                continue
            self._missed_substitutions(node)
            feeds = node.type in ("heredoc_redirect", "process_substitution", "function_definition")
            feeds = feeds or (node.type == "redirected_statement" and node.children[0].type != "command")
            pending += [
                (child, is_fed or feeds or (node.type == "pipeline" and index > 0))
                for index, child in enumerate(node.children)
            ]

    def _hand_down_redirects(self, statement: Node) -> None:
        """In `a && git >f push` the grammar gives `>f push` to the whole list."""
        last = statement.children[0]
        while last.type in ("list", "pipeline", "negated_command", "redirected_statement"):
            last = last.children[0 if last.type == "redirected_statement" else -1]
        self._redirects[last.id] = statement.children[1:] + self._redirects.get(last.id, [])

    def _command(self, node: Node, is_fed: bool) -> None:
        parts = [*node.children, *self._redirects.get(node.id, [])]
        redirects = [each for part in parts for each in _redirects_in(part)]
        argv = tuple(map(word_of, _touching(_word_nodes(node, redirects))))
        if _spans_lines(node):
            self._script.is_readable = False
        if not argv:
            return
        if not self._depth:
            self._script.written.append(argv)
            self._script.is_plain = self._script.is_plain and all(word.is_literal for word in argv)
        if self._follow(argv):
            self._standard_input(redirects, is_fed)

    def _follow(self, command: Argv) -> bool:
        """Adds it and all that it runs. Returns whether one of those reads a script from its input."""
        seen: set[Argv] = set()
        pending, reads_script = [command], False
        while pending:
            argv = pending.pop()
            if len(self._script.commands) + len(seen) > MAX_COMMANDS:
                self._script.is_readable = False
                break
            if not argv or argv in seen:
                continue
            seen.add(argv)
            if argv[0].text in _KEYWORDS:  # behind `time` or `coproc`, the grammar takes these for programs
                pending.append(argv[1:])
            for found in wrappers.inside(argv):
                if isinstance(found, wrappers.Nested):
                    _read(self._script, found.script.text, self._depth + 1)
                elif isinstance(found, wrappers.ReadsScript):
                    reads_script = True
                else:
                    pending.append(found)
        self._script.commands |= seen
        return reads_script

    def _standard_input(self, redirects: list[Node], is_fed: bool) -> None:
        scripts = [script for redirect in redirects if (script := _input_text(redirect)) is not None]
        for script in scripts:
            _read(self._script, script, self._depth + 1)
        if is_fed and not scripts:
            self._script.is_readable = False

    def _missed_substitutions(self, node: Node) -> None:
        """The grammar overlooks backticks in here-documents and `${…}`, and misreads nested or adjacent ones."""
        is_backticks = node.type == "command_substitution" and source(node.children[0]).endswith("`")
        if not (is_backticks or node.type in ("heredoc_body", "expansion") or (node.is_named and not node.child_count)):
            return
        text = source(node)
        for match in _BACKTICKS.finditer(text):
            if match[1]:
                _read(self._script, re.sub(r"\\([`$\\])", r"\1", match[1]), self._depth + 1)
        parsed = [source(child) for child in node.children if child.type != "heredoc_content"]
        if _openings(text) > sum(map(_openings, parsed)):
            self._script.is_readable = False

    def _check_comment(self, node: Node, root: Node) -> None:
        before = (root.text or b"")[: node.start_byte - root.start_byte][-2:] if node.type == "comment" else b""
        if before and (before[-1:] not in b" \t\n;&|(" or before == b"\\ "):  # to bash, `#` is part of a word here
            self._script.is_readable = False


def _swallows_more(node: Node) -> bool:
    """Whether the grammar has taken for one word or test what bash splits, perhaps into several commands."""
    if node.type == "ansi_c_string":  # it takes the last quote in $'\\' for an escaped one
        return not _ANSI_C_STRING.fullmatch(source(node))
    if node.type == "simple_expansion":  # it looks for the name after a lone $ on the next line
        return "\n" in source(node).lstrip()
    # It reads a pattern after any `==` or `=~`, and operators in [ ]. Bash does so only in [[ ]].
    if node.type == "regex" and node.parent and node.parent.type == "command":
        return bool(re.search(r"[\s;&|]", source(node)))
    if node.type == "test_command" and node.children[0].type == "[":
        return bool(re.search(r"[\n;&|]", _outside_quotes(node)))
    return node.type == "``"  # it joins the words on both sides


def _outside_quotes(node: Node) -> str:
    text, pending = bytearray(node.text or b""), [node]
    while pending:
        if (each := pending.pop()).type in ENCLOSED:
            start, end = each.start_byte - node.start_byte, each.end_byte - node.start_byte
            text[start:end] = b"_" * (end - start)
        else:
            pending += each.children
    return re.sub(r"(?s)\\.", "", text.decode(errors="replace"))


def _openings(text: str) -> int:
    return re.sub(r"(?s)\\.", "", text).count("$(")


def _redirects_in(node: Node) -> Iterator[Node]:
    if node.type.endswith("_redirect"):
        yield node
        for child in node.children:
            yield from _redirects_in(child)


def _word_nodes(command: Node, redirects: list[Node]) -> list[Node]:
    nodes = [child for child in command.children if not child.type.endswith("_redirect")]
    while nodes and nodes[0].type == "variable_assignment":
        del nodes[0]
    for redirect in redirects:  # words after a redirection are arguments
        targets = _touching(redirect.children_by_field_name("destination"))
        closes_a_file = any(child.type in (">&-", "<&-") for child in redirect.children)
        nodes += [node for word in targets[0 if closes_a_file else 1 :] for node in word]
        nodes += redirect.children_by_field_name("argument")
    return sorted(nodes, key=lambda node: node.start_byte)


def _touching(nodes: list[Node]) -> list[list[Node]]:
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and groups[-1][-1].end_byte == node.start_byte:
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


def _spans_lines(command: Node) -> bool:
    """The grammar sometimes takes the next line's command for more arguments, or skips an escaped space."""
    text, position = command.text or b"", 0
    for child in command.children:
        start = child.start_byte - command.start_byte
        gap = text[position:start].replace(CONTINUATION.encode(), b"")
        if gap.strip(b" \t") or (child.text or b"").startswith(b"\n"):
            return True
        position = child.end_byte - command.start_byte
    return False


def _is_quoted_heredoc(node: Node) -> bool:
    if node.type != "heredoc_body" or node.parent is None:
        return False
    return any(
        child.type == "heredoc_start" and re.search("['\"\\\\]", source(child)) for child in node.parent.children
    )


def _input_text(redirect: Node) -> str | None:
    if redirect.type == "herestring_redirect":
        return word_of(redirect.named_children[-1:]).text
    if redirect.type == "heredoc_redirect":
        body = next((child for child in redirect.children if child.type == "heredoc_body"), None)
        if body is None or _is_quoted_heredoc(body):
            return source(body) if body else ""
        return re.sub(r"\\([`$\\])", r"\1", source(body))
    targets = redirect.children_by_field_name("destination")
    return Word(ANY_WORDS).text if targets and targets[0].type == "process_substitution" else None
