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


@dataclass(frozen=True)
class Style:
    foreground: int | None = None
    background: int | None = None
    flags: frozenset[str] = frozenset()

    def wrap(self, text: str, show: Callable[[str], str]) -> str:
        html = show(text.translate(CONTROL_PICTURES))
        colours = (("fg", self.foreground), ("bg", self.background))
        names = [*(f"{layer}-{colour}" for layer, colour in colours if colour is not None), *sorted(self.flags)]
        return f'<span class="{" ".join(f"ansi-{name}" for name in names)}">{html}</span>' if names else html


def split_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def plain(text: str) -> str:
    return ESCAPE.sub("", text)


def html_lines(lines: list[str], *, show: Callable[[str], str] = escape) -> list[SafeString]:
    """`show` turns a piece of plain text into HTML."""
    style, rendered = Style(), []
    for line in lines:
        parts: list[str] = []
        returned = False
        for text, arguments in _pieces(line):
            for index, segment in enumerate(text.split("\r")):
                returned = returned or index > 0
                if segment:
                    # A progress bar returns to the line's start and draws again. Keep its last state.
                    if returned:
                        parts, returned = [], False
                    parts.append(style.wrap(segment, show))
            if arguments is not None:
                style = _restyled(style, arguments)
        rendered.append(mark_safe("".join(parts)))
    return rendered


def _pieces(line: str) -> Iterator[tuple[str, str | None]]:
    """Each run of text, with the arguments of the colour sequence after it, if it is one."""
    start = 0
    for match in ESCAPE.finditer(line):
        yield line[start : match.start()], match["arguments"] if match["final"] == "m" else None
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
        elif code // 10 in (3, 9):
            style = replace(style, foreground=_colour(code % 10, codes))
        elif code // 10 in (4, 10):
            style = replace(style, background=_colour(code % 10, codes))
    return style


def _colour(digit: int, codes: Iterator[int]) -> int | None:
    """One of the eight base colours. Wider palettes map to the nearest, so no text can be made invisible."""
    if digit != 8:
        return digit if digit < 8 else None
    if next(codes, 5) == 2:
        red, green, blue = (next(codes, 0) for _ in range(3))
    elif (index := next(codes, 7)) < 16:
        return index % 8
    elif index < 232:
        red, green, blue = (index - 16) // 36, (index - 16) // 6 % 6, (index - 16) % 6
    else:
        return 7
    hue, saturation, _ = colorsys.rgb_to_hsv(red, green, blue)
    return COLOURS_BY_HUE[round(hue * 6) % 6] if saturation > 0.25 else 7
