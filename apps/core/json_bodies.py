"""Parsing JSON that a caller sent, within limits that are checked before they cost much."""

import codecs
import re
from typing import Any

import pydantic_core

from apps.core.errors import BadRequest, TooLarge

MAX_DEPTH = 100
MAX_ENTRIES = 100_000
MAX_STRINGS = 2 * MAX_ENTRIES  # an entry has at most a name and a value
# An entry begins after a comma, or after a bracket that isn't closed at once. Strings can hold both.
STRING_OR_ENTRY = re.compile(rb'(?P<string>"[^"]*")|,|[\[{](?!\s*[\]}])')


def parse_object(raw: bytes) -> dict[str, Any]:
    """Parse a JSON object. Raise ValueError if `raw` is anything else."""
    _require_few_entries(raw)
    # Unlike the standard library, this refuses lone surrogates, NaN and very deep nesting.
    parsed = pydantic_core.from_json(raw.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    if not isinstance(parsed, dict):
        raise ValueError("expected an object")
    _require_shallow(parsed)
    return parsed


def _require_few_entries(raw: bytes) -> None:
    """Count in the bytes, because an entry of three bytes takes about eighty once it is parsed."""
    if len(raw) <= MAX_ENTRIES:
        return
    without_escaped_quotes = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    strings = 0
    entries = 0
    for match in STRING_OR_ENTRY.finditer(without_escaped_quotes):
        if match.lastgroup == "string":
            strings += 1
        else:
            entries += 1
        if entries > MAX_ENTRIES or strings > MAX_STRINGS:
            raise TooLarge(f"The lists and objects of a request can have {MAX_ENTRIES:,} entries in all.")


def _require_shallow(parsed: dict[str, Any]) -> None:
    """Refuse deep nesting, because what is stored is nested further and must still parse."""
    level: list[Any] = [parsed]
    for _ in range(MAX_DEPTH):
        level = [inner for container in level for inner in _containers_in(container)]
        if not level:
            return
    raise BadRequest(f"The request body is nested over {MAX_DEPTH} deep.")


def _containers_in(container: dict[str, Any] | list[Any]) -> list[Any]:
    values = container.values() if isinstance(container, dict) else container
    return [value for value in values if isinstance(value, dict | list)]
