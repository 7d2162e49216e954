"""What a word of a command will be once the shell has expanded it, as far as its text tells."""

import codecs
import re
from dataclasses import dataclass

from tree_sitter import Node

# These stand in for what only running the command would tell. A command can't hold a NUL, so they never clash.
ANY_TEXT = "\0t"  # within one word
ANY_WORDS = "\0w"  # which the shell may split into any number of words
_UNQUOTED_CHARACTER = re.compile(r"(?s)\\(?P<escaped>.)|(?P<wildcard>[*?])|(?P<plain>.)")


@dataclass(frozen=True)
class Word:
    text: str

    @property
    def is_literal(self) -> bool:
        return "\0" not in self.text

    @property
    def can_split(self) -> bool:
        """Return whether it can become any number of words. `$HOME/bin/x` is taken for one path."""
        return ANY_WORDS in self.basename.text

    @property
    def basename(self) -> "Word":
        return Word(self.text.rpartition("/")[2])

    def could_be(self, text: str) -> bool:
        """Return whether the word can expand to `text`. In doubt, it can."""
        if self.is_literal:
            return self.text == text
        start, *middle, end = re.split(r"\0.", self.text)
        rest = text[len(start) :]
        return text.startswith(start) and rest.endswith(end) and all(piece in rest for piece in middle)


UNKNOWN_WORDS = Word(ANY_WORDS)


def source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def word_of(nodes: list[Node]) -> Word:
    """Return the one word that the shell makes of `nodes`, which touch each other."""
    pieces = [piece for node in nodes for piece in _pieces(node)]
    unquoted = "".join(map(_blank_out_quoted, pieces))
    pattern_start = _start_of_pattern(unquoted)
    if pattern_start is not None:
        before = unquoted[:pattern_start]
        known_start = "" if "_" in before else before
        return Word(known_start + ANY_WORDS)
    return Word("".join(map(_expand, pieces)))


def _start_of_pattern(unquoted: str) -> int | None:
    """Return where the first `{a,b}`, `{1..3}` or `[ab]` begins. A regular expression is too slow on a long word."""
    starts = []
    in_braces = _between(unquoted, "{", "}")
    if "," in in_braces or ".." in in_braces:
        starts.append(unquoted.index("{"))
    if _between(unquoted, "[", "]"):
        starts.append(unquoted.index("["))
    return min(starts, default=None)


def _between(text: str, opening: str, closing: str) -> str:
    """Return what stands between the first `opening` and the last `closing`, or "" if there is no such pair."""
    return text.partition(opening)[2].rpartition(closing)[0]


def _pieces(node: Node) -> list[Node]:
    if node.type in ("concatenation", "command_name", "variable_assignment"):
        return [piece for child in node.children for piece in _pieces(child)]
    return [node]


def _blank_out_quoted(piece: Node) -> str:
    """Return the text with `_` for whatever is quoted, escaped or substituted, since braces in that are no pattern."""
    if piece.type != "word":
        return "_"
    return re.sub(r"\\.", "_", source(piece))


def _expand(node: Node) -> str:
    text = source(node)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string":
        return _expand_double_quoted(node)
    if node.type == "ansi_c_string":
        return _expand_ansi_c(text[2:-1])
    if node.type in ("word", "number", "variable_name") or not node.is_named:
        without_escapes = re.sub(r"\\.", "", text)
        if node.child_count or re.search(r"[$`]", without_escapes):
            return ANY_WORDS
        return _UNQUOTED_CHARACTER.sub(_expand_unquoted_character, text)
    return ANY_WORDS


def _expand_unquoted_character(match: re.Match[str]) -> str:
    if match["wildcard"]:
        return ANY_TEXT
    return match["escaped"] or match["plain"]


def _expand_double_quoted(node: Node) -> str:
    data = node.text or b""
    text = ""
    position = 1  # after the opening quote
    for child in node.named_children:
        if child.type == "string_content":
            continue
        end = child.end_byte - node.start_byte
        start = end - len((child.text or b"").lstrip())  # The grammar can give an expansion the space before it.
        text += data[position:start].decode(errors="replace")
        text += ANY_WORDS if "@" in source(child) else ANY_TEXT  # "$@" is split despite its quotes.
        position = end
    text += data[position:-1].decode(errors="replace")
    return re.sub(r'\\([$`"\\])', r"\1", text)


def _expand_ansi_c(text: str) -> str:
    """Expand the inside of `$'...'`. Only simple escapes are read, since Python and bash differ on the numeric ones."""
    without_escaped_backslashes = text.replace("\\\\", "")
    has_other_escapes = re.search(r"\\(?![abfnrtv'\"])", without_escaped_backslashes)
    if not text.isascii() or has_other_escapes:
        return ANY_TEXT
    return codecs.decode(text, "unicode_escape")
