import datetime
import resource
import subprocess
from pathlib import Path

import openpyxl
import pytest

from apps.compliance.value_lists import files, workbooks
from apps.compliance.value_lists.plan import make_plan
from apps.core.errors import BadRequest
from tests.support import compound_files
from tests.support.documents import members_of, odf_of, saved, zipped
from tests.support.installation import eventually

ROWS = 'Name{0}E-Mail{0}\r\n"Zoë Müller"{0} zoe@example.com {0}\r\nBo Ek{0}bo@example.com{0}\r\n{0}{0}\r\n'
PEOPLE = ["Zoë Müller", "Bo Ek", "zoe@example.com", "bo@example.com"]
MANY_SCRIPTS = "Name,Mail\nДипи Зидиби,zoe@example.org\nSeán O'Brien,sean@example.net\n涣衡捌固,tom@example.net\n"
BOTH_COLUMNS = {"table0-0": "on", "table0-1": "on"}
HEADING = {"table0-heading": "1"}
NO_HEADING = {"table0-heading": "0"}


def plan_of(content, answers=None):
    """Read a file as the preview does, which has it only from its form."""
    packed = files.pack(files.read_list_file("list", content))
    return make_plan("", files.unpack(packed), answers or {})


def encoding_that_shows(content, name):
    [right] = [option for option in plan_of(content).sources[0].encoding.options if option.example == name]
    return {"encoding": right.value}


def typed(text, answers=None):
    return make_plan(text, None, answers or {})


def xlsx_of(*rows, change=None):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    if change:
        change(workbook)
    return saved(workbook)


@pytest.mark.parametrize(
    "content",
    [
        ROWS.format(",").encode("utf-8-sig"),
        ROWS.format(";").encode("cp1252"),
        ROWS.format("\t").encode("utf-16"),
        ROWS.format("\t").encode("utf-16-le"),
        ROWS.format("|").encode(),
        ("sep=~\r\n" + ROWS.format("~")).encode(),
        ROWS.format(",").replace("\r\n", "\r").encode(),
        ROWS.format(",").encode() + b"\x1a",
        ROWS.format(",").replace("Ek", "Ek\0").encode(),
    ],
)
def test_a_table_is_read_however_it_was_saved(content):
    answers = BOTH_COLUMNS | HEADING
    if plan_of(content).sources[0].encoding:
        answers |= encoding_that_shows(content, "Zoë Müller")
    plan = plan_of(content, answers)
    assert plan.values == PEOPLE
    assert not plan.obstacle
    assert not plan.unsearchable


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *(("Zoë Müller", encoding) for encoding in ("mac_roman", "cp850", "cp437", "cp1252")),
        *(("Łukasz Dvořák", encoding) for encoding in ("cp1250", "cp852", "iso8859_2")),
        ("Иван Петров", "cp1251"),
        ("Ayşe Doğan", "cp1254"),
        ("王伟", "gb18030"),
        ("山田ソラ", "cp932"),
    ],
)
def test_a_guessed_encoding_is_a_question_whose_options_show_the_right_name(name, encoding):
    content = f"{name}\r\nsomeone@example.org\r\n".encode(encoding)
    question = plan_of(content).sources[0].encoding
    [right] = [option for option in question.options if option.example == name]
    assert plan_of(content, {"encoding": right.value}).values == [name, "someone@example.org"]


@pytest.mark.parametrize(
    ("name", "encoding"), [("Zoë Müller", "mac_roman"), ("Zoë Müller", "cp1252"), ("Sará", "cp850")]
)
def test_the_trace_waits_for_the_encoding_only_if_a_ticked_value_depends_on_it(name, encoding):
    content = f"Name;Mail\r{name};zoe@example.org\r".encode(encoding)
    only_addresses = plan_of(content, HEADING | {"table0-1": "on"})
    assert not only_addresses.obstacle
    assert only_addresses.sources[0].encoding.answer is None
    assert plan_of(content, HEADING | BOTH_COLUMNS).obstacle == "Answer “Which of these reads right?”"
    answered = plan_of(content, HEADING | BOTH_COLUMNS | encoding_that_shows(content, name))
    assert not answered.obstacle
    assert answered.values == [name, "zoe@example.org"]


def test_a_value_that_will_match_other_things_has_a_warning():
    common = ["4711", "A-12", "Müller", "1990-05-17", "17.05.1990"]
    distinct = ["Zoë Müller", "customer-4711", "47110815", "山田太郎", "zoe@example.org"]
    plan = typed("\n".join(common + distinct))
    assert [entry.value for entry in plan.entries if entry.warning] == common
    assert plan.values == common + distinct


@pytest.mark.parametrize("content", [b"4711\n", "Zoë\n".encode(), "Zoë\n".encode("utf-16"), MANY_SCRIPTS.encode()])
def test_a_certain_encoding_is_no_question(content):
    assert plan_of(content).sources[0].encoding is None


@pytest.mark.parametrize("first", ["Kunde", "Name", "Zoë Müller"])
def test_the_first_row_is_a_value_until_the_officer_says_that_it_is_a_heading(first):
    content = f"{first},\nTom Other,tom@example.net\n".encode()
    unanswered = plan_of(content, BOTH_COLUMNS)
    assert first in unanswered.values
    assert "heading" in unanswered.obstacle
    assert plan_of(content, BOTH_COLUMNS | NO_HEADING).values == [first, "Tom Other", "tom@example.net"]
    assert plan_of(content, BOTH_COLUMNS | HEADING).values == ["Tom Other", "tom@example.net"]


def test_title_rows_are_left_out_only_by_an_answer_that_names_them():
    content = ("Export of 1 May,,\r\nConfidential\r\n\r\n" + ROWS.format(",")).encode()
    plan = plan_of(content, BOTH_COLUMNS | NO_HEADING)
    assert {"Export of 1 May", "Confidential", "Name"} < set(plan.values)
    options = plan.sources[0].tables[0].heading.options
    assert [option.example for option in options[1:4]] == ["Export of 1 May", "Confidential", "Name · E-Mail"]
    assert plan_of(content, BOTH_COLUMNS | {"table0-heading": options[3].value}).values == PEOPLE
    assert plan_of(b"Export\nKunde\n4711\n", {"table0-heading": "2"}).values == ["4711"]


def test_a_wrong_separator_can_be_changed():
    content = b'Doe, Jane\n"Rick" Roe\n'
    assert "Line 2 can't be split" in plan_of(content).obstacle
    answers = {"separator": "none", "table0-0-split": "whole"} | NO_HEADING
    assert plan_of(content, answers).values == ["Doe, Jane", '"Rick" Roe']


def test_a_row_with_more_cells_than_the_heading_is_pointed_out():
    plan = plan_of(b"Name,Mail\nDoe, Jane,jane@example.com\n", HEADING)
    assert [column.lacks_heading for column in plan.sources[0].tables[0].columns] == [False, False, True]


def test_first_and_last_names_are_looked_for_as_one_name():
    content = b"Last,First,City\nDoe,Jane,Bonn\nMononym,,Ulm\n"
    plan = plan_of(content, HEADING | {"table0-first-name": "1", "table0-last-name": "0"})
    assert plan.values == ["Jane Doe", "Mononym"]
    assert not plan.obstacle
    assert [column.label for column in plan.sources[0].tables[0].unused] == ["City"]
    assert plan_of(content, HEADING | {"table0-first-name": "1"}).obstacle == "Tick the columns to look for."


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ('="00123"', ["00123"]),
        ("'0456", ["0456"]),
        ("4711.0", ["4711"]),
        ("1.234567E+06", ["1234567"]),
        ("4.711", ["4.711", "4711"]),
        ("192.168.100.200", ["192.168.100.200"]),
        ("\u00a04711\u200b", ["4711"]),
        ("• Jane\u00a0Doe,", ["Jane Doe"]),
        ("a@example.com; b@example.com c@example.com", ["a@example.com", "b@example.com", "c@example.com"]),
        ('"Jane Doe" <j@example.com>, Rick <r@example.com>', ["Jane Doe", "j@example.com", "Rick", "r@example.com"]),
        ("mailto:o'brien@example.com", ["o'brien@example.com"]),
        ("https://example.com/@jane", ["https://example.com/@jane"]),
        ("Email\nemail\n\nEMAIL", ["Email"]),
    ],
)
def test_a_value_loses_only_its_wrapping(line, values):
    plan = typed(line)
    assert plan.values == values
    assert not plan.obstacle


def test_the_officer_says_whether_a_cell_holds_several_values():
    content = b'"Doe, Jane\nRoe, Rick"\n'
    answers = {"table0-0-split": "whole"}
    assert "several values" in plan_of(content).obstacle
    assert plan_of(content, answers).values == ["Doe, Jane Roe, Rick"]
    assert plan_of(content, {"table0-0-split": "lines"}).values == ["Doe, Jane", "Roe, Rick"]
    assert typed("1001, 1002", {"typed-0-split": "commas"}).values == ["1001", "1002"]


def test_cells_that_were_copied_from_a_spreadsheet_are_a_table():
    assert typed(ROWS.format("\t"), {"typed-0": "on", "typed-1": "on", "typed-heading": "1"}).values == PEOPLE


def test_each_value_that_cannot_be_looked_for_is_named_with_its_reason():
    reasons = {"Bo": "short", "x" * 201: "over 200", "4.91706E+11": "rounded", "#N/A": "error", "Zo\ufffd": "lost"}
    plan = typed("\n".join([*reasons, "王伟", "#4711"]))
    assert plan.values == ["王伟", "#4711"]
    assert plan.unsearchable.keys() == reasons.keys()
    assert all(reasons[value] in reason for value, reason in plan.unsearchable.items())
    assert typed("Bo").obstacle == "No value is left to look for."


def test_a_doubtful_value_is_kept_and_comes_first():
    plan = typed("João Åberg\n?ukasz\nZoÃ« MÃ¼ller\nNULL\n**Jane**")
    assert plan.values == ["?ukasz", "ZoÃ« MÃ¼ller", "NULL", "**Jane**", "João Åberg"]
    assert [bool(entry.doubt) for entry in plan.entries] == [True, True, True, True, False]


@pytest.mark.parametrize(
    ("value", "form", "other"),
    [
        ("491705550123", "+", "+491705550123"),
        ("1705550123", "0", "01705550123"),
        ("123", "6", "000123"),
        ("1990-05-17", "dots", "17.05.1990"),
    ],
)
def test_what_a_spreadsheet_took_away_can_be_put_back(value, form, other):
    assert typed(value, {"typed-0-form": form}).values == [value, other]


def test_a_list_is_never_cut_to_fit():
    lines = [f"id-{number}" for number in range(1001)]
    assert "these are 1,001" in typed("\n".join(lines)).obstacle
    assert not make_plan("\n".join(lines), None, {}, left_out={"id-7"}).obstacle


CELLS = {(0, 0): "Zoë Müller", (1, 0): 4711.0, (2, 0): 491705550123.0}
ODS_ROWS = "".join(
    f"<table:table-row><table:table-cell {cell}</table:table-cell></table:table-row>"
    for cell in (
        'office:value-type="string"><text:p>Zoë Müller</text:p>',
        'office:value-type="float" office:value="4711">',
        'office:value-type="float" office:value="491705550123">',
    )
)
WORKBOOKS = {
    "xlsx": lambda: xlsx_of(*([value] for value in CELLS.values())),
    "xls": lambda: compound_files.xls_of(CELLS),
    "xlsb": lambda: zipped(compound_files.xlsb_members(CELLS)),
    "ods": lambda: odf_of("spreadsheet", f'<table:table table:name="People">{ODS_ROWS}</table:table>'),
}


@pytest.mark.parametrize("kind", WORKBOOKS)
def test_each_kind_of_workbook_is_read(kind):
    assert plan_of(WORKBOOKS[kind](), NO_HEADING).values == ["Zoë Müller", "4711", "491705550123"]


def test_a_workbooks_cells_read_as_a_person_sees_them():
    shown = {
        "00123": (123, "00000"),
        "+491705550123": (491705550123, r"\+0"),
        "(170) 555-0123": (1705550123, r"\(###\)\ ###\-####"),
        "K-0042": (42, '"K-"0000'),
        "123456789012345": (123456789012345, "General"),
        "1990-05-17": (datetime.date(1990, 5, 17), "dd.mm.yyyy"),
        "12.35": (12.35, "0.00"),
    }
    unreadable = [[12345678901234567890], ["=A1&A2"], ["#REF!"]]

    def set_formats(workbook):
        for row, (_, number_format) in enumerate(shown.values(), 1):
            workbook.active.cell(row, 1).number_format = number_format

    plan = plan_of(xlsx_of(*([value] for value, _ in shown.values()), *unreadable, change=set_formats), NO_HEADING)
    assert plan.values == list(shown)
    assert list(plan.unsearchable) == ["1.23456789012346E+19", "#NO RESULT!", "#REF!"]


def test_hidden_rows_columns_and_sheets_are_read():
    def hide(workbook):
        workbook.active.row_dimensions[2].hidden = True
        workbook.active.column_dimensions["B"].hidden = True
        workbook.create_sheet("Empty")
        old = workbook.create_sheet("Old")
        old["C5"] = "On another sheet"
        old.sheet_state = "veryHidden"

    content = xlsx_of(["Shown", "In a hidden column"], ["In a hidden row"], change=hide)
    plan = plan_of(content, BOTH_COLUMNS | NO_HEADING | {"table1-2": "on"})
    assert plan.values == ["Shown", "In a hidden row", "In a hidden column", "On another sheet"]
    assert [choices.table.is_hidden for choices in plan.sources[0].tables] == [False, True]


def test_a_small_workbook_that_needs_gigabytes_is_refused_within_the_limit():
    def add_a_far_cell(workbook):
        workbook.active["CV1000000"] = "far"  # 100 million cells lie between the two

    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    with pytest.raises(BadRequest, match="too much memory"):
        plan_of(xlsx_of(["near"], change=add_a_far_cell))
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss <= max(before, workbooks.MEMORY_BYTES // 1024)


def test_a_workbooks_reader_has_limits_and_no_environment(monkeypatch):
    seen = {}
    communicate = subprocess.Popen.communicate

    def look_at_the_reader(reader, *arguments, **options):
        def has_limits():
            return resource.prlimit(reader.pid, resource.RLIMIT_FSIZE) == (0, 0)  # the last that it sets

        eventually(has_limits)
        seen["environment"] = Path(f"/proc/{reader.pid}/environ").read_bytes()
        seen["memory"] = resource.prlimit(reader.pid, resource.RLIMIT_AS)[1]
        seen["seconds"] = resource.prlimit(reader.pid, resource.RLIMIT_CPU)[1]
        return communicate(reader, *arguments, **options)

    monkeypatch.setattr(subprocess.Popen, "communicate", look_at_the_reader)
    assert plan_of(xlsx_of(["Jane Doe"])).values == ["Jane Doe"]
    assert seen == {"environment": b"", "memory": workbooks.MEMORY_BYTES, "seconds": workbooks.SECONDS}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: b"PK\x03\x04", "damaged"),
        (lambda: zipped(members_of(xlsx_of(["Jane"])) | {"xl/worksheets/sheet1.xml": "<"}), "damaged"),
        (lambda: compound_files.xls_of(CELLS, extra=compound_files.xls_record(0x2F, b"\1\0" + bytes(52))), "password"),
        (lambda: b"<html><table><tr><td>Jane", "not a workbook, CSV or plain text"),
        (lambda: b"%PDF-1.7\n", "not a workbook, CSV or plain text"),
        (lambda: b"a" * (2**20 + 1), "1 MiB"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(make, words):
    with pytest.raises(BadRequest, match=words):
        plan_of(make())


@pytest.mark.parametrize(
    ("content", "words"), [(b"a\0b\0\0", "neither text"), (b'a,b\nc,"d\ne,f', "Line 2"), (b",,\n\n", "no values")]
)
def test_text_that_cannot_be_read_keeps_the_trace_from_starting(content, words):
    assert words in plan_of(content).obstacle
