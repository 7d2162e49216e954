"""What a word of a command will be once the shell has expanded it, as far as its text tells."""

import codecs
import re
from dataclasses import dataclass

from tree_sitter import Node

# Stand-ins for what only running the command would tell. A command can't hold a NUL, so they never clash.
ANY_TEXT, ANY_WORDS = "\0t", "\0w"
_UNQUOTED = re.compile(r"(?s)\\(.)|([*?])|(.)")
_BRACES_OR_CLASS = re.compile(r"\{.*(,|\.\.).*\}|\[.+\]")


@dataclass(frozen=True)
class Word:
    text: str

    @property
    def is_literal(self) -> bool:
        return "\0" not in self.text

    @property
    def splits(self) -> bool:
        """It can become any number of words. `$HOME/bin/x` is taken for one path."""
        return ANY_WORDS in self.text.rpartition("/")[2]

    @property
    def basename(self) -> "Word":
        return Word(self.text.rpartition("/")[2])

    def could_be(self, text: str) -> bool:
        if self.is_literal:
            return self.text == text
        start, *middle, end = re.split(r"\0.", self.text)
        rest = text[len(start) :]
        return text.startswith(start) and rest.endswith(end) and all(piece in rest for piece in middle)


UNKNOWN_WORDS = Word(ANY_WORDS)


def source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def word_of(nodes: list[Node]) -> Word:
    """`nodes` touch each other, so the shell reads them as one word."""
    pieces = [piece for node in nodes for piece in _pieces(node)]
    shape = "".join(re.sub(r"\\.", "_", source(piece)) if piece.type == "word" else "_" for piece in pieces)
    if pattern := _BRACES_OR_CLASS.search(shape[:2000]):
        start = "" if "_" in shape[: pattern.start()] else shape[: pattern.start()]
        return Word(start + ANY_WORDS)
    return Word("".join(map(_text, pieces)))


def _pieces(node: Node) -> list[Node]:
    if node.type in ("concatenation", "command_name", "variable_assignment"):
        return [piece for child in node.children for piece in _pieces(child)]
    return [node]


def _text(node: Node) -> str:
    text = source(node)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string":
        return _double_quoted(node)
    if node.type == "ansi_c_string":
        return _ansi_c(text[2:-1])
    if node.type in ("word", "number", "variable_name") or not node.is_named:
        if node.child_count or re.search(r"[$`]", re.sub(r"\\.", "", text)):
            return ANY_WORDS
        return _UNQUOTED.sub(lambda match: ANY_TEXT if match[2] else match[1] or match[3], text)
    return ANY_WORDS


def _double_quoted(node: Node) -> str:
    data, text, position = node.text or b"", "", 1
    for child in node.named_children:
        if child.type != "string_content":
            start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
            text += data[position:start].decode(errors="replace") + (ANY_WORDS if "@" in source(child) else ANY_TEXT)
            position = child.end_byte - node.start_byte
    return re.sub(r'\\([$`"\\])', r"\1", text + data[position:-1].decode(errors="replace"))


def _ansi_c(text: str) -> str:
    if not text.isascii() or re.search(r"\\(?![abfnrtv'\"])", text.replace("\\\\", "")):
        return ANY_TEXT  # Python and bash differ on the numeric escapes
    return codecs.decode(text, "unicode_escape")
