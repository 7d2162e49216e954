"""Reading the sheets of an Excel workbook in XML.

Calamine would leave out formulas, headers and links, and takes memory for each empty cell up to the farthest full one.
"""

import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from lxml import etree

from sandgate_readers import cells
from sandgate_readers.markup import Attributes, local_name
from sandgate_readers.office_text import TextWalker
from sandgate_readers.parts import Part, Text

EPOCH = datetime.datetime(1899, 12, 30)
EPOCH_OF_OLD_MACS = datetime.datetime(1904, 1, 1)
HEADERS = {f"{pages}{edge}" for pages in ("odd", "even", "first") for edge in ("Header", "Footer")}
HEADER_CODE = re.compile(r'&(?:"[^"]*"|K[0-9A-Fa-f+-]{6}|\d+|[A-Z])')  # such as &C for the centre
RANGES = {"dimension", "mergeCell", "selection"}


@dataclass
class Workbook:
    """What the sheets share."""

    epoch: datetime.datetime = EPOCH
    strings: list[str] = field(default_factory=list)
    used_strings: set[int] = field(default_factory=set)
    formats: dict[str, str] = field(default_factory=dict)  # by a style's number

    def take_formats(self, styles: etree._Element) -> None:
        codes = dict.fromkeys(map(str, cells.DATE_FORMATS), "yyyy")
        for custom in styles.iterfind("{*}numFmts/{*}numFmt"):
            codes[custom.get("numFmtId", "")] = custom.get("formatCode", "")
        for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            if code := codes.get(style.get("numFmtId", "")):
                self.formats[str(number)] = code

    def unused_strings(self) -> Iterator[Part]:
        for index, text in enumerate(self.strings):
            if index not in self.used_strings:
                yield Text("text that no cell shows", text)


class SharedStringsWalker(TextWalker):
    def __init__(self, workbook: Workbook) -> None:
        super().__init__("text that no cell shows")
        self._workbook = workbook

    def take_paragraph(self, name: str, text: str) -> None:
        self._workbook.strings.append(text)


class SheetWalker(TextWalker):
    def __init__(self, place: str, workbook: Workbook) -> None:
        super().__init__(place)
        self._sheet = place
        self._workbook = workbook
        self._row = "0"
        self._column = ""
        self._cell: Attributes | None = None
        self._row_texts: list[Text] = []

    def enter(self, name: str, attributes: Attributes) -> None:
        if name == "c":
            self._cell = attributes
            # Without an address, a cell follows the one before.
            self._column = attributes.get("r", "").rstrip("0123456789") or _next_column(self._column)
            self.place = f"cell {self._column}{self._row} of {self._sheet}"
        elif name == "row":
            self._row = attributes.get("r") or str(int(self._row) + 1)
            self._column = ""
        elif name != "v" and name not in RANGES:
            super().enter(name, attributes)

    def leave(self, name: str) -> None:
        if name == "c":
            self._cell = None
            self.place = self._sheet
        elif name == "row" and self._row_texts:
            last = self._row_texts.pop()
            self.parts += [*self._row_texts, Text(last.place, last.text)]
            self._row_texts.clear()
        elif name != "v":
            super().leave(name)

    def take_paragraph(self, name: str, text: str) -> None:
        if self._cell is None:
            self.add(text)
        else:
            self._row_texts.append(Text(self.place, text, "\t"))

    def take_text(self, tag: str, text: str) -> None:
        name = local_name(tag)
        if name == "v" and self._cell is not None:
            self._row_texts.append(Text(self.place, self._shown(text, self._cell), "\t"))
        elif name == "f":
            self.hold(text, f"the formula in {self.place}")
        elif name in HEADERS:
            self.hold(HEADER_CODE.sub(" ", text), f"a header or footer of {self._sheet}")
        else:
            super().take_text(tag, text)

    def _shown(self, stored: str, cell: Attributes) -> str:
        kind = cell.get("t", "n")
        if kind == "s":
            self._workbook.used_strings.add(int(stored))
            return self._workbook.strings[int(stored)]
        if kind != "n":
            return stored
        number = cells.stored_number_text(stored)
        code = self._workbook.formats.get(cell.get("s", "0"))
        if code is None:
            return number
        if cells.is_date_format(code):
            return cells.date_text(stored, self._workbook.epoch) or number
        shown = cells.masked(number, code) or number
        if shown != number:
            self.hold(number)
        return shown


def _next_column(letters: str) -> str:
    count = 0
    for letter in letters:
        count = count * 26 + ord(letter) - ord("A") + 1
    return cells.column_name(count)
