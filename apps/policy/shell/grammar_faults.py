"""Finding the places where tree-sitter-bash and bash itself may read a script differently.

Each such place could hide a command from the rules, so it makes the script count as unreadable.
"""

import re

from tree_sitter import Node

from apps.policy.shell.words import source

CONTINUATION = "\\\n"
# The grammar takes some of these for spaces, such as a carriage return. Others, such as a backspace, edit a typed line.
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ufeff]")
_ANSI_C_STRING = re.compile(r"(?s)\$'(?:\\.|[^\\'])*'")
_ENCLOSED_NODES = ("string", "raw_string", "ansi_c_string", "command_substitution", "expansion", "arithmetic_expansion")


def joins_what_bash_splits(node: Node) -> bool:
    """Return whether the grammar has taken for one word or test what bash splits, perhaps into several commands."""
    if node.type == "ansi_c_string":  # The grammar takes the last quote in $'\\' for an escaped one.
        return not _ANSI_C_STRING.fullmatch(source(node))
    if node.type == "simple_expansion":  # After a lone $, the grammar looks for the name on the next line.
        return "\n" in source(node).lstrip()
    # The grammar reads a pattern after any `==` or `=~`, and operators in [ ]. Bash does so only in [[ ]].
    if node.type == "regex" and node.parent and node.parent.type == "command":
        return bool(re.search(r"[\s;&|]", source(node)))
    if node.type == "test_command" and node.children[0].type == "[":
        return bool(re.search(r"[\n;&|]", _text_outside_quotes(node)))
    return node.type == "``"  # The grammar joins the words on both sides of empty backticks.


def is_false_comment(node: Node, root: Node) -> bool:
    """Return whether the grammar sees a comment where to bash the `#` is part of a word."""
    if node.type != "comment":
        return False
    start = node.start_byte - root.start_byte
    before = (root.text or b"")[:start][-2:]
    if not before:
        return False
    follows_a_separator = before[-1:] in b" \t\n;&|("
    follows_an_escaped_space = before == b"\\ "
    return follows_an_escaped_space or not follows_a_separator


def has_misread_gap(command: Node) -> bool:
    """Return whether the grammar took the next line's command for more arguments, or skipped an escaped space."""
    text = command.text or b""
    gap_start = 0
    for child in command.children:
        gap_end = child.start_byte - command.start_byte
        gap = text[gap_start:gap_end].replace(CONTINUATION.encode(), b"")
        if gap.strip(b" \t") or (child.text or b"").startswith(b"\n"):
            return True
        gap_start = child.end_byte - command.start_byte
    return False


def has_unparsed_substitution(node: Node) -> bool:
    """Return whether the node's text opens more `$(` than the children that the grammar found in it."""
    children = [child for child in node.children if child.type != "heredoc_content"]
    return _count_substitutions(node) > sum(map(_count_substitutions, children))


def _count_substitutions(node: Node) -> int:
    return _without_escapes(source(node)).count("$(")


def _text_outside_quotes(node: Node) -> str:
    """Return the node's text, with underscores for all that is quoted or substituted."""
    text = bytearray(node.text or b"")
    pending = [node]
    while pending:
        part = pending.pop()
        if part.type in _ENCLOSED_NODES:
            start = part.start_byte - node.start_byte
            end = part.end_byte - node.start_byte
            text[start:end] = b"_" * (end - start)
        else:
            pending += part.children
    return _without_escapes(text.decode(errors="replace"))


def _without_escapes(text: str) -> str:
    return re.sub(r"(?s)\\.", "", text)
