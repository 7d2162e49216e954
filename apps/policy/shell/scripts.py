"""Finding the commands in a shell script, with the tree-sitter-bash grammar.

That grammar and bash disagree in places. Where they may, the script counts as unreadable (see `grammar_faults`).
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from apps.policy.shell import grammar_faults, wrappers
from apps.policy.shell.words import ANY_WORDS, source, word_of
from apps.policy.shell.wrappers import Argv

BASH = Language(tree_sitter_bash.language())
COMMAND_NODES = ("command", "declaration_command", "unset_command")
PLAIN_STRUCTURE_NODES = {"program", "list", "pipeline", "command", "command_name", "comment", "&&", "||", ";", "|"}
PLAIN_WORD_NODES = {"word", "number", "concatenation", "raw_string", "string", "string_content", '"'}
PLAIN_NODES = PLAIN_STRUCTURE_NODES | PLAIN_WORD_NODES
UNEXPANDED_NODES = ("comment", "raw_string", "ansi_c_string")  # The shell runs nothing that is in these.
MAX_DEPTH = 8
MAX_COMMANDS = 2000
_ESCAPE_OR_BACKTICKS = re.compile(r"(?s)\\.|`((?:\\.|[^\\`])*)`")
_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "{", "!")


@dataclass
class Script:
    # These are the commands as the script itself writes them.
    written: list[Argv] = field(default_factory=list)
    # These are the written commands and all that they run, as `sudo` and `sh -c` do.
    commands: set[Argv] = field(default_factory=set)
    # A plain script has only literal words, joined by &&, ||, ;, | and line breaks.
    is_plain: bool = True
    # An unreadable script may run commands that were not found.
    is_readable: bool = True


@functools.lru_cache(maxsize=32)
def read_script(text: str) -> Script:
    script = Script()
    _read_into(script, text, depth=0)
    if not script.is_readable:
        script.is_plain = False
    return script


def _read_into(script: Script, text: str, depth: int) -> None:
    """Add the commands of `text`. `depth` is 0 for the script itself, and one more for each script nested in it."""
    if depth > MAX_DEPTH:
        script.is_readable = False
        return
    if grammar_faults.CONTROL_CHARACTER.search(text):
        script.is_readable = False
    # A continuation joins two halves of a word, which the grammar misses, but doesn't continue a comment.
    # So the text is read both with and without its continuations.
    readings = [text]
    if grammar_faults.CONTINUATION in text:
        readings.append(text.replace(grammar_faults.CONTINUATION, ""))
    for reading in readings:
        # Unknown text in a nested script must stay unknown when that script is parsed, so it becomes a variable.
        parseable = re.sub(r"\0.?", "${_}", reading)
        root = Parser(BASH).parse(parseable.encode(errors="replace")).root_node
        if root.has_error:
            script.is_readable = False
        _TreeReader(script, depth).read(root)


class _TreeReader:
    """Adds the commands of one syntax tree to a script.

    A node is piped if its standard input may come from another part of the script.
    """

    def __init__(self, script: Script, depth: int) -> None:
        self._script = script
        self._depth = depth
        self._is_top_level = depth == 0
        self._redirects_by_command_id: dict[int, list[Node]] = {}

    def read(self, root: Node) -> None:
        pending = [(root, False)]  # A script can nest deeper than Python's stack, so this doesn't recurse.
        while pending:
            node, is_piped = pending.pop()
            if self._is_top_level and node.type not in PLAIN_NODES:
                self._script.is_plain = False
            if node.type == "redirected_statement":
                self._give_redirects_to_last_command(node)
            elif node.type in COMMAND_NODES:
                self._read_command(node, is_piped)
            if grammar_faults.joins_what_bash_splits(node) or grammar_faults.is_false_comment(node, root):
                self._script.is_readable = False
            if node.type in UNEXPANDED_NODES or _is_quoted_heredoc(node):
                continue
            if _may_hide_substitutions(node):
                self._read_hidden_substitutions(node)
            all_are_piped = is_piped or _pipes_into_children(node)
            for index, child in enumerate(node.children):
                follows_a_pipe = node.type == "pipeline" and index > 0
                pending.append((child, all_are_piped or follows_a_pipe))

    def _read_nested(self, text: str) -> None:
        _read_into(self._script, text, self._depth + 1)

    def _give_redirects_to_last_command(self, statement: Node) -> None:
        """Correct the grammar, which in `a && git >f push` gives `>f push` to the whole list."""
        last, *redirects = statement.children
        while last.type in ("list", "pipeline", "negated_command", "redirected_statement"):
            last = last.children[0] if last.type == "redirected_statement" else last.children[-1]
        outer_redirects = self._redirects_by_command_id.get(last.id, [])
        self._redirects_by_command_id[last.id] = redirects + outer_redirects

    def _read_command(self, node: Node, is_piped: bool) -> None:
        parts = node.children + self._redirects_by_command_id.get(node.id, [])
        redirects = [redirect for part in parts for redirect in _redirects_in(part)]
        word_groups = _group_touching(_word_nodes(node, redirects))
        argv = tuple(map(word_of, word_groups))
        if grammar_faults.has_misread_gap(node):
            self._script.is_readable = False
        if not argv:
            return
        if self._is_top_level:
            self._script.written.append(argv)
            if not all(word.is_literal for word in argv):
                self._script.is_plain = False
        runs_its_input = self._add_with_inner_commands(argv)
        if runs_its_input:
            self._read_standard_input(redirects, is_piped)

    def _add_with_inner_commands(self, command: Argv) -> bool:
        """Add the command and all that it runs. Return whether one of those runs its standard input as a script."""
        seen: set[Argv] = set()
        pending = [command]
        runs_its_input = False
        while pending:
            argv = pending.pop()
            if len(self._script.commands) + len(seen) > MAX_COMMANDS:
                self._script.is_readable = False
                break
            if not argv or argv in seen:
                continue
            seen.add(argv)
            if argv[0].text in _KEYWORDS:  # Behind `time` or `coproc`, the grammar takes these for programs.
                pending.append(argv[1:])
            for inner in wrappers.run_by(argv):
                if isinstance(inner, wrappers.NestedScript):
                    self._read_nested(inner.text)
                elif isinstance(inner, wrappers.ScriptFromInput):
                    runs_its_input = True
                else:
                    pending.append(inner)
        self._script.commands.update(seen)
        return runs_its_input

    def _read_standard_input(self, redirects: list[Node], is_piped: bool) -> None:
        inputs = map(_input_text, redirects)
        scripts = [text for text in inputs if text is not None]
        for script in scripts:
            self._read_nested(script)
        if is_piped and not scripts:
            self._script.is_readable = False

    def _read_hidden_substitutions(self, node: Node) -> None:
        for match in _ESCAPE_OR_BACKTICKS.finditer(source(node)):
            if between_backticks := match[1]:
                self._read_nested(_unescape(between_backticks))
        if grammar_faults.has_unparsed_substitution(node):
            self._script.is_readable = False


def _may_hide_substitutions(node: Node) -> bool:
    """Return whether we must search the node's text ourselves.

    The grammar overlooks backticks in here-documents and `${…}`, and misreads nested or adjacent ones.
    """
    is_backticks = node.type == "command_substitution" and source(node.children[0]).endswith("`")
    is_leaf = node.is_named and not node.child_count
    return is_backticks or is_leaf or node.type in ("heredoc_body", "expansion")


def _pipes_into_children(node: Node) -> bool:
    if node.type == "redirected_statement":
        return node.children[0].type != "command"
    return node.type in ("heredoc_redirect", "process_substitution", "function_definition")


def _redirects_in(node: Node) -> Iterator[Node]:
    if node.type.endswith("_redirect"):
        yield node
        for child in node.children:
            yield from _redirects_in(child)


def _word_nodes(command: Node, redirects: list[Node]) -> list[Node]:
    """Return the nodes that make up the command's program and arguments, in order."""
    nodes = [child for child in command.children if not child.type.endswith("_redirect")]
    while nodes and nodes[0].type == "variable_assignment":
        del nodes[0]
    for redirect in redirects:  # The grammar gives a redirection the arguments that follow it.
        words = _group_touching(redirect.children_by_field_name("destination"))
        closes_a_file = any(child.type in (">&-", "<&-") for child in redirect.children)
        arguments = words if closes_a_file else words[1:]  # Otherwise the first word is the file.
        for argument in arguments:
            nodes += argument
        nodes += redirect.children_by_field_name("argument")
    return sorted(nodes, key=lambda node: node.start_byte)


def _group_touching(nodes: list[Node]) -> list[list[Node]]:
    """Group the nodes that have nothing between them, since the shell reads each group as one word."""
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and groups[-1][-1].end_byte == node.start_byte:
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


def _is_quoted_heredoc(node: Node) -> bool:
    """Return whether this is the body of a here-document with a quoted delimiter, in which nothing is expanded."""
    if node.type != "heredoc_body" or node.parent is None:
        return False
    delimiters = [source(child) for child in node.parent.children if child.type == "heredoc_start"]
    return any(re.search(r"""['"\\]""", delimiter) for delimiter in delimiters)


def _input_text(redirect: Node) -> str | None:
    """Return the text that the redirection gives to a command, or None for an ordinary file."""
    if redirect.type == "herestring_redirect":
        return word_of(redirect.named_children[-1:]).text
    if redirect.type == "heredoc_redirect":
        body = next((child for child in redirect.children if child.type == "heredoc_body"), None)
        if body is None:
            return ""
        return source(body) if _is_quoted_heredoc(body) else _unescape(source(body))
    targets = redirect.children_by_field_name("destination")
    if targets and targets[0].type == "process_substitution":
        return ANY_WORDS
    return None


def _unescape(text: str) -> str:
    """Remove the backslashes that the shell removes between backticks and in here-documents."""
    return re.sub(r"\\([`$\\])", r"\1", text)
