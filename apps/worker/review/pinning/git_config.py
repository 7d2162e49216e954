"""Reading git's config files."""

import re
from collections.abc import Iterator

_BLANK = re.compile(r"(?:\s+|[#;].*)*")
_SECTION = re.compile(r'\[([\w.-]+)(?:\s+"((?:\\.|[^"\\\n])*)")?\]')
_NAME = re.compile(r"([A-Za-z][\w-]*)[ \t]*(=)?")
_VALUE = re.compile(r'(?:\\[\s\S]|"(?:\\[\s\S]|[^"\\\n])*"|[^"\\\n#;])*')
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}


def settings_in(text: str) -> Iterator[tuple[str, str]]:
    """Yields each key, in lower case, with its value. Raises ValueError where it can't go on."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    section = ""
    position = 0
    while (position := _end_of(_BLANK, text, position)) < len(text):
        if header := _SECTION.match(text, position):
            section = ".".join(filter(None, header.groups()))
            position = header.end()
        elif name := _NAME.match(text, position):
            position = _end_of(_VALUE, text, name.end()) if name[2] else name.end()
            yield f"{section}.{name[1]}".lower(), _unquoted(text[name.end() : position].strip())
        else:
            raise ValueError("It is not a git config file.")


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _unquoted(value: str) -> str:
    return re.sub(r'\\([\s\S])|"', lambda found: _ESCAPES.get(found[1], found[1]) if found[1] else "", value)
