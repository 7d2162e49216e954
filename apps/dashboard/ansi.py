"""Terminal output as lines of HTML. Colours become classes; every other escape sequence is dropped."""

import colorsys
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

ESCAPE = re.compile(
    r"\x1b(?:\[(?P<arguments>[0-?]{0,64})[ -/]{0,8}(?P<final>[@-~])"
    r"|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"
    r"|[()][0-9A-B]|[=>78M])"
)
CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"} | {0x7F: 0x2421}
FLAGS = {1: "bold", 2: "dim", 3: "italic", 4: "underline"}
FLAGS_OFF = {22: {"bold", "dim"}, 23: {"italic"}, 24: {"underline"}}
COLOURS_BY_HUE = (1, 3, 2, 6, 4, 5)  # red, yellow, green, cyan, blue, magenta
WHITE = 7


@dataclass(frozen=True)
class Style:
    foreground: int | None = None
    background: int | None = None
    flags: frozenset[str] = frozenset()

    def wrap(self, text: str, to_html: Callable[[str], str]) -> str:
        html = to_html(text.translate(CONTROL_PICTURES))
        classes = []
        if self.foreground is not None:
            classes.append(f"ansi-fg-{self.foreground}")
        if self.background is not None:
            classes.append(f"ansi-bg-{self.background}")
        classes += [f"ansi-{flag}" for flag in sorted(self.flags)]
        if not classes:
            return html
        return f'<span class="{" ".join(classes)}">{html}</span>'


def split_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def plain(text: str) -> str:
    """Return the text without its escape sequences."""
    return ESCAPE.sub("", text)


def html_lines(lines: list[str], *, to_html: Callable[[str], str] = escape) -> list[SafeString]:
    """Return each line as coloured HTML. `to_html` converts a piece of plain text."""
    style = Style()
    rendered = []
    for line in lines:
        parts: list[str] = []
        is_after_carriage_return = False
        for text, arguments in _pieces(line):
            for index, segment in enumerate(text.split("\r")):
                if index > 0:
                    is_after_carriage_return = True
                if not segment:
                    continue
                # A progress bar returns to the line's start and draws again. Keep its last state.
                if is_after_carriage_return:
                    parts = []
                    is_after_carriage_return = False
                parts.append(style.wrap(segment, to_html))
            if arguments is not None:
                style = _restyled(style, arguments)
        rendered.append(mark_safe("".join(parts)))
    return rendered


def _pieces(line: str) -> Iterator[tuple[str, str | None]]:
    """Yield each text between escape sequences, with the arguments of the sequence after it if that sets a style."""
    start = 0
    for match in ESCAPE.finditer(line):
        arguments = match["arguments"] if match["final"] == "m" else None
        yield line[start : match.start()], arguments
        start = match.end()
    yield line[start:], None


def _restyled(style: Style, arguments: str) -> Style:
    codes = iter(int(code) if code.isdecimal() else 0 for code in re.split("[;:]+", arguments))
    for code in codes:
        if code == 0:
            style = Style()
        elif code in FLAGS:
            style = replace(style, flags=style.flags | {FLAGS[code]})
        elif code in FLAGS_OFF:
            style = replace(style, flags=style.flags - FLAGS_OFF[code])
        elif code // 10 in (3, 9):  # 30 to 39, and the bright colours from 90
            style = replace(style, foreground=_colour(code % 10, codes))
        elif code // 10 in (4, 10):  # 40 to 49, and the bright colours from 100
            style = replace(style, background=_colour(code % 10, codes))
    return style


def _colour(digit: int, codes: Iterator[int]) -> int | None:
    """Return one of the eight base colours, or None for the default.

    The digit 8 says that the next codes give a colour of a wider palette. That becomes the nearest base colour, so
    that no text can be made invisible.
    """
    if digit < 8:
        return digit
    if digit == 9:
        return None
    is_rgb = next(codes, 5) == 2
    if is_rgb:
        return _nearest_base_colour(red=next(codes, 0), green=next(codes, 0), blue=next(codes, 0))
    return _from_256_colours(next(codes, WHITE))


def _from_256_colours(index: int) -> int:
    """The palette has 16 basic colours, then a cube with 6 levels of red, green and blue, and then greys."""
    if index < 16:
        return index % 8
    if index >= 232:
        return WHITE
    in_cube = index - 16
    return _nearest_base_colour(red=in_cube // 36, green=in_cube // 6 % 6, blue=in_cube % 6)


def _nearest_base_colour(*, red: int, green: int, blue: int) -> int:
    hue, saturation, _ = colorsys.rgb_to_hsv(red, green, blue)
    if saturation <= 0.25:
        return WHITE
    return COLOURS_BY_HUE[round(hue * 6) % 6]
