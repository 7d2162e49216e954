"""Taking the values out of one table: below its heading, and from the columns that the officer picks."""

import re
import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from apps.compliance.value_lists.cells import SPLITS, plain_digits, values_in
from apps.compliance.value_lists.questions import Answers, Option, Question, ask
from apps.compliance.value_lists.tables import Row, Table
from apps.core.text import shorten

MAX_HEADING_ROWS = 10
MAX_LOST_ZEROS = 6
EXAMPLE_CELLS = 4
BARE_NUMBER = re.compile(r"[1-9][0-9]{0,14}")
ISO_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)")
SPLIT_LABELS = {
    "lines": "Yes, one on each line",
    "semicolons": "Yes, between semicolons, bars or slashes",
    "commas": "Yes, between commas or around email addresses",
}
DATE_FORMS = {"dots": r"\3.\2.\1", "day first": r"\3/\2/\1", "month first": r"\2/\3/\1"}


@dataclass(frozen=True)
class Column:
    name: str  # of its tick box
    label: str
    example: str
    cell_count: int
    lacks_heading: bool
    is_ticked: bool
    split: Question | None
    other_form: Question | None
    values: list[str]  # empty unless it is ticked


@dataclass(frozen=True)
class TableChoices:
    """What the officer has said about a table, and the values that follow from that."""

    table: Table
    heading: Question | None
    columns: list[Column]
    has_tick_boxes: bool
    name_parts: list[Question]  # which columns have first names and last names
    values: list[str]
    unused: list[Column]

    @property
    def is_used(self) -> bool:
        return len(self.unused) < len(self.columns)

    @property
    def has_questions(self) -> bool:
        return self.has_tick_boxes or any(column.split or column.other_form for column in self.columns)

    @property
    def open_questions(self) -> list[Question]:
        if not self.is_used:
            return []
        questions = [self.heading, *(column.split for column in self.columns)]
        return [question for question in questions if question and question.answer is None]


def choose_values(table: Table, answers: Answers, *, key: str, is_alone: bool, can_have_heading: bool) -> TableChoices:
    """`key` sets this table's questions apart from another's. A list's only column needs no tick."""
    heading = _ask_for_heading(table, answers, key) if can_have_heading else None
    heading_rows = int(heading.answer or 0) if heading else 0
    headings = table.rows[heading_rows - 1] if heading_rows else {}
    rows = table.rows[heading_rows:]
    numbers = [number for number in table.column_numbers if any(number in row for row in rows)]
    has_tick_boxes = not is_alone or len(numbers) > 1
    columns = {}
    for number in numbers:
        name = f"{key}-{number}"
        is_ticked = not has_tick_boxes or name in answers
        columns[number] = _read_column(name, number, rows, headings, answers, is_ticked=is_ticked)
    name_parts = _ask_for_name_parts(columns, answers, key)
    joined = [int(part.answer) for part in name_parts if part.answer]
    if len(set(joined)) < 2:
        joined = []
    values = _joined_names(rows, joined)
    values += [value for column in columns.values() for value in column.values]
    unused = [column for number, column in columns.items() if not column.is_ticked and number not in joined]
    return TableChoices(table, heading, list(columns.values()), has_tick_boxes, name_parts, values, unused)


def _ask_for_heading(table: Table, answers: Answers, key: str) -> Question | None:
    """Ask how many rows stand above the values. A report can have a title there, or a heading of two rows."""
    if len(table.rows) < 2:
        return None
    options = [Option("0", "No, look for the first row too")]
    for count, row in enumerate(table.rows[:-1][:MAX_HEADING_ROWS], start=1):
        rows = "the first row" if count == 1 else f"{count} rows, down to"
        options.append(Option(str(count), f"Yes, leave out {rows}", _example(row.values())))
    return ask(answers, f"{key}-heading", "Does the list start with a heading?", options)


def _read_column(
    name: str, number: int, rows: list[Row], headings: Row, answers: Answers, *, is_ticked: bool
) -> Column:
    cells = [row[number] for row in rows if number in row]
    split = None
    other_form = None
    values = []
    if is_ticked:
        split = _ask_for_split(cells, answers, f"{name}-split")
        values = [value for cell in cells for value in values_in(cell, split.answer if split else None)]
        values = _with_other_forms(values, plain_digits)
        other_form = _ask_for_other_form(values, answers, f"{name}-form")
        if other_form and (form := other_form.answer):
            values = _with_other_forms(values, lambda value: _in_form(value, form))
    return Column(
        name=name,
        label=_example([headings[number]]) if number in headings else f"Column {_letters(number)}",
        example=_example(cells),
        cell_count=len(cells),
        lacks_heading=bool(headings) and number not in headings,
        is_ticked=is_ticked,
        split=split,
        other_form=other_form,
        values=values,
    )


def _ask_for_split(cells: list[str], answers: Answers, name: str) -> Question | None:
    """Ask about cells that may hold several values, since "1001, 1002" is two and "Doe, Jane" is one."""
    unclear = [cell for cell in dict.fromkeys(cells) if SPLITS["commas"].search(cell)]
    unclear = [cell for cell in unclear if values_in(cell) != values_in(cell, "commas")]
    if not unclear:
        return None
    whole = [values_in(cell) for cell in unclear]
    options = [Option("whole", "No, each is one value", _quoted(whole[0]))]
    before = whole
    for split in SPLITS:
        after = [values_in(cell, split) for cell in unclear]
        if changed := [parts for parts, earlier in zip(after, before, strict=True) if parts != earlier]:
            options.append(Option(split, SPLIT_LABELS[split], _quoted(changed[0])))
        before = after
    return ask(answers, name, "Do some entries hold several values?", options)


def _ask_for_other_form(values: list[str], answers: Answers, name: str) -> Question | None:
    """Offer what a spreadsheet takes away: the zeros or the plus before a number, and the form of a date."""
    options = []
    if numbers := [value for value in values if BARE_NUMBER.fullmatch(value)]:
        shortest = min(numbers, key=len)
        options.append(Option("+", f"With a + in front, as +{numbers[0]}"))
        options.append(Option("0", f"With a 0 in front, as 0{numbers[0]}"))
        for width in range(len(shortest) + 1, max(map(len, numbers)) + MAX_LOST_ZEROS + 1):
            options.append(Option(str(width), f"Filled to {width} digits, as {shortest.zfill(width)}"))
    if any(ISO_DATE.fullmatch(value) for value in values):
        options += [Option(form, f"With dates as {_in_form('1999-12-31', form)}") for form in DATE_FORMS]
    if not options:
        return None
    return ask(answers, name, "Also look for them in another form", [Option("", "No other"), *options], default="")


def _in_form(value: str, form: str) -> str | None:
    if form in DATE_FORMS:
        date = ISO_DATE.fullmatch(value)
        return date.expand(DATE_FORMS[form]) if date else None
    if not BARE_NUMBER.fullmatch(value):
        return None
    return form + value if form in ("+", "0") else value.zfill(int(form))


def _with_other_forms(values: list[str], other_form: Callable[[str], str | None]) -> list[str]:
    return [form for value in values for form in (value, other_form(value)) if form]


def _ask_for_name_parts(columns: dict[int, Column], answers: Answers, key: str) -> list[Question]:
    if len(columns) < 2:
        return []
    options = [Option("", "None"), *(Option(str(number), column.label) for number, column in columns.items())]
    return [
        ask(answers, f"{key}-first-name", "Column of first names", options, default=""),
        ask(answers, f"{key}-last-name", "Column of last names", options, default=""),
    ]


def _joined_names(rows: list[Row], numbers: list[int]) -> list[str]:
    names = []
    for row in rows:
        parts = [part for number in numbers for part in values_in(row.get(number, ""))]
        if parts:
            names.append(" ".join(parts))
    return names


def _letters(number: int) -> str:
    """Return a column's name in a spreadsheet, such as A or AB."""
    before, last = divmod(number, 26)
    return (_letters(before - 1) if before else "") + string.ascii_uppercase[last]


def _example(cells: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(cells))
    shown = [shorten(" ".join(cell.split()), 40) for cell in distinct[:EXAMPLE_CELLS]]
    return " · ".join(shown) + (" …" if len(distinct) > EXAMPLE_CELLS else "")


def _quoted(values: list[str]) -> str:
    return _example(f"“{shorten(value, 38)}”" for value in values)
