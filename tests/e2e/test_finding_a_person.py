"""A made-up person is planted in each kind of file and spelling, and then found and erased in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support.data_files import DATA_FILES, database_of, mail_of
from tests.support.documents import DOCUMENTS, a_docx, a_scan, an_xlsx, zipped
from tests.support.trace_form import trace_in_browser

pytestmark = pytest.mark.slow

NAME = "Zoë Müller"
ADDRESS = "zoe.mueller@example.org"
PHONE = "+49 170 5550123"
VALUES = [NAME, ADDRESS, PHONE, "Seán O'Brien", "Łukasz Dvořák", "Юлия Иванова", "4711.0"]

# Each file, with the start of the place where its hit is, and the text that the hit marks
SPELLINGS = {
    "no-accents.csv": (b"1,Zoe Muller", "", "Zoe Muller"),
    "transliterated.txt": (b"Dear Zoe Mueller,", "", "Zoe Mueller"),
    "surname-first.xlsx": (an_xlsx("Müller, Zoë"), "cell B2 of the sheet Customers", "Müller, Zoë"),
    "apostrophe.docx": (a_docx("Seán O\u2019Brien"), "paragraph 1", "Seán O\u2019Brien"),
    "cp1250.csv": ("1;Łukasz Dvořák".encode("cp1250"), "", "Łukasz Dvořák"),
    "from-cyrillic.txt": (b"Yuliya Ivanova called", "", "Yuliya Ivanova"),
    "national.csv": (b"1;0170 5550123", "", "0170 5550123"),
    "with-zero.txt": (b"Call +49 (0)170 555 01 23", "", "+49 (0)170 555 01 23"),
    "integer.sqlite": (database_of([491705550123]), "the column note of row 1 of the table people", "491705550123"),
    "customer.json": (b'{"customer": 4711}', "", "4711"),
    "nested.zip": (
        zipped({"a.eml": mail_of(attachments={"scan.pdf": a_scan(f"Please write to {ADDRESS} soon")})}),
        "page 1",
        ADDRESS,
    ),
}


def planted_files():
    for name, make in {**DOCUMENTS, **DATA_FILES}.values():
        yield name, make(f"Our customer {NAME} asked for a refund"), "", NAME
    for name, (content, place, text) in SPELLINGS.items():
        yield name, content, place, text


def group_of(page, run):
    return page.locator(".hit-group", has=page.locator(f"input[value='{run.id}']"))


def test_a_person_is_found_in_every_file_and_spelling_and_then_erased(cast, visit):
    planted = [
        (cast.owner.finish("true", files={name: content}), name, place, text)
        for name, content, place, text in planted_files()
    ]
    similar = cast.owner.finish(
        "true", files={"other.docx": a_docx("Zoë Möller, zoe.moeller@example.org, 0170 5550124")}
    )
    longer = cast.owner.finish("true", files={"longer.txt": "Zoë Müllerschön"})

    page = visit(cast.officer, "/compliance/")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Reference").fill("DSR-18")
    page.get_by_role("button", name="Open request").click()
    expect(page.locator("#obstacle")).to_have_text("Nothing has been traced yet.")
    request_url = page.url
    trace_in_browser(page, VALUES)
    expect(page.get_by_role("heading", name=f"Found in {len(planted)} runs")).to_be_visible(timeout=240_000)
    for run, name, place, text in planted:
        group = group_of(page, run)
        expect(group.get_by_role("checkbox")).to_be_checked()
        hit = group.locator("li", has_text="Snapshots").last
        expect(hit).to_contain_text(f"/workspace/{name}")
        expect(hit).to_contain_text(place)
        expect(hit.locator("mark")).to_have_text(text)
    expect(group_of(page, similar)).to_have_count(0)
    expect(page.locator("#inside-words").get_by_role("checkbox")).not_to_be_checked()
    expect(page.get_by_text("not searched, so there may be more")).to_have_count(0)

    page.get_by_role("button", name="Preview the erasure").click()
    expect(page.get_by_role("heading", name=f"Sandgate will erase {len(planted)} runs")).to_be_visible()
    page.get_by_label("Reason").fill("They asked")
    page.get_by_role("button", name="Erase for good").click()
    expect(page.locator("#stores")).to_be_visible(timeout=120_000)
    expect(page.locator("#stores")).not_to_contain_text("Not erased")

    page.goto(request_url)
    page.get_by_text("Trace again, or other values").click()
    trace_in_browser(page, VALUES)
    expect(page.get_by_role("heading", name="Found only inside longer words")).to_be_visible(timeout=60_000)
    expect(page.locator(".hit-group")).to_have_count(1)
    expect(group_of(page, longer)).to_have_count(1)
    assert {run.id for run in cast.owner.sessions.list()} == {similar.id, longer.id}

    cast.officer.erase(longer)
    page.goto(f"{cast.url}/compliance/traces/")
    trace_in_browser(page, VALUES)
    expect(page.get_by_role("heading", name="Nothing was found", exact=True)).to_be_visible(timeout=60_000)
    assert similar.send("ls other.docx").wait().outputs[-1] == "other.docx\n"
