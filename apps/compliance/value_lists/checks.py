"""Telling the officer which values can't be looked for, and which look wrong."""

import re

from apps.compliance.search.folding import fold
from apps.compliance.trace.request import MAX_VALUE_LENGTH, is_too_short

# How the later bytes of a letter in UTF-8 look once a program has taken them for Windows text
LATER_BYTES = bytes(range(0x80, 0xC0)).decode("cp1252", errors="ignore")
FAULTS = {
    r"(?i)\d([.,]\d{1,17})?E\+\d\d": (
        "A spreadsheet has rounded this long number. Format its column as text, and enter the number again."
    ),
    r"#([A-Z/0_ ]+[!?]|N/A|NV)|#{3,}": "The cell shows an error, or has a formula that was never calculated.",
    r".*[\0\ufffd].*": "A character of it was lost before it came here. Type it again.",
}
DOUBTS = {
    r".*(\w\?+\w|(?<!\S)\?+\w|\w\?+(?!\S)).*|[? ]+": "A question mark may stand for a letter that was lost in saving.",
    rf".*([ÃÅÄÐÑ][{LATER_BYTES}]|â€).*": "Its letters look garbled.",
    r".*(</?\w+/?>|&#?\w+(;|$)|\x1b\[|\*\*\w).*": "It has markup in it, which is looked for as a part of it.",
    r"(?i)n/a|n\.a\.|null|none|nan|unknown|true|false|[\W_]+": "It may not be about a person, and would match a lot.",
}
# These are fine as values, but they don't belong to one person alone.
CAUTIONS = {
    r"\d{1,6}": "So short a number also matches other things, such as prices and tables in code. Check its hits.",
    r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4}": "A date also matches other things of that day. Check its hits.",
    r"[ -~]{1,4}": "It is so short that it also matches other things. Check its hits.",
    # The range has the scripts that put a space between a first name and a surname, from Latin to Arabic.
    r"(?:(?=[^\W\d_])[A-\u06ff\u1e00-\u1fff])+": "One word alone also matches other people. Check its hits.",
}


def fault_of(value: str) -> str:
    """Return why the value can't be looked for, or "" if it can."""
    if len(value) > MAX_VALUE_LENGTH:
        return f"It has over {MAX_VALUE_LENGTH} characters. Type the part that identifies the person."
    if is_too_short(value) or not fold(value).strip():
        return "It is so short that it would be found almost everywhere."
    return _first_match(FAULTS, value)


def doubt_about(value: str) -> str:
    return _first_match(DOUBTS, value)


def caution_about(value: str) -> str:
    return _first_match(CAUTIONS, value)


def _first_match(sentences: dict[str, str], value: str) -> str:
    for pattern, sentence in sentences.items():
        if re.fullmatch(pattern, value):
            return sentence
    return ""
