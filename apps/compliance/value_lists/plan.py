"""What a trace will look for, worked out from what was typed, a file, and the officer's answers so far."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from apps.compliance.search.folding import fold
from apps.compliance.trace.request import MAX_VALUES
from apps.compliance.value_lists import tables
from apps.compliance.value_lists.checks import caution_about, doubt_about, fault_of
from apps.compliance.value_lists.columns import TableChoices, choose_values
from apps.compliance.value_lists.encodings import read_text
from apps.compliance.value_lists.files import ListFile
from apps.compliance.value_lists.questions import Answers, Question
from apps.core.errors import BadRequest


@dataclass
class Source:
    """The typed values, or the file."""

    title: str
    encoding: Question | None = None
    separator: Question | None = None
    tables: list[TableChoices] = field(default_factory=list)
    error: str = ""  # why it can't be read with these answers
    is_file: bool = False
    needs_encoding: bool = False  # whether the ticked values depend on an encoding that is still a guess

    @property
    def needs_attention(self) -> bool:
        """Typed values mostly raise no question."""
        return self.is_file or bool(self.error) or any(table.has_questions for table in self.tables)


class Entry(NamedTuple):
    value: str
    doubt: str
    is_left_out: bool  # by the officer

    @property
    def warning(self) -> str:
        return self.doubt or caution_about(self.value)

    @property
    def key(self) -> str:
        """Return an id for its tick box that stays the same when other values come and go."""
        return hashlib.sha256(self.value.encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Plan:
    sources: list[Source]
    entries: list[Entry]
    unsearchable: dict[str, str]  # the reason for each value

    @property
    def values(self) -> list[str]:
        return [entry.value for entry in self.entries if not entry.is_left_out]

    @property
    def obstacle(self) -> str:
        """Return what the officer has to do before the trace can start, or "" if it can."""
        for source in self.sources:
            if source.error:
                return source.error
            if not any(table.is_used for table in source.tables):
                return "Tick the columns to look for."
            if source.encoding and source.needs_encoding:
                return f"Answer “{source.encoding.label}”"
            for table in source.tables:
                if table.open_questions:
                    return f"Answer “{table.open_questions[0].label}”"
        count = len(self.values)
        if count > MAX_VALUES:
            return f"A trace takes {MAX_VALUES:,} values, and these are {count:,}. Trace a part of them at a time."
        if self.sources and not count:  # with metadata, a trace without values would pick every run that has it
            return "No value is left to look for."
        return ""


def make_plan(typed: str, file: ListFile | None, answers: Answers, left_out: Collection[str] = ()) -> Plan:
    sources = []
    if typed:
        sources.append(_read_typed(typed, answers))
    if file:
        sources.append(_read_file(file, answers))
    values = [value for source in sources for table in source.tables for value in table.values]
    entries: dict[str, Entry] = {}
    unsearchable = {}
    for value in dict.fromkeys(values):
        if fault := fault_of(value):
            unsearchable[value] = fault
        else:
            entries.setdefault(fold(value), Entry(value, doubt_about(value), value in left_out))
    doubtful_first = sorted(entries.values(), key=lambda entry: not entry.doubt)
    return Plan(sources, doubtful_first, unsearchable)


def _read_typed(typed: str, answers: Answers) -> Source:
    source = Source("What you typed")
    try:
        table = tables.typed_table(typed)
    except BadRequest as error:
        source.error = error.message
        return source
    is_pasted_table = len(table.column_numbers) > 1
    source.tables = [choose_values(table, answers, key="typed", is_alone=True, can_have_heading=is_pasted_table)]
    return source


def _read_file(file: ListFile, answers: Answers) -> Source:
    source = Source(file.name, is_file=True)
    try:
        found = _read_text_file(file.content, answers, source) if file.content else file.sheets
    except BadRequest as error:
        source.error = error.message
        return source
    if not any(table.rows for table in found):
        source.error = "The file has no values."
        return source
    for number, table in enumerate(found):
        choices = choose_values(table, answers, key=f"table{number}", is_alone=len(found) == 1, can_have_heading=True)
        source.tables.append(choices)
    if source.encoding and source.encoding.answer is None:
        source.needs_encoding = _depends_on_encoding(file.content, answers, source)
    return source


def _depends_on_encoding(content: bytes, answers: Answers, source: Source) -> bool:
    """Return whether the values change when only the bytes are read on which the encodings agree."""
    text = content.decode("ascii", errors="replace").replace("\0", " ")
    try:
        table = tables.file_table(text, source.separator)
    except BadRequest:
        return True
    choices = choose_values(table, answers, key="table0", is_alone=True, can_have_heading=True)
    return choices.values != source.tables[0].values


def _read_text_file(content: bytes, answers: Answers, source: Source) -> list[tables.Table]:
    """Each question is put on `source` at once, because another answer to it may be what mends a later error."""
    text, source.encoding = read_text(content, answers)
    text = text.replace("\0", " ")
    tables.require_few_cells(text)
    source.separator = tables.ask_for_separator(text, answers)
    return [tables.file_table(text, source.separator)]
