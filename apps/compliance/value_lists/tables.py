"""A list's rows and columns, and splitting text into them."""

import csv
import io
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from apps.compliance.value_lists.questions import Answers, Option, Question, ask
from apps.core.errors import BadRequest
from apps.core.host_names import trimmed

MAX_COLUMNS = 50
MAX_CELLS = 60_000
TOO_MANY_CELLS = f"The list has over {MAX_CELLS:,} cells. Keep only the values to search for."
TOO_MUCH_TEXT = "The list has too much text. Keep only the columns to search for."
NO_SEPARATOR = "none"
# The comma loses a tie with those before it, because it may be a decimal comma.
SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|"}
DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[\r\n]+')  # Excel's optional first line
LINE = re.compile(r"[^\r\n\v\f\x1a\x85\u2028\u2029]+")  # MS-DOS ends a file with \x1a
CELL = re.compile(r"[^\r\n\t,;|]+")

Row = dict[int, str]  # the cells that aren't empty, by their column's number from 0


@dataclass(frozen=True)
class Table:
    name: str  # of a workbook's sheet
    rows: list[Row]
    is_hidden: bool = False

    @property
    def column_numbers(self) -> list[int]:
        return sorted({number for row in self.rows for number in row})


def make_table(rows: Iterable[Iterable[tuple[int, str]]], *, name: str = "", is_hidden: bool = False) -> Table:
    filled_rows = []
    for cells in rows:
        if row := {number: trimmed(text) for number, text in cells if trimmed(text)}:
            filled_rows.append(row)
    table = Table(name, filled_rows, is_hidden)
    if len(table.column_numbers) > MAX_COLUMNS:
        raise BadRequest(f"The list has over {MAX_COLUMNS} columns. Keep those to search for.")
    return table


def require_few_cells(text: str) -> None:
    cells_past_the_limit = itertools.islice(CELL.finditer(text), MAX_CELLS, None)
    if any(cells_past_the_limit):
        raise BadRequest(TOO_MANY_CELLS)


def typed_table(text: str) -> Table:
    """Read each line as one cell, unless the text has the tabs that a spreadsheet puts between copied cells."""
    require_few_cells(text)
    if any("\t" in line.strip() for line in LINE.findall(text)):
        return _split_cells(text, "\t")
    return _split_lines(text)


def ask_for_separator(text: str, answers: Answers) -> Question | None:
    """Return the question of what separates the file's columns, unless the file says so or has no separator."""
    present = [name for name, separator in SEPARATORS.items() if separator in text]
    if not present or DECLARED_SEPARATOR.match(text):
        return None
    options = [Option(name, f"A {name}") for name in present]
    options.append(Option(NO_SEPARATOR, "Nothing: each line is one cell"))
    likeliest = max(present, key=lambda name: _count_rows_split_by(SEPARATORS[name], text))
    return ask(answers, "separator", "What separates the columns?", options, default=likeliest)


def file_table(text: str, separator: Question | None) -> Table:
    if declared := DECLARED_SEPARATOR.match(text):
        return _split_cells(text[declared.end() :], declared[1])
    if separator is None:
        return _split_cells(text, ",")  # its cells may still be in quotation marks
    if separator.answer == NO_SEPARATOR:
        return _split_lines(text)
    return _split_cells(text, SEPARATORS[str(separator.answer)])


def _count_rows_split_by(separator: str, text: str) -> int:
    return sum(len(row) > 1 for row in _read_csv(text, separator, strict=False))


def _split_lines(text: str) -> Table:
    return make_table([(0, line)] for line in LINE.findall(text))


def _split_cells(text: str, separator: str) -> Table:
    rows = _read_csv(text.removesuffix("\x1a"), separator, strict=True)
    return make_table(enumerate(row) for row in rows if any(row))


def _read_csv(text: str, separator: str, *, strict: bool) -> Iterable[list[str]]:
    lines = io.StringIO(text, newline="")
    last_good_line = 0
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t", strict=strict)
        for row in reader:
            last_good_line = reader.line_num
            yield row
    except (csv.Error, ValueError):
        raise BadRequest(
            f"Line {last_good_line + 1} can't be split into cells. A quotation mark may be left open, or out of place."
        ) from None
