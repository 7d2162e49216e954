"""The texts that some bytes may stand for."""

import binascii
import html
import itertools
import re
import string
from collections.abc import Iterator
from urllib.parse import unquote

from apps.core.text import decode_saved

APART = "\0"  # between texts that were not neighbours
ROUNDS = 3  # as in a URL inside JSON inside JSON
HEX = "[0-9a-fA-F]"
# What follows each first character. Only a pattern that starts with a set of those is skipped through quickly.
ENDINGS = {
    r"\\": rf"""u{HEX}{{4}}(?:\\u{HEX}{{4}})*|x{HEX}{{2}}(?:\\x{HEX}{{2}})*|["'\\/nrt]""",
    "%": rf"{HEX}{{2}}(?:%{HEX}{{2}})*",
    "&": rf"(?:#\d{{1,7}}|#x{HEX}{{1,6}}|[a-zA-Z]{{2,8}});",
    r"\x1b": r"\[[\d;]{0,20}[mK]",  # a terminal's colour
    # Office formats split a paragraph's text wherever its style or its revision changes.
    "<": r"/(?:[wa]:)?t></(?:[wa]:)?r>(?:<(?!/(?:[wa]:p|si)>)[^<>]{1,300}>){1,30}?<(?:[wa]:)?t(?: [^<>]{0,50})?>",
}
ESCAPES = re.compile(f"[{''.join(ENDINGS)}](?:{'|'.join(f'(?<={key})(?:{end})' for key, end in ENDINGS.items())})")
MARKS = ("\\", "%", "&", "\x1b", "t></")
INDENTATION = re.compile(rb"\n[ \t]+")
SHORT_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
ALPHABET = (string.ascii_letters + string.digits + "+/-_").encode()
IS_BASE64 = bytes(ord("y" if byte in ALPHABET else "n") for byte in range(256))
FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Decoder:
    def __init__(self, *, shortest: int, reach: int, is_ascii: bool) -> None:
        """What is sought has at least `shortest` characters, and with its context at most `reach`."""
        self._run, self._reach = b"y" * (shortest * 4 // 3), reach
        self._is_ascii = is_ascii

    def readings(self, data: bytes) -> Iterator[tuple[str, str]]:
        """Each with the name of its encoding."""
        yield "", (text := data.decode(errors="replace"))
        if not self._is_ascii and "\ufffd" in text and (len(data) < 2**16 or "\ufffd" in text[4:-4]):
            yield "", data.decode("cp1252", errors="replace")
        yield from self._from_base64(data)
        unescaped = ""
        for unescaped in self._unescapings(text):
            yield "escaped", unescaped
        yield from self._from_base64(unescaped.encode())

    def _unescapings(self, text: str) -> Iterator[str]:
        for _ in range(ROUNDS):
            if not (text := ESCAPES.sub(_unescaped, self._around_escapes(text))):
                break
            yield text

    def _around_escapes(self, text: str) -> str:
        if not any(mark in text for mark in MARKS):
            return ""
        spans: list[list[int]] = []
        for start, end in map(re.Match.span, ESCAPES.finditer(text)):
            if spans and start - spans[-1][1] <= 2 * self._reach:
                spans[-1][1] = end
            else:
                spans.append([start, end])
        return APART.join(text[max(0, start - self._reach) : end + self._reach] for start, end in spans)

    def _from_base64(self, data: bytes) -> Iterator[tuple[str, str]]:
        """A run can start anywhere in a group of four, so it is decoded four ways."""
        data = INDENTATION.sub(b"", data).translate(FROM_URL_SAFE, b"\r\n")
        kinds, runs, end = data.translate(IS_BASE64) + b"n", [], 0
        while (start := kinds.find(self._run, end)) >= 0:
            end = kinds.find(b"n", start)
            runs.append(data[start:end] + b"A" * (8 - (end - start) % 4))
        joined = b"".join(runs)
        for shift in range(4 if runs else 0):
            text = binascii.a2b_base64(joined[shift:] + b"A" * shift).decode(errors="replace")
            yield from (("base64", each) for each in itertools.chain([text], self._unescapings(text)))


def _unescaped(found: re.Match[str]) -> str:
    escape = found[0]
    if escape.startswith("\\u"):
        return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be", errors="replace")
    if escape.startswith("\\x"):
        return decode_saved(bytes.fromhex(escape.replace("\\x", "")))
    if escape[0] == "\\":
        return SHORT_ESCAPES.get(escape[1], escape[1])
    return unquote(escape) if escape[0] == "%" else html.unescape(escape) if escape[0] == "&" else ""
