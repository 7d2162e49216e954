"""The page between a trace's form and its start."""

import secrets
import subprocess

import openpyxl
from playwright.sync_api import expect

from apps.compliance.models import Hit, Trace
from tests.support.accessibility import serious_faults
from tests.support.casework import Case
from tests.support.documents import saved
from tests.support.trace_form import start_previewed_trace, trace_in_browser


def preview(cast, visit, *, typed="", file=None, **window):
    page = visit(cast.officer, "/compliance/traces/", **window)
    page.get_by_label("Values to look for").fill(typed)
    if file:
        upload = {"name": "list", "mimeType": "application/octet-stream", "buffer": file}
        page.get_by_label("as a workbook or CSV").set_input_files(upload)
    page.get_by_role("button", name="Preview the trace").click()
    return page


def listed(page):
    return page.locator(".looked-for > li:not(.left-out) strong")


def traces_of(cast):
    return Trace.objects.filter(actor_name=cast.officer.name)


def test_typed_values_are_shown_with_their_spellings_and_started_once(cast, visit):
    page = preview(cast, visit, typed="Zoë Müller\n+49 170 5550123\nBo\n<b>bold</b>")
    expect(listed(page)).to_have_text(["<b>bold</b>", "Zoë Müller", "+49 170 5550123"])
    expect(page.locator(".looked-for")).to_contain_text("Zoe Muller")
    expect(page.locator(".looked-for")).to_contain_text("0170 5550123")
    expect(page.locator("#unsearchable")).to_contain_text("Bo It is so short")
    expect(page.locator("#trace-summary")).to_have_text("3 values, and 1 that can't be looked for")
    assert not traces_of(cast).exists()

    page.get_by_label("Values to look for").fill("Zoë Müller\nBo Ek")
    expect(listed(page)).to_have_text(["Zoë Müller", "Bo Ek"])

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/compliance/traces/", lose_the_answer, times=1)
    page.get_by_role("button", name="Start the trace").dblclick()
    expect(page.get_by_text("Sandgate didn't answer")).to_be_visible()
    trace_id = start_previewed_trace(page)
    [trace] = traces_of(cast)
    assert trace.id == trace_id
    assert trace.values == ["Zoë Müller", "Bo Ek"]


def test_a_request_waits_for_a_note_on_each_value_that_could_not_be_looked_for(cast, visit):
    case = Case(cast)
    page = visit(cast.officer, case.page_path)
    trace_id = trace_in_browser(page, ["Jane Doe", "4.91706E+11", "Bo"])
    expect(page.locator("#no-hits")).to_contain_text("but 2 places were not searched")
    expect(page.locator("#gaps")).to_contain_text("The value “4.91706E+11”. A spreadsheet has rounded")
    case.trace("Jane Doe")  # which takes the first trace's place for all else
    assert "neither erased nor cleared: 2" in case.close().text
    rounded, short = case.open_gaps()
    assert "“Bo”" in short["where"]
    assert case.clear("Traced by the full number", ids=[rounded["id"]]).json()["count"] == 1
    assert case.close().status_code == 409

    cast.officer.web.post(f"/compliance/traces/{trace_id}/")  # Forget the value
    assert [gap["where"] for gap in case.open_gaps()] == ["A value that the trace has forgotten"]
    assert not Hit.objects.filter(trace_id=trace_id).exclude(sealed_gap=b"").exists()
    case.clear("A part of another cell", ids=[short["id"]])
    assert case.close().json()["status"] == "closed"
    cleared = cast.officer.get(f"{case.path}/receipt")["not_searched"]["cleared"]
    assert [each["places"] for each in cleared] == [[{"in": trace_id, "count": 1}]] * 2


def test_only_what_was_shown_is_started(cast, visit):
    page = preview(cast, visit, typed="Jane Doe")
    expect(listed(page)).to_have_text(["Jane Doe"])
    page.get_by_label("Values to look for").evaluate("field => field.value = 'Rick Roe'")  # before the page follows
    page.get_by_role("button", name="Start the trace").click()
    expect(page.get_by_text("has changed since it was shown")).to_be_visible()
    expect(listed(page)).to_have_text(["Rick Roe"])
    assert not traces_of(cast).exists()
    assert Trace.objects.get(id=start_previewed_trace(page)).values == ["Rick Roe"]


def test_the_officer_picks_the_encoding_and_heading_and_the_list_is_stored_nowhere(cast, server, visit):
    marker = f"id{secrets.token_hex(8)}"
    content = f"Vorname;Nachname;Nr;Ort\rZoë;Müller;{marker};Köln\rTom;Other;4711.0;Ulm\r".encode("mac_roman")
    page = preview(cast, visit, file=content, viewport={"width": 390, "height": 800})
    expect(page.get_by_text("The file's encoding is a guess.")).to_be_visible()
    page.get_by_role("radio", name="MS-DOS, Western European").check()
    expect(page.get_by_role("checkbox", name="Column A (3): Vorname · Zoæ")).to_be_visible()
    page.get_by_role("radio", name="Mac, Western European: Zoë · Müller · Köln").check()
    page.get_by_role("checkbox", name="Column C").check()
    expect(listed(page)).to_have_text([marker, "4711"])
    page.get_by_role("button", name="Start the trace").click()
    expect(page.locator("#list-errors")).to_have_text("Answer “Does the list start with a heading?”")

    page.get_by_label("Yes, leave out the first row").check()
    page.get_by_label("Column of first names").select_option(label="Vorname")
    page.get_by_label("Column of last names").focus()
    page.get_by_label("Column of last names").select_option(label="Nachname")
    expect(listed(page)).to_have_text(["Zoë Müller", "Tom Other", marker, "4711"])
    expect(page.get_by_label("Column of last names")).to_be_focused()
    expect(page.locator("#unused-columns")).to_have_text("Not ticked, and so not looked for: Ort.")
    page.get_by_label("Leave out Tom Other").check()
    expect(page.locator("#trace-summary")).to_have_text("3 values")
    assert not serious_faults(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    packed = page.locator("[name=packed_file]").input_value()

    assert Trace.objects.get(id=start_previewed_trace(page)).values == ["Zoë Müller", marker, "4711"]
    server.sql("CHECKPOINT")
    forms = [marker, marker.encode().hex(), packed[:60]]
    search = ["grep", "-rlF", *(f"-e{form}" for form in forms), "-D", "skip", server.data]
    assert subprocess.run(search, capture_output=True, check=False).stdout == b""
    assert not any(form in server.output for form in forms)


def test_start_waits_for_the_encoding_and_a_short_number_has_a_warning(cast, visit):
    page = preview(cast, visit, file="Zoë Müller\r4711\r".encode("mac_roman"), viewport={"width": 390, "height": 800})
    expect(page.locator(".looked-for > li").last).to_contain_text("4711 So short a number also matches other things")
    page.get_by_label("No, look for the first row too").check()
    expect(page.get_by_text("Needs your answer")).to_have_count(1)
    page.get_by_role("button", name="Start the trace").click()
    expect(page.locator("#list-errors")).to_have_text("Answer “Which of these reads right?”")
    assert not traces_of(cast).exists()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_role("radio", name="Mac, Western European: Zoë Müller").check()
    expect(listed(page)).to_have_text(["Zoë Müller", "4711"])
    assert Trace.objects.get(id=start_previewed_trace(page)).values == ["Zoë Müller", "4711"]


def test_a_workbook_of_a_thousand_values_is_shown_whole_and_started(cast, visit):
    workbook = openpyxl.Workbook()
    for number in range(999):
        workbook.active.append([f"+49 170 555{number:04}"])
    workbook.create_sheet("Former").append(["Zoë Müller"])
    page = preview(cast, visit, file=saved(workbook))
    page.get_by_role("checkbox", name="Column A (1)").check()
    expect(page.locator("#unused-columns")).to_contain_text("Column A (in “Sheet”).")
    page.get_by_role("checkbox", name="Column A (999)").check()
    page.get_by_label("No, look for the first row too").check()
    expect(page.locator("#trace-summary")).to_have_text("1,000 values")
    expect(listed(page)).to_have_count(1000)
    listed(page).nth(500).scroll_into_view_if_needed()
    expect(page.get_by_role("button", name="Start the trace")).to_be_in_viewport()
    assert len(Trace.objects.get(id=start_previewed_trace(page)).values) == 1000


def test_a_title_above_the_heading_can_be_left_out(cast, visit):
    page = preview(cast, visit, file=b"Export of 1 May\nKunde\nJane Doe\n")
    expect(listed(page)).to_have_text(["Export of 1 May", "Kunde", "Jane Doe"])
    page.get_by_text("It has a title, or a longer heading").click()
    page.get_by_label("2 rows, down to: Kunde").check()
    expect(listed(page)).to_have_text(["Jane Doe"])
    expect(page.get_by_label("2 rows, down to: Kunde")).to_be_visible()


def test_a_file_that_cannot_be_read_is_an_error_on_its_field(cast, visit):
    page = preview(cast, visit, typed="Jane Doe", file=b"PK\x03\x04")
    expect(page.locator(".field-file")).to_contain_text("is damaged")
    expect(page.get_by_label("Values to look for")).to_have_value("Jane Doe")


def test_metadata_and_a_value_with_a_comma_reach_the_trace(cast, visit):
    page = visit(cast.officer, "/compliance/traces/")
    trace = Trace.objects.get(id=trace_in_browser(page, ["Doe, Jane"], {"customer": "4711"}))
    assert trace.values == ["Doe, Jane"]
    assert trace.metadata == {"customer": "4711"}
    page = visit(cast.officer, "/compliance/traces/")
    trace = Trace.objects.get(id=trace_in_browser(page, [], {"customer": "4711"}))
    assert trace.values == []
    assert trace.metadata == {"customer": "4711"}
