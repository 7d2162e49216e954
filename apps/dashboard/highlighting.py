"""Source code and diffs as lines of coloured HTML."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from apps.dashboard.revealing import blank_lines_mark, fold_blank_lines, has_wide_space, revealed

# An agent wrote the text, so only well-worn lexers see it, and only short lines.
LANGUAGES = {
    **{name: name for name in ("py", "js", "ts", "json", "toml", "yaml", "sh", "c", "cpp", "go", "rs", "java", "rb")},
    **{name: name for name in ("css", "html", "xml", "sql", "ini", "tsx", "jsx")},
    "yml": "yaml",
    "h": "c",
    "rs": "rust",
    "mjs": "js",
    "cjs": "js",
    "svg": "xml",
    "Makefile": "make",
}
MAX_LINE_CHARS = 300
PIECE_LINES = 200
SECONDS = 1
COLOURS = (
    (Comment, "comment"),
    (String, "string"),
    (Number, "number"),
    (Keyword, "keyword"),
    (Name.Tag, "keyword"),
    (Name.Builtin, "name"),
    (Name.Variable, "number"),
    (Operator, "keyword"),
    (Name.Function, "name"),
    (Name.Class, "name"),
)
HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
KINDS = {"+": "added", "-": "removed", " ": "same"}


@dataclass(frozen=True)
class Row:
    kind: str
    html: SafeString
    old: int | None = None
    new: int | None = None


@dataclass(frozen=True)
class Line:
    number: int
    html: SafeString


class Highlighter:
    """One for a page. When its time is up, the rest is plain."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + SECONDS

    def file(self, path: str, text: str) -> list[Line]:
        return self._numbered(_lexer(path), text.removesuffix("\n").split("\n"))

    def command(self, text: str) -> SafeString:
        """Every character of it shows, or is counted in a mark."""
        if "\r" in text or text.count("\n") > PIECE_LINES:
            return revealed(text)
        return mark_safe("\n".join(line.html for line in self._numbered(_lexer("sh"), text.split("\n"))))

    def diff(self, text: str, *, with_names: bool = False) -> Iterator[Row]:
        lexer, old, new, in_hunk = None, 0, 0, False
        lines = text.removesuffix("\n").split("\n")
        for start, count in fold_blank_lines(lines, signs="+-"):
            line = lines[start]
            if line.startswith("diff --git "):
                lexer, in_hunk = _lexer(line.rstrip('"')), False
                yield from [Row("file", revealed(line.removeprefix("diff --git ")))] * with_names
            elif hunk := HUNK.match(line):
                old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
                yield Row("hunk", revealed(line))
            elif in_hunk and (kind := KINDS.get(line[:1])):
                html = self._lines(lexer, [line[1:]])[0] if count == 1 else blank_lines_mark(count).html
                yield Row(kind, html, None if kind == "added" else old, None if kind == "removed" else new)
                if kind != "added":
                    old += count
                if kind != "removed":
                    new += count
            elif line and not line.startswith(("index ", "--- ", "+++ ", "new file mode 100644", "deleted file mode")):
                yield Row("hunk", revealed(line))

    def _numbered(self, lexer: Lexer | None, lines: list[str]) -> list[Line]:
        html = []
        for start in range(0, len(lines), PIECE_LINES):
            html += self._lines(lexer, lines[start : start + PIECE_LINES])
        return [
            Line(start + 1, html[start] if count == 1 else blank_lines_mark(count).html)
            for start, count in fold_blank_lines(lines)
        ]

    def _lines(self, lexer: Lexer | None, lines: list[str]) -> list[SafeString]:
        lines = [line.removesuffix("\r") for line in lines]
        if lexer is None or max(map(len, lines)) > MAX_LINE_CHARS or time.monotonic() > self._deadline:
            return list(map(revealed, lines))
        text = "\n".join(lines) + "\n"
        tokens = [(kind, value) for _, kind, value in lexer.get_tokens_unprocessed(text)]
        if "".join(value for _, value in tokens) != text:  # a reviewer must see every character
            return list(map(revealed, lines))
        html = ""
        for kind, value in tokens:
            colour = next((name for parent, name in COLOURS if kind[: len(parent)] == parent), None)
            parts = map(revealed, value.split("\n"))
            html += "\n".join(
                format_html('<span class="code-{}">{}</span>', colour, part) if colour else part for part in parts
            )
        # A lexer can split a run of spaces among tokens, where it would not be counted.
        return [
            revealed(line) if has_wide_space(line) else mark_safe(coloured)
            for line, coloured in zip(lines, html.split("\n")[:-1], strict=True)
        ]


def _lexer(path: str) -> Lexer | None:
    language = LANGUAGES.get(re.split(r"[./]", path)[-1])
    return get_lexer_by_name(language) if language else None
