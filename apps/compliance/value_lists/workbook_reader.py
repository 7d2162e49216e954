"""A program that reads a workbook from its standard input, and prints the cells as JSON, as a person sees them.

`workbooks.read_workbook` runs it. It imports nothing of Sandgate, so that it starts fast and holds no settings.
Its arguments are its limits: bytes of memory, seconds and cells.
"""

import datetime
import io
import json
import re
import resource
import sys
import zipfile
from typing import Any

import python_calamine as calamine

TOO_MANY_CELLS_STATUS = 3
TOO_MUCH_TEXT_STATUS = 4
MAX_OUTPUT_BYTES = 4 * 2**20  # the web process has to hold it
NO_RESULT = "#NO RESULT!"  # stands for a formula that was never calculated, in the style of a spreadsheet's errors
KEPT_DIGITS = 15  # a spreadsheet turns any further digits of a number into zeros
# A part of a number format that only arranges digits, such as 00000, +0 or "K-"000\-00
FORMAT_PART = re.compile(r'(?P<digit>[0#])|"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|(?P<plain>[-+() ])')

Position = tuple[int, int]  # the row and the column, from 0


def main() -> None:
    memory_bytes, seconds, max_cells = map(int, sys.argv[1:])
    _set_limits(memory_bytes, seconds)
    content = sys.stdin.buffer.read()
    workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    cells = {sheet.name: _filled_cells(workbook.get_sheet_by_name(sheet.name)) for sheet in sheets}
    if sum(map(len, cells.values())) > max_cells:
        sys.exit(TOO_MANY_CELLS_STATUS)
    if _is_xlsx(content):
        _apply_formats(content, cells)
    listed = []
    for sheet in sheets:
        is_hidden = sheet.visible != calamine.SheetVisibleEnum.Visible
        listed.append({"name": sheet.name, "is_hidden": is_hidden, "rows": _rows(cells[sheet.name])})
    output = json.dumps(listed)
    if len(output) > MAX_OUTPUT_BYTES:
        sys.exit(TOO_MUCH_TEXT_STATUS)
    sys.stdout.write(output)


def _set_limits(memory_bytes: int, seconds: int) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))  # in case the process that waits for this one dies
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would put the list on the disk
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def _filled_cells(sheet: calamine.CalamineSheet) -> dict[Position, Any]:
    top, left = sheet.start or (0, 0)
    cells = {}
    for row_number, row in enumerate(sheet.to_python(preserve_errors=True, empty_as_none=True), top):
        for column_number, value in enumerate(row, left):
            if value is not None:
                cells[row_number, column_number] = value
    return cells


def _is_xlsx(content: bytes) -> bool:
    if not content.startswith(b"PK"):
        return False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return "xl/workbook.xml" in archive.namelist()


def _apply_formats(content: bytes, cells: dict[str, dict[Position, Any]]) -> None:
    """Add what calamine doesn't give: the zeros and signs of number formats, and the formulas that have no result."""
    import openpyxl  # only here, because it takes longer to import than most workbooks take to read

    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
    for name, values in cells.items():
        sheet = workbook[name]
        sheet.reset_dimensions()  # some programs write wrong ones
        for row in sheet.iter_rows():
            for cell in row:
                if cell.value is None:
                    continue
                position = (cell.row - 1, cell.column - 1)
                if position in values:
                    values[position] = _formatted(values[position], cell.number_format)
                elif cell.data_type == "f":
                    values[position] = NO_RESULT


def _formatted(value: Any, number_format: str) -> Any:
    """Return a whole number in its format, if that only arranges digits. Return any other value as it is."""
    digits = _as_text(value)
    if isinstance(value, str) or not digits.isdigit() or FORMAT_PART.sub("", number_format):
        return value
    parts = list(FORMAT_PART.finditer(number_format))
    places = [part for part in parts if part["digit"]]
    if not places:
        return value
    text = ""
    for part in reversed(parts):
        if not part["digit"]:
            text = part[str(part.lastgroup)] + text
            continue
        taken = digits if part is places[0] else digits[-1:]  # the first place takes all that are left
        digits = digits.removesuffix(taken)
        text = (taken or part["digit"].strip("#")) + text
    return text


def _rows(cells: dict[Position, Any]) -> list[list[tuple[int, str]]]:
    rows: dict[int, list[tuple[int, str]]] = {}
    for row_number, column_number in sorted(cells):
        text = _as_text(cells[row_number, column_number])
        rows.setdefault(row_number, []).append((column_number, text))
    return list(rows.values())


def _as_text(value: Any) -> str:
    if isinstance(value, calamine.CellError):
        return value.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return _number_as_text(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)


def _number_as_text(number: float) -> str:
    """Write a number out, unless it may have lost digits. Then write it with an exponent, which a trace refuses."""
    if not number.is_integer():
        return f"{number:.{KEPT_DIGITS}g}"
    digits = str(abs(int(number)))
    is_exact = abs(number) < 2**53 and (len(digits) <= KEPT_DIGITS or not digits.endswith("0"))
    return str(int(number)) if is_exact else f"{number:.{KEPT_DIGITS - 1}E}"


if __name__ == "__main__":
    main()
