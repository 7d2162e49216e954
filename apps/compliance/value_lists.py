"""Reading a list of values, as people paste one and as spreadsheets save one."""

import csv
import io
import itertools
import re
from dataclasses import dataclass

from apps.core.errors import BadRequest
from apps.core.host_names import trimmed
from apps.core.text import decode_text_file

MAX_FILE_BYTES = 2**20
MAX_COLUMNS = 50
MAX_CELLS = 60_000
MAX_TITLE_LINES = 5
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # of .xlsx or .ods, and of .xls
DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[\r\n]+')  # Excel's optional first line
WRAPPINGS = (
    r'="(.*)"',  # this and the next keep a spreadsheet from changing a value
    r"'([\d+=@-].*)",
    r"[^<>]*<(\S+@\S+)>",  # a mail program puts this or the next around an address
    r"mailto:(\S+)",
    r'["“](.*)["”]',
)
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
    if content.startswith(WORKBOOK_SIGNATURES):
        raise BadRequest("This is a workbook. In the spreadsheet, save it as CSV.")
    text = _decode_text_file(content)
    _require_few_cells(text)
    if declared := DECLARED_DELIMITER.match(text):
        return _to_columns(_parse_rows(text[declared.end() :], declared[1]))
    return _to_columns(_parse_rows(text, _guess_delimiter(text)))


def from_pasted(text: str) -> list[Column]:
    """Read each line as one value, unless the text has a spreadsheet's tabs or the line lists email addresses."""
    _require_few_cells(text)
    if "\t" in text.strip():
        return _to_columns(_parse_rows(text, "\t"))
    rows = []
    for line in re.split(r"[\r\n]", text):
        if trimmed(line):
            rows += [[value] for value in _split_addresses(line)]
    columns = _to_columns(rows)
    values = [value for column in columns for value in column.values]
    if not any(re.search("[,;]", value) for value in values):
        return columns
    # "1001, 1002" is two values and "Doe, Jane" is one, so the person chooses.
    parts = []
    for value in values:
        parts += [_clean_cell(part) for part in re.split("[,;]", value)]
    return [Column("As typed", values), Column("Split at commas", _distinct_values(parts))]


def _decode_text_file(content: bytes) -> str:
    if len(content) <= MAX_FILE_BYTES:
        text = decode_text_file(content)
        if "\0" not in text:
            return text
    raise BadRequest("The file must be CSV or plain text, of at most 1 MiB.")


def _require_few_cells(text: str) -> None:
    cells_past_the_limit = itertools.islice(CELL.finditer(text), MAX_CELLS, None)
    if any(cells_past_the_limit):
        raise BadRequest(f"The list has over {MAX_CELLS:,} cells. Keep only the values to search for.")


def _guess_delimiter(text: str) -> str:
    """Return the delimiter that splits the most rows. The comma loses a tie, because it may be a decimal comma."""

    def rows_split_by(delimiter: str) -> int:
        return len([row for row in _parse_rows(text, delimiter, strict=False) if len(row) > 1])

    return max(("\t", ";", ","), key=rows_split_by)


def _split_addresses(line: str) -> list[str]:
    """Return the line's email addresses if it has nothing else, and otherwise the whole line."""
    for separator in (r"[,;\s]", r"[,;]"):
        parts = [part for part in re.split(separator, line) if trimmed(part)]
        if all("@" in part for part in parts):
            return parts
    return [line]


def _parse_rows(text: str, delimiter: str, *, strict: bool = True) -> list[list[str]]:
    file = io.StringIO(text, newline="")
    try:
        return list(csv.reader(file, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=strict))
    except (csv.Error, ValueError):
        raise BadRequest("The file can't be read as CSV. A quotation mark may be left open.") from None


def _to_columns(rows: list[list[str]]) -> list[Column]:
    rows = _without_title(_without_empty_columns(_clean_rows(rows)))
    if not rows:
        return []
    headings = [""] * len(rows[0])
    if _has_heading(rows):
        headings = rows.pop(0)
    columns = []
    for number, heading in enumerate(headings):
        if values := _distinct_values([row[number] for row in rows]):
            columns.append(Column(heading, values))
    return columns


def _clean_rows(rows: list[list[str]]) -> list[list[str]]:
    """Clean each cell, and drop the empty rows. Blanks are skipped first, since MAX_CELLS doesn't count them."""
    cleaned = []
    for row in filter(any, rows):
        cells = [_clean_cell(text) if text else "" for text in row]
        if any(cells):
            cleaned.append(cells)
    return cleaned


def _without_empty_columns(rows: list[list[str]]) -> list[list[str]]:
    """Keep the columns that have a value, and give all rows the same length."""
    filled: set[int] = set()
    for row in rows:
        filled.update(number for number, cell in enumerate(row) if cell)
    if len(filled) > MAX_COLUMNS:
        raise BadRequest(f"The list has over {MAX_COLUMNS} columns. Keep those to search for.")
    numbers = sorted(filled)
    table = []
    for row in rows:
        table.append([row[number] if number < len(row) else "" for number in numbers])
    return table


def _without_title(rows: list[list[str]]) -> list[list[str]]:
    """Drop the few lines of one cell each that a report has above its headings."""
    for number, row in enumerate(rows[: MAX_TITLE_LINES + 1]):
        filled_cells = [cell for cell in row if cell]
        if len(filled_cells) > 1:
            return rows[number:] if _has_known_heading(row) else rows
    return rows


def _has_heading(rows: list[list[str]]) -> bool:
    """Guess whether the first row is headings. In one column only a known word counts, so that no value gets lost."""
    if len(rows) < 2:
        return False
    if _has_known_heading(rows[0]):
        return True
    return len(rows[0]) > 1 and not _looks_like_data(rows[0]) and _looks_like_data(rows[1])


def _has_known_heading(row: list[str]) -> bool:
    return any(HEADING.fullmatch(cell) for cell in row)


def _looks_like_data(row: list[str]) -> bool:
    return any(re.search(r"[\d@]", cell) for cell in row)


def _distinct_values(cells: list[str]) -> list[str]:
    return list(dict.fromkeys(cell for cell in cells if cell))


def _clean_cell(text: str) -> str:
    text = " ".join(trimmed(text).split())
    for wrapping in WRAPPINGS:
        if match := re.fullmatch(wrapping, text):
            return match[1]
    return text
