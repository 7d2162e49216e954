"""Shows an agent's text so that it can hide nothing, whether by invisible characters or by pushing it out of view."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from apps.core.text import HIDDEN_CHARACTER
from apps.dashboard.ansi import html_lines, plain, split_lines

# Less than this is ordinary layout, and stays as it is.
LEAST_BLANK_LINES = 4
LEAST_BLANK_COLUMNS = 40
LEAST_REPEATS = 4
TAB_COLUMNS = 4

SPACES = re.compile(rf"[ \t]{{{LEAST_BLANK_COLUMNS // TAB_COLUMNS},}}")
PATCH_LINE_CLASSES = {"+": "added", "-": "removed", "*": "file", "@": "hunk"}


@dataclass(frozen=True)
class Mark:
    """Words that stand in for characters which would show as nothing."""

    css_class: str
    words: str

    @property
    def html(self) -> SafeString:
        return format_html('<span class="{}">{}</span>', self.css_class, self.words)


def revealed(text: str, limit: int | None = None) -> SafeString:
    """Return the text as HTML, with marks. `limit` cuts it after marking, so that blank space can't use it up."""
    pieces = _pieces(text)
    if limit is not None:
        pieces = _cut(pieces, limit)
    return mark_safe("".join(piece.html if isinstance(piece, Mark) else escape(piece) for piece in pieces))


def patch_lines(patch: str) -> SafeString:
    lines = patch.strip().split("\n")
    html = []
    for start, count in fold_blank_lines(lines, signs="+-"):
        line = lines[start]
        sign = line[:1]
        content = revealed(line) if count == 1 else escape(sign.strip()) + blank_lines_mark(count).html
        css_class = PATCH_LINE_CLASSES.get(sign, "")
        html.append(format_html('<span class="line {}">{}\n</span>', css_class, content))
    return mark_safe("".join(html))


def output_lines(output: str) -> list[SafeString]:
    """Return a command's coloured output, with marks."""
    lines = split_lines(output)
    html = html_lines(lines, to_html=revealed)
    folds = fold_blank_lines([plain(line) for line in lines])
    return [html[start] if count == 1 else blank_lines_mark(count).html for start, count in folds]


def fold_blank_lines(lines: Sequence[str], *, signs: str = "") -> Iterator[tuple[int, int]]:
    """Yield the index of each line to show, and how many lines it stands for. That is more than 1 for a blank run.

    In a diff a line can start with one of `signs`, and a run has one sign throughout.
    """

    def sign_if_blank(line: str) -> str | None:
        content = line.rstrip(" \t\r")
        return content if len(content) <= 1 and content in signs else None

    start = 0
    for sign, group in itertools.groupby(lines, sign_if_blank):
        count = len(list(group))
        if sign is not None and count >= LEAST_BLANK_LINES:
            yield start, count
        else:
            for index in range(start, start + count):
                yield index, 1
        start += count


def blank_lines_mark(count: int) -> Mark:
    return Mark("blank-space", f"{count:,} blank lines")


def has_wide_space(line: str) -> bool:
    return any(_is_wide(match[0]) for match in SPACES.finditer(line))


def _pieces(text: str) -> Iterator[str | Mark]:
    lines = text.split("\n")
    for start, count in fold_blank_lines(lines):
        if start:
            yield "\n"
        if count == 1:
            yield from _pieces_of_line(lines[start])
        else:
            yield blank_lines_mark(count)


def _pieces_of_line(line: str) -> Iterator[str | Mark]:
    start = 0
    for match in SPACES.finditer(line):
        if _is_wide(match[0]):
            yield from _mark_hidden(line[start : match.start()])
            yield _spaces_mark(match[0])
            start = match.end()
    yield from _mark_hidden(line[start:])


def _is_wide(spaces: str) -> bool:
    return spaces.count(" ") + spaces.count("\t") * TAB_COLUMNS >= LEAST_BLANK_COLUMNS


def _spaces_mark(spaces: str) -> Mark:
    names = []
    if " " in spaces:
        names.append("spaces")
    if "\t" in spaces:
        names.append("tabs")
    return Mark("blank-space", f"{len(spaces):,} {' and '.join(names)}")


def _mark_hidden(text: str) -> Iterator[str | Mark]:
    start = 0
    while match := HIDDEN_CHARACTER.search(text, start):
        yield text[start : match.start()]
        start = match.end()
        while text[start : start + 1] == match[0]:
            start += 1
        code = f"U+{ord(match[0]):04X}"
        count = start - match.start()
        if count >= LEAST_REPEATS:
            yield Mark("hidden-character", f"{code} \N{MULTIPLICATION SIGN}{count:,}")
        else:
            yield from itertools.repeat(Mark("hidden-character", code), count)
    yield text[start:]


def _cut(pieces: Iterator[str | Mark], limit: int) -> Iterator[str | Mark]:
    """Yield the pieces up to `limit` characters. A mark counts as one, so a text within the limit is never cut."""
    for piece in pieces:
        size = 1 if isinstance(piece, Mark) else len(piece)
        if size > limit:
            yield "…" if isinstance(piece, Mark) else f"{piece[:limit]}…"
            return
        limit -= size
        yield piece
