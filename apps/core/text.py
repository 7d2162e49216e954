"""Decoding, cleaning and shortening text that came from outside."""

import re
from typing import Any

import regex

_SURROGATES = re.compile("[\ud800-\udfff]")
# Controls, separators, what Unicode tells a renderer to draw as nothing, and the blank Braille pattern
HIDDEN_CHARACTER = regex.compile(r"[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ \t\n]]", regex.VERSION1)


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can spell but UTF-8 can't."""
    return _SURROGATES.sub("\ufffd", text)


def well_formed_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {well_formed(key): well_formed_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [well_formed_json(item) for item in value]
    return well_formed(value) if isinstance(value, str) else value


def decode(data: bytes) -> str:
    return data.decode(errors="replace")


def whole_characters(data: bytes) -> bytes:
    """Drop a UTF-8 sequence that is cut short at the end."""
    for back, byte in enumerate(reversed(data[-3:]), start=1):
        if byte < 0x80:
            break
        if byte >= 0xC0:
            return data[:-back] if back < _sequence_length(byte) else data
    return data


def _sequence_length(first_byte: int) -> int:
    if first_byte < 0xE0:
        return 2
    if first_byte < 0xF0:
        return 3
    return 4


def is_hidden(char: str) -> bool:
    """Return whether the character could make a text read differently from how it runs."""
    return bool(HIDDEN_CHARACTER.match(char))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def omission_marker(*, omitted: int, total: int) -> bytes:
    return f"\n[... {omitted} bytes omitted; the output was {total} bytes in all ...]\n".encode()


def format_duration(seconds: int) -> str:
    """Return a duration in the largest unit that divides it, such as "2 hours" or "90 seconds"."""
    if seconds % 3600 == 0:
        return _with_unit(seconds // 3600, "hour")
    if seconds % 60 == 0:
        return _with_unit(seconds // 60, "minute")
    return _with_unit(seconds, "second")


def _with_unit(count: int, unit: str) -> str:
    return f"1 {unit}" if count == 1 else f"{count:,} {unit}s"
