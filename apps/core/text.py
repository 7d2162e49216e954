"""Hygiene for text and bytes that came from outside."""

import re
from typing import Any

_SURROGATES = re.compile("[\ud800-\udfff]")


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
            length = 2 if byte < 0xE0 else 3 if byte < 0xF0 else 4
            return data[:-back] if back < length else data
    return data


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def cut_mark(*, omitted: int, total: int) -> bytes:
    return f"\n[... {omitted} bytes omitted; the output was {total} bytes in all ...]\n".encode()
