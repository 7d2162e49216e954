"""Parsing git's config files."""

import re
from collections.abc import Iterator

_SPACE_AND_COMMENTS = re.compile(r"(?:\s+|[#;].*)*")
_SECTION = re.compile(r'\[([\w.-]+)(?:\s+"((?:\\.|[^"\\\n])*)")?\]')
_NAME = re.compile(r"(?P<name>[A-Za-z][\w-]*)[ \t]*(?P<equals>=)?")
_VALUE = re.compile(r'(?:\\[\s\S]|"(?:\\[\s\S]|[^"\\\n])*"|[^"\\\n#;])*')
_ESCAPE_OR_QUOTE = re.compile(r'\\([\s\S])|"')
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}


def settings_in(text: str) -> Iterator[tuple[str, str]]:
    """Yield each key, in lower case, with its value. Raise ValueError at the first text that is not git's syntax."""
    for section, name, value in entries_in(text):
        yield f"{section}.{name}".lower(), value


def entries_in(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield each setting's section, name and value, in the case that they are written in."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    section = ""
    position = _skip(_SPACE_AND_COMMENTS, text, 0)
    while position < len(text):
        if header := _SECTION.match(text, position):
            section = ".".join(part for part in header.groups() if part)
            position = header.end()
        elif setting := _NAME.match(text, position):
            position = setting.end()
            if setting["equals"]:
                position = _skip(_VALUE, text, position)
            raw_value = text[setting.end() : position].strip()
            yield section, setting["name"], _ESCAPE_OR_QUOTE.sub(_unescape, raw_value)
        else:
            raise ValueError("It is not a git config file.")
        position = _skip(_SPACE_AND_COMMENTS, text, position)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _unescape(found: re.Match[str]) -> str:
    escaped = found[1]
    if escaped is None:  # it is a quote, which is no part of the value
        return ""
    return _ESCAPES.get(escaped, escaped)
