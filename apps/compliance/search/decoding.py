"""Undoing the encodings that can hide a value from a search: escapes, base64 and Windows' character set.

A reading is one text that some bytes may stand for. Every searched byte passes through here, so only the parts that
look encoded are decoded.
"""

import binascii
import html
import re
import string
from collections.abc import Iterator
from urllib.parse import unquote

from apps.core.text import decode_text_file

SEPARATOR = "\0"  # between texts that were not neighbours
MAX_NESTED_ESCAPES = 3  # as in a URL inside JSON inside JSON
HEX = "[0-9a-fA-F]"
# For each character that starts an escape, the pattern of the rest
ESCAPE_ENDINGS = {
    r"\\": rf"""u{HEX}{{4}}(?:\\u{HEX}{{4}})*|x{HEX}{{2}}(?:\\x{HEX}{{2}})*|["'\\/nrt]""",
    "%": rf"{HEX}{{2}}(?:%{HEX}{{2}})*",
    "&": rf"(?:#\d{{1,7}}|#x{HEX}{{1,6}}|[a-zA-Z]{{2,8}});",
    r"\x1b": r"\[[\d;]{0,20}[mK]",  # a terminal's colour
    # Office formats split a paragraph's text wherever its style or its revision changes.
    "<": r"/(?:[wa]:)?t></(?:[wa]:)?r>(?:<(?!/(?:[wa]:p|si)>)[^<>]{1,300}>){1,30}?<(?:[wa]:)?t(?: [^<>]{0,50})?>",
}
# The pattern starts with a set of the first characters, because `re` skips through text quickly only then.
ANY_ESCAPE_START = f"[{''.join(ESCAPE_ENDINGS)}]"
ANY_ESCAPE_ENDING = "|".join(f"(?<={start})(?:{ending})" for start, ending in ESCAPE_ENDINGS.items())
ESCAPES = re.compile(f"{ANY_ESCAPE_START}(?:{ANY_ESCAPE_ENDING})")
ESCAPE_MARKS = ("\\", "%", "&", "\x1b", "t></")  # a text with none of these has no escape
SHORT_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
INDENTATION = re.compile(rb"\n[ \t]+")
BASE64_ALPHABET = (string.ascii_letters + string.digits + "+/-_").encode()
# This table translates each byte of that alphabet to "y" and any other to "n", so that `find` can locate stretches.
IS_BASE64 = bytes(ord("y" if byte in BASE64_ALPHABET else "n") for byte in range(256))
FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Decoder:
    def __init__(self, *, shortest: int, reach: int, is_ascii: bool) -> None:
        """Prepare for values that have at least `shortest` characters, and with their context at most `reach`."""
        self._shortest_base64 = b"y" * (shortest * 4 // 3)
        self._reach = reach
        self._is_ascii = is_ascii

    def readings(self, data: bytes) -> Iterator[tuple[str, str]]:
        """Yield the name of each encoding that may apply ("" for none), with the text that it gives."""
        text = data.decode(errors="replace")
        yield "", text
        if not self._is_ascii and _is_invalid_utf8(data, text):
            yield "", data.decode("cp1252", errors="replace")
        yield from self._base64_readings(data)
        unescaped = ""
        for unescaped in self._unescape_repeatedly(text):
            yield "escaped", unescaped
        yield from self._base64_readings(unescaped.encode())

    def _unescape_repeatedly(self, text: str) -> Iterator[str]:
        for _ in range(MAX_NESTED_ESCAPES):
            text = ESCAPES.sub(_unescape, self._around_escapes(text))
            if not text:
                break
            yield text

    def _around_escapes(self, text: str) -> str:
        """Return only the parts of the text that are within reach of an escape."""
        if not any(mark in text for mark in ESCAPE_MARKS):
            return ""
        spans: list[list[int]] = []
        for escape in ESCAPES.finditer(text):
            start, end = escape.span()
            if spans and start - spans[-1][1] <= 2 * self._reach:
                spans[-1][1] = end
            else:
                spans.append([start, end])
        return SEPARATOR.join(text[max(0, start - self._reach) : end + self._reach] for start, end in spans)

    def _base64_readings(self, data: bytes) -> Iterator[tuple[str, str]]:
        """Decode the data's base64 four ways, since it can start anywhere in a group of four characters."""
        encoded = self._base64_stretches(data)
        if not encoded:
            return
        for shift in range(4):
            text = binascii.a2b_base64(encoded[shift:] + b"A" * shift).decode(errors="replace")
            yield "base64", text
            for unescaped in self._unescape_repeatedly(text):
                yield "base64", unescaped

    def _base64_stretches(self, data: bytes) -> bytes:
        """Return the stretches of base64 characters that are long enough to hold a value, joined."""
        data = INDENTATION.sub(b"", data).translate(FROM_URL_SAFE, delete=b"\r\n")
        is_base64 = data.translate(IS_BASE64) + b"n"
        stretches = []
        end = 0
        while (start := is_base64.find(self._shortest_base64, end)) >= 0:
            end = is_base64.find(b"n", start)
            padding = b"A" * (8 - (end - start) % 4)  # fills the last group, and decodes to SEPARATOR
            stretches.append(data[start:end] + padding)
        return b"".join(stretches)


def _is_invalid_utf8(data: bytes, text: str) -> bool:
    """Look for replacement characters, but not at the ends of large data, which may be cut inside a character."""
    if len(data) >= 2**16:
        text = text[4:-4]
    return "\ufffd" in text


def _unescape(match: re.Match[str]) -> str:
    escape = match[0]
    if escape.startswith("\\u"):
        return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be", errors="replace")
    if escape.startswith("\\x"):
        return decode_text_file(bytes.fromhex(escape.replace("\\x", "")))
    if escape.startswith("\\"):
        return SHORT_ESCAPES.get(escape[1], escape[1])
    if escape.startswith("%"):
        return unquote(escape)
    if escape.startswith("&"):
        return html.unescape(escape)
    return ""  # a terminal's colour, or an office format's markup
