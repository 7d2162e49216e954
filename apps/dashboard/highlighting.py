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

# An agent wrote the text, and could make a lexer slow. So only well-tested lexers see it, and only short lines.
LEXER_BY_ENDING = {
    "c": "c",
    "cjs": "js",
    "cpp": "cpp",
    "css": "css",
    "go": "go",
    "h": "c",
    "html": "html",
    "ini": "ini",
    "java": "java",
    "js": "js",
    "json": "json",
    "jsx": "jsx",
    "Makefile": "make",
    "mjs": "js",
    "py": "py",
    "rb": "rb",
    "rs": "rust",
    "sh": "sh",
    "sql": "sql",
    "svg": "xml",
    "toml": "toml",
    "ts": "ts",
    "tsx": "tsx",
    "xml": "xml",
    "yaml": "yaml",
    "yml": "yaml",
}
MAX_LINE_CHARS = 300
LINES_PER_BATCH = 200  # the deadline is checked between batches
SECONDS_PER_PAGE = 1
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
ROW_KIND_BY_SIGN = {"+": "added", "-": "removed", " ": "same"}
UNSHOWN_DIFF_HEADERS = ("index ", "--- ", "+++ ", "new file mode 100644", "deleted file mode")


@dataclass(frozen=True)
class DiffRow:
    kind: str
    html: SafeString
    old: int | None = None  # the line's number in the old file
    new: int | None = None  # and in the new one


@dataclass(frozen=True)
class Line:
    number: int
    html: SafeString


class Highlighter:
    """Colours the code on one page. Once the page's time is used up, the rest is left without colour."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + SECONDS_PER_PAGE

    def file(self, path: str, text: str) -> list[Line]:
        return self._numbered_lines(_lexer_for(path), text.removesuffix("\n").split("\n"))

    def command(self, text: str) -> SafeString:
        """Return a shell command as HTML, in which every character shows or is counted in a mark."""
        if "\r" in text or text.count("\n") > LINES_PER_BATCH:
            return revealed(text)
        lines = self._numbered_lines(_lexer_for("sh"), text.split("\n"))
        return mark_safe("\n".join(line.html for line in lines))

    def diff(self, text: str, *, with_names: bool = False) -> Iterator[DiffRow]:
        """Yield the rows of a diff from git. With `with_names`, each file starts with a row that names it."""
        lexer = None
        old_number = 0
        new_number = 0
        is_in_hunk = False
        lines = text.removesuffix("\n").split("\n")
        for start, count in fold_blank_lines(lines, signs="+-"):
            line = lines[start]
            kind = ROW_KIND_BY_SIGN.get(line[:1])
            if line.startswith("diff --git "):
                lexer = _lexer_for(line.rstrip('"'))
                is_in_hunk = False
                if with_names:
                    yield DiffRow("file", revealed(line.removeprefix("diff --git ")))
            elif hunk := HUNK.match(line):
                old_number = int(hunk[1])
                new_number = int(hunk[2])
                is_in_hunk = True
                yield DiffRow("hunk", revealed(line))
            elif is_in_hunk and kind:
                html = self._html_lines(lexer, [line[1:]])[0] if count == 1 else blank_lines_mark(count).html
                is_in_old = kind != "added"
                is_in_new = kind != "removed"
                yield DiffRow(kind, html, old=old_number if is_in_old else None, new=new_number if is_in_new else None)
                if is_in_old:
                    old_number += count
                if is_in_new:
                    new_number += count
            elif line and not line.startswith(UNSHOWN_DIFF_HEADERS):
                yield DiffRow("hunk", revealed(line))

    def _numbered_lines(self, lexer: Lexer | None, lines: list[str]) -> list[Line]:
        html_lines = []
        for start in range(0, len(lines), LINES_PER_BATCH):
            html_lines += self._html_lines(lexer, lines[start : start + LINES_PER_BATCH])
        numbered = []
        for start, count in fold_blank_lines(lines):
            html = html_lines[start] if count == 1 else blank_lines_mark(count).html
            numbered.append(Line(start + 1, html))
        return numbered

    def _html_lines(self, lexer: Lexer | None, lines: list[str]) -> list[SafeString]:
        lines = [line.removesuffix("\r") for line in lines]
        has_long_line = any(len(line) > MAX_LINE_CHARS for line in lines)
        if lexer is None or has_long_line or time.monotonic() > self._deadline:
            return [revealed(line) for line in lines]
        return _coloured_lines(lexer, lines)


def _coloured_lines(lexer: Lexer, lines: list[str]) -> list[SafeString]:
    text = "\n".join(lines) + "\n"
    tokens = [(kind, value) for _, kind, value in lexer.get_tokens_unprocessed(text)]
    if "".join(value for _, value in tokens) != text:  # a reviewer must see every character
        return [revealed(line) for line in lines]
    html = "".join(_token_html(kind, value) for kind, value in tokens)
    # A lexer can split a run of spaces among tokens, where it would not be counted.
    return [
        revealed(line) if has_wide_space(line) else mark_safe(coloured)
        for line, coloured in zip(lines, html.split("\n")[:-1], strict=True)
    ]


def _token_html(kind: tuple[str, ...], value: str) -> str:
    """Each line of the token gets a span of its own, so that the HTML can be split into lines."""
    parts = [revealed(part) for part in value.split("\n")]
    if colour := _colour_of(kind):
        parts = [format_html('<span class="code-{}">{}</span>', colour, part) for part in parts]
    return "\n".join(parts)


def _colour_of(kind: tuple[str, ...]) -> str | None:
    for parent_kind, colour in COLOURS:
        if kind[: len(parent_kind)] == parent_kind:
            return colour
    return None


def _lexer_for(path: str) -> Lexer | None:
    ending = re.split(r"[./]", path)[-1]
    name = LEXER_BY_ENDING.get(ending)
    return get_lexer_by_name(name) if name else None
