"""Finding the values in one cell, without what spreadsheets and mail programs put around them."""

import re

from apps.core.host_names import is_address, trimmed

ADDRESS = r'[^\s<>()\[\],;:"/|@]{1,64}@[^\s<>()\[\],;:"/|@]{1,255}'
NAMED_ADDRESS = re.compile(rf"<(?:mailto:)?({ADDRESS})>")  # as in Jo Doe <jo@example.com>
WRAPPINGS = (
    r'="(.*)"',  # this and the next keep a spreadsheet from changing a value
    r"'([\d+=@-].*)",
    r"(?:mailto|tel):(\S+)",
    r'["“„]([^"“”]*)["”“]',
    r"['\u2018](.*)['\u2019]",
    r"[•*-] (.*)",  # this and the next are the marks of a list in a letter
    r"\d{1,4}[.)] ([^\W\d].*)",
    r"(\d{3,})[.,]00?",  # an id that a program took for a decimal number
)
GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([.,'\u2019 ])\d{3}(?:\1\d{3})*(?=(?:[.,]00?)?$)")
WITH_EXPONENT = re.compile(r"([1-9])[.,](\d+)[Ee]\+(\d{1,2})")
EXACT_DIGITS = 15  # all that a spreadsheet keeps
# Each way to split a cell also splits where those before it do.
SPLITS = {
    "lines": re.compile(r"[\r\n]"),
    "semicolons": re.compile(r"[\r\n;|]| / "),
    "commas": re.compile(rf"[\r\n;|,]| / |(?<!\S)\(?({ADDRESS})\)?(?!\S)"),
}


def values_in(cell: str, split: str | None = None) -> list[str]:
    """Return the cell's values. `split` is a key of SPLITS, and without it only email addresses are told apart."""
    parts = _separate_addresses(cell)
    if split in SPLITS:
        parts = [piece for part in parts for piece in SPLITS[split].split(_unwrapped(part)) if piece]
    values = [_unwrapped(" ".join(part.split())) for part in parts]
    return [value for value in values if value]


def plain_digits(value: str) -> str | None:
    """Return a number such as 4,711 without its separators. They may be a part of it, so both forms count."""
    grouped = GROUPED_DIGITS.match(value)
    if not grouped or is_address(value):
        return None
    return grouped[0].replace(grouped[1], "")


def _separate_addresses(cell: str) -> list[str]:
    """Split at the email addresses that plainly stand by themselves: in angle brackets, or among other addresses."""
    if "@" not in cell:
        return [cell]
    parts = []
    for part in NAMED_ADDRESS.split(cell):
        words = [word for word in re.split(r"[\s,;|]", part) if trimmed(word)]
        if all(re.fullmatch(ADDRESS, _unwrapped(word)) for word in words):
            parts += words
        else:
            parts.append(part)
    return parts


def _unwrapped(text: str) -> str:
    text = trimmed(trimmed(text).strip(",;"))
    for wrapping in WRAPPINGS:
        if match := re.fullmatch(wrapping, text):
            text = trimmed(match[1])
    return _written_out(text)


def _written_out(text: str) -> str:
    """Write 4.711E+03 as 4711. A number that has lost digits stays as it is, and the officer is told of it."""
    match = WITH_EXPONENT.fullmatch(text)
    if not match:
        return text
    first, rest, exponent = match.groups()
    length = int(exponent)
    if len(rest) < length or rest[length:].strip("0") or length >= EXACT_DIGITS:
        return text
    return first + rest[:length]
