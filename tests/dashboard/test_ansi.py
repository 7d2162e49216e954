import pytest

from apps.dashboard.ansi import html_lines, plain


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("\x1b[1;31m<b>\x1b[0m.", ['<span class="ansi-fg-1 ansi-bold">&lt;b&gt;</span>.']),
        ("\x1b[32ma\nb\x1b[mc", ['<span class="ansi-fg-2">a</span>', '<span class="ansi-fg-2">b</span>c']),
        ("\x1b[38;5;196ma\x1b[38;2;0;0;255mb", ['<span class="ansi-fg-1">a</span><span class="ansi-fg-4">b</span>']),
        ("10%\r50%\r\x1b[K100%\r", ["100%"]),
        ("\x1b]8;;javascript:x\x07link\x1b]8;;\x07", ["link"]),
        ("\x1b[8mconcealed\x1b[2J", ["concealed"]),
        ("\0\x1b[", ["␀␛["]),
        ("\x1b[38m\x1b[38;2ma", ['<span class="ansi-fg-7">a</span>']),
    ],
)
def test_output_becomes_safe_html(text, html):
    assert html_lines(text.split("\n")) == html


def test_plain_text_has_no_colours():
    assert plain("a\x1b[31mb\x1b[0m") == "ab"
