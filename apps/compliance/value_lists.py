"""Reading a list of values, as people paste one and as spreadsheets save one."""

import csv
import io
import itertools
import re
from dataclasses import dataclass

from apps.core.errors import BadRequest
from apps.core.hosts import trimmed
from apps.core.text import decode_saved

MAX_FILE_BYTES = 2**20
MAX_COLUMNS = 50
MAX_CELLS = 60_000
CELL = re.compile(r"[^\r\n\t,;]+")
HEADING = re.compile(
    r"((customer|user|client|account|contact|first|last|full|given|family|work|home|mobile|order)s?[ _-]?)?"
    r"(e-?mails?|mail|ids?|names?|values?|phones?|numbers?|address(es)?|reference|identifier|customers?|users?)"
    r"([ _-]?(address(es)?|adresse|number|id))?:?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Column:
    heading: str
    values: list[str]


def from_file(content: bytes) -> list[Column]:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise BadRequest("This is a workbook. In the spreadsheet, save it as CSV.")
    if len(content) > MAX_FILE_BYTES or "\0" in (text := decode_saved(content)):
        raise BadRequest("The file must be CSV or plain text, of at most 1 MiB.")
    _require_few_cells(text)
    if declared := re.match(r'"?sep=(.)"?[\r\n]+', text):
        return _columns(_rows(text[declared.end() :], declared[1]))
    # The one that splits the most rows. A decimal comma doesn't beat a semicolon.
    delimiter = max("\t;,", key=lambda each: sum(len(row) > 1 for row in _rows(text, each, strict=False)))
    return _columns(_rows(text, delimiter))


def from_pasted(text: str) -> list[Column]:
    """A line is one value, unless it has a spreadsheet's tabs, or is a list of email addresses."""
    _require_few_cells(text)
    if "\t" in text.strip():
        return _columns(_rows(text, "\t"))
    lines = [line for line in re.split(r"[\r\n]", text) if trimmed(line)]
    typed = _columns([[value] for line in lines for value in _addresses(line)])
    values = [value for column in typed for value in column.values]
    if not any(re.search("[,;]", value) for value in values):
        return typed
    # "1001, 1002" is two values and "Doe, Jane" is one, so the person chooses.
    parts = filter(None, (_cell(part) for value in values for part in re.split("[,;]", value)))
    return [Column("As typed", values), Column("Split at commas", list(dict.fromkeys(parts)))]


def _require_few_cells(text: str) -> None:
    if any(itertools.islice(CELL.finditer(text), MAX_CELLS, None)):
        raise BadRequest(f"The list has over {MAX_CELLS:,} cells. Keep only the values to search for.")


def _addresses(line: str) -> list[str]:
    for separator in (r"[,;\s]", r"[,;]"):
        parts = list(filter(trimmed, re.split(separator, line)))
        if all("@" in part for part in parts):
            return parts
    return [line]


def _rows(text: str, delimiter: str, *, strict: bool = True) -> list[list[str]]:
    try:
        return list(
            csv.reader(
                io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=strict
            )
        )
    except (csv.Error, ValueError):
        raise BadRequest("The file can't be read as CSV. A quotation mark may be left open.") from None


def _columns(rows: list[list[str]]) -> list[Column]:
    rows = [cells for row in rows if any(row) and any(cells := [text and _cell(text) for text in row])]
    filled = sorted({number for row in rows for number, cell in enumerate(row) if cell})
    width = len(filled)
    if width > MAX_COLUMNS:
        raise BadRequest(f"The list has over {MAX_COLUMNS} columns. Keep those to search for.")
    rows = _without_title([[row[number] if number < len(row) else "" for number in filled] for row in rows])
    headings = rows.pop(0) if _has_heading(rows) else [""] * width
    listed = ([row[number] for row in rows if row[number]] for number in range(width))
    return [Column(heading, list(dict.fromkeys(each))) for heading, each in zip(headings, listed, strict=True) if each]


def _without_title(rows: list[list[str]]) -> list[list[str]]:
    """A report has a few lines of one cell each above its headings."""
    start = next((number for number, row in enumerate(rows[:6]) if sum(map(bool, row)) > 1), 0)
    return rows[start:] if start and any(map(HEADING.fullmatch, rows[start])) else rows


def _has_heading(rows: list[list[str]]) -> bool:
    """In one column only a well-known word counts: the first value must not get lost."""
    if len(rows) < 2:
        return False
    first, second = (bool(re.search(r"[\d@]", " ".join(row))) for row in rows[:2])
    return any(map(HEADING.fullmatch, rows[0])) or (len(rows[0]) > 1 and second and not first)


def _cell(text: str) -> str:
    """Without what keeps a spreadsheet from changing it, and what a mail program puts around an address."""
    text = " ".join(trimmed(text).split())
    wrappings = (r'="(.*)"', r"'([\d+=@-].*)", r"[^<>]*<(\S+@\S+)>", r"mailto:(\S+)", r'["“](.*)["”]')
    return next((match[1] for each in wrappings if (match := re.fullmatch(each, text))), text)
