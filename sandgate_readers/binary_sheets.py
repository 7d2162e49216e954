"""Reading the cells of Excel's binary workbooks, xls and xlsb, with Calamine."""

import re
import struct
from collections.abc import Iterator, Sequence

from python_calamine import CalamineError, load_workbook

from sandgate_readers import cells
from sandgate_readers.parts import File, Part, Text, Unread
from sandgate_readers.strings import wide_strings_in

MAX_CELLS = 2**24  # Calamine takes memory for the empty ones too. A sheet in an xls file has no more
FAR_APART = "A sheet spans more than 16 million cells, so its numbers were not read"
UNREAD_CELLS = "The cells of a workbook could not be read"
# A record starts with its kind and its length, seven bits to a byte.
XLSB_RECORD = re.compile(rb"[\x80-\xff]?[\x00-\x7f]([\x80-\xff]{0,3}[\x00-\x7f])")
XLSB_DIMENSIONS = b"\x94\x01\x10"


def read_cells(file: File) -> Iterator[Part]:
    file.stream.seek(0)
    try:
        workbook = load_workbook(file.stream)
        for index, name in enumerate(workbook.sheet_names):
            yield Text("the names of the sheets", name)
            sheet = workbook.get_sheet_by_index(index, load_merged_cells=False)
            if sheet.end is None:
                continue
            for row, values in enumerate(sheet.iter_rows()):
                if values.count("") < len(values):
                    yield from _read_row(name, row, sheet.end[1] + 1 - len(values), values)
    except CalamineError:
        yield Unread("", UNREAD_CELLS)


def spans_too_many_cells(xlsb_sheet_start: bytes) -> bool:
    _, found, dimensions = xlsb_sheet_start.partition(XLSB_DIMENSIONS)
    if not found or len(dimensions) < 16:
        return False
    top, bottom, left, right = struct.unpack_from("<4I", dimensions)
    return (bottom - top + 1) * (right - left + 1) > MAX_CELLS


def xlsb_strings(data: bytes) -> Iterator[str]:
    """Yield the strings in a member, record by record, so that no record's header is taken for a letter."""
    offset = 0
    while header := XLSB_RECORD.match(data, offset):
        length = sum((byte & 0x7F) << (7 * index) for index, byte in enumerate(header[1]))
        offset = header.end() + length
        yield from wide_strings_in(data[header.end() : offset])
    yield from wide_strings_in(data[offset:])


def _read_row(sheet: str, row: int, first_column: int, values: Sequence[object]) -> Iterator[Text]:
    filled = [(column, value) for column, value in enumerate(values, first_column) if value != ""]
    for column, value in filled:
        text = cells.number_text(value) if isinstance(value, float) else str(value)
        yield Text(cells.cell_place(row, column, sheet), text, "\n" if column == filled[-1][0] else "\t")
