"""Undoing escapes: those of JSON, Python, URLs, HTML and mail, and a terminal's colours."""

import binascii
import functools
import html
import re
from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

MAX_NESTED_ESCAPES = 3  # as in a URL inside JSON inside JSON
HEX = "[0-9a-fA-F]"
# Mail escapes no ASCII letter or digit. "=80" or "=2024" starts an escape only by chance, as in "port=8080".
QUOTED_BYTE = r"(?:[023][A-F]|[57][B-F]|(?:[A-F][0-9A-F]|[89][A-F]|09|20|22|27|40)(?!\d))"
ENCODED_WORD = r"\?[\w*-]{1,30}\?[bBqQ]\?[!->@-~]{0,2000}\?="  # of a mail's header, by RFC 2047
# For each character that starts an escape, the pattern of the rest
ESCAPE_ENDINGS = {
    "\\": rf"""u{HEX}{{4}}(?:\\u[dD][c-fC-F]{HEX}{{2}})?|x{HEX}{{2}}|[23][0-7]{{2}}|["'\\/nrt]""",
    "%": rf"{HEX}{{2}}",
    "&": rf"(?:#\d{{1,7}}|#[xX]{HEX}{{1,6}}|[a-zA-Z]{{2,8}});",
    "\x1b": r"\[[\d;]{0,20}[mK]",  # a terminal's colour
    "=": rf"\r?\n|{ENCODED_WORD}(?:\s{{1,20}}(?==\?))?|{QUOTED_BYTE}(?:={HEX}{{2}}){{0,100}}|[89]\d(?==|[a-z]{{2}})",
}
# Each is far quicker to look for alone, since `re` skips to its first character.
ESCAPES = {
    start.encode(): re.compile(f"{re.escape(start)}(?:{ending})".encode()) for start, ending in ESCAPE_ENDINGS.items()
}
OF_MAIL = b"="
NOT_OF_MAIL = [kind for kind in ESCAPES if kind != OF_MAIL]
SHORT_ESCAPES = {b"\\n": b"\n", b"\\r": b"\r", b"\\t": b"\t"}


def kinds_in(data: bytes, kinds: Iterable[bytes] = ESCAPES) -> tuple[bytes, ...]:
    """Return those kinds of escape that the data has, each as the character that starts it."""
    return tuple(kind for kind in kinds if kind in data and ESCAPES[kind].search(data))


def fully_unescaped(data: bytes, kinds: Iterable[bytes] = ESCAPES) -> bytes:
    for _ in range(MAX_NESTED_ESCAPES):
        present = kinds_in(data, kinds)
        if not present:
            break
        data = unescape(data, present)
    return data


def unescape(data: bytes, kinds: tuple[bytes, ...]) -> bytes:
    """Undo one layer of escapes. An escaped byte stays a byte, so the result may be in a legacy encoding."""
    parts = _pattern_for(kinds).split(data)
    meanings = {escape: _meaning(escape) for escape in set(parts[1::2])}
    parts[1::2] = map(meanings.__getitem__, parts[1::2])
    return b"".join(parts)


@functools.cache
def _pattern_for(kinds: tuple[bytes, ...]) -> re.Pattern[bytes]:
    return re.compile(b"(" + b"|".join(ESCAPES[kind].pattern for kind in kinds) + b")")


def _meaning(escape: bytes) -> bytes:
    if escape.startswith(b"\\u"):
        return bytes.fromhex(escape.decode().replace("\\u", "")).decode("utf-16-be", errors="replace").encode()
    if escape.startswith(b"\\x"):
        return bytes([int(escape[2:], 16)])
    if escape.startswith(b"\\"):
        if escape[1:].isdigit():  # as git and C write bytes
            return bytes([int(escape[1:], 8)])
        return SHORT_ESCAPES.get(escape, escape[1:])
    if escape.startswith(b"%"):
        return unquote_to_bytes(escape)
    if escape.startswith(b"&"):
        return html.unescape(escape.decode()).encode()
    if escape.startswith(b"=?"):
        return _decode_word(escape)
    if escape.startswith(b"="):
        return binascii.a2b_qp(escape)
    return b""  # a terminal's colour


def _decode_word(word: bytes) -> bytes:
    _, charset, encoding, encoded, _ = word.split(b"?")
    try:
        is_base64 = encoding in b"bB"
        data = binascii.a2b_base64(encoded + b"==") if is_base64 else binascii.a2b_qp(encoded, header=True)
    except binascii.Error:
        return encoded
    try:
        return data.decode(charset.decode().partition("*")[0]).encode()
    except (LookupError, ValueError):
        return data  # a character may be split between two words
