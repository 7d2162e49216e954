"""Naming a spreadsheet's cells, and writing their numbers as a person would type them."""

import datetime
import functools
import re

DATE_FORMATS = {*range(14, 23), *range(27, 37), *range(50, 59)}  # the numbers of those that Excel has built in
FORMAT_TOKEN = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]|[_*].|.')
SECONDS_PER_DAY = 86_400


@functools.lru_cache(maxsize=1024)
def column_name(column: int) -> str:
    """Return the letters of a column, counted from 0."""
    earlier, letter = divmod(column, 26)
    return (column_name(earlier - 1) if earlier else "") + chr(ord("A") + letter)


def cell_place(row: int, column: int, sheet: str) -> str:
    return f"cell {column_name(column)}{row + 1} of the sheet {sheet}"


def number_text(number: float) -> str:
    """Write a phone number or an id in full, with no exponent and no ".0"."""
    if number.is_integer() and abs(number) < 1e21:
        return str(int(number))
    return f"{number:.15g}"


def stored_number_text(stored: str) -> str:
    if stored.isdigit():
        return stored
    try:
        return number_text(float(stored))
    except ValueError:
        return stored


@functools.lru_cache(maxsize=1024)
def is_date_format(code: str) -> bool:
    return any(token in ("d", "y") for token in FORMAT_TOKEN.findall(code.lower()))


def date_text(days: str, epoch: datetime.datetime) -> str | None:
    try:
        moment = epoch + datetime.timedelta(seconds=round(float(days) * SECONDS_PER_DAY))
    except (ValueError, OverflowError):
        return None
    return str(moment).removesuffix(" 00:00:00")


def masked(digits: str, code: str) -> str | None:
    """Return a whole number as a format such as 00000 or "+"00 000 0000000 shows it, or None for another format."""
    tokens = FORMAT_TOKEN.findall(code.split(";")[0])
    if not digits.isdigit() or "0" not in tokens or {".", ",", "%", "E", "/"}.intersection(tokens):
        return None
    first_digit = min(index for index, token in enumerate(tokens) if token in ("0", "#"))
    remaining = list(digits)
    shown = []
    for index, token in reversed(list(enumerate(tokens))):
        if token in ("0", "#"):
            shown.append(remaining.pop() if remaining else token.strip("#"))
            if index == first_digit:
                shown.append("".join(remaining))
        elif token[0] not in "[_*":
            shown.append(token.strip('"').removeprefix("\\"))
    return "".join(reversed(shown))
