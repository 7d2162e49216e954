"""Choosing what to erase or to clear, in a browser."""

import pytest
from playwright.sync_api import expect

from apps.runs.models import Run
from tests.support.casework import Case, add_runs, unreadable, upload

pytestmark = pytest.mark.slow


def tick_of(page, holder_id):
    return page.locator(f"input[name=id][value='{holder_id}']")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def test_ticks_cover_all_pages_and_outlast_paging_and_a_hold(cast, visit):
    run_ids = add_runs(cast, 105)
    inside_word = upload(cast, "a.txt", b"Two tickets")
    trace = cast.officer.trace("ticket")
    page = visit(cast.officer, f"/compliance/traces/{trace['id']}/")
    count = page.locator("#hits [data-tick-count]")
    expect(count).to_have_text("105 ticked, 5 of them on other pages")
    press(page, "Tick none")
    tick_of(page, run_ids[0]).check()
    press(page, "Hold selected")
    page.get_by_label("Reason for the hold").fill("A court case")
    press(page, "Place hold")
    expect(page.get_by_text("1 run is now under a legal hold.")).to_be_visible()
    expect(count).to_have_text("0 ticked")

    press(page, "Tick all")
    expect(count).to_have_text("104 ticked, 5 of them on other pages")
    tick_of(page, run_ids[1]).uncheck()
    page.get_by_role("link", name="Next page").click()
    expect(count).to_have_text("103 ticked, 98 of them on other pages")
    expect(page.locator("#inside-words")).to_contain_text("The upload a.txt")
    expect(tick_of(page, inside_word)).not_to_be_checked()

    cast.officer.post("/holds", run_id=run_ids[2], reason="Another case")
    press(page, "Preview the erasure")
    expect(page.get_by_role("heading", name="Sandgate will erase 103 runs")).to_be_visible()
    expect(page.get_by_role("button", name="Erase for good")).to_be_disabled()
    page.get_by_label("Reason").fill("They asked")
    press(page, "Leave it out")
    expect(page.get_by_role("heading", name="Sandgate will erase 102 runs")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Erase for good")
    expect(page.get_by_role("heading", name="Receipt for the erasure of 102 runs")).to_be_visible()
    assert sorted(Run.objects.filter(project=cast.project).values_list("id", flat=True)) == run_ids[:3]
    assert [each.id for each in cast.owner.sdk.files.list()] == [inside_word]


def test_more_runs_than_a_form_has_fields_are_erased_at_once(cast, visit, settings):
    count = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS + 1
    add_runs(cast, count)
    trace_id = cast.officer.post("/traces", value="ticket").json()["id"]
    page = visit(cast.officer, f"/compliance/traces/{trace_id}/")
    page.on("dialog", lambda dialog: dialog.accept())
    expect(page.get_by_role("heading", name=f"Found in {count:,} runs")).to_be_visible(timeout=300_000)
    press(page, "Preview the erasure")
    page.get_by_label("Reason", exact=True).fill("They asked")
    press(page, "Erase for good")
    expect(page.get_by_role("heading", name=f"Receipt for the erasure of {count:,} runs")).to_be_visible(
        timeout=300_000
    )
    assert not Run.objects.filter(project=cast.project).exists()
    cast.officer.erasure(page.url.split("/")[-2])


def test_unread_files_are_opened_erased_and_cleared_under_the_request(cast, visit):
    scan, logo, icon = (
        upload(cast, f"{name}.bin", unreadable(len(name))) for name in ("a scan", "a logo.", "an icon.")
    )
    case = Case(cast)
    trace = case.trace("someone")
    page = visit(cast.officer, f"/compliance/traces/{trace['id']}/")
    page.on("dialog", lambda dialog: dialog.accept())
    expect(page.locator("#no-hits h2")).to_have_text(
        "Nothing was found in what could be searched, but 3 places were not searched"
    )
    with page.expect_download() as download:
        page.get_by_role("link", name="Download a scan.bin").click()
    assert download.value.path().read_bytes() == unreadable(len("a scan"))
    tick_of(page, scan).check()
    press(page, "Erase the ticked ones…")
    expect(page.locator("#outside")).to_contain_text(f"Uploads downloaded by {cast.officer.name}")
    press(page, "Erase for good")
    expect(page.get_by_role("heading", name="Receipt for the erasure of 1 upload")).to_be_visible()
    case.sign_off(cast.officer.erasure(page.url.split("/")[-2]))

    page.goto(cast.url + case.page_path)
    expect(page.locator("#obstacle")).to_contain_text("neither erased nor cleared: 2.")
    page.get_by_role("link", name="See what was not searched").click()
    tick_of(page, logo).check()
    page.get_by_label("Why it needs no erasing").fill("Our logo")
    page.keyboard.press("Enter")
    expect(page.locator("#gap-counts")).to_have_text("2 places, of which 1 is neither erased nor cleared")
    expect(tick_of(page, logo)).not_to_be_checked()
    assert [gap["holder_id"] for gap in case.open_gaps()] == [icon]
    page.get_by_label("Why it needs no erasing").fill("An icon")
    press(page, "Clear all 1")
    expect(page.locator("#gap-counts")).to_have_text("2 places, all cleared")

    page.get_by_role("link", name="Request DSR-17").click()
    press(page, "Close request")
    page.get_by_role("link", name="Receipt", exact=True).click()
    rows = page.locator("#not-searched tbody tr")
    expect(rows).to_contain_text([f"Erased by {cast.officer.name}", "Our logo", "An icon"])


def test_a_folded_run_shows_what_matched_and_each_file_once_and_leads_to_all_hits(cast, visit):
    write = "for n in $(seq 35); do printf 'Dear Ada %s, hello' Quill > letter-$n.txt; done"
    handle = cast.owner.finish(write, files={"z.py": "LIMIT = 4711"})
    fork_id = cast.owner.post(f"/runs/{handle.id}/fork", turn_id=handle.turn.id).json()["id"]
    for name in ("a.txt", "b.txt"):
        upload(cast, name, b"Ada Quill")
    trace = cast.officer.trace(values=["Ada Quill", "4711"])
    assert len([hit for hit in trace["hits"] if hit["run_id"] == handle.id]) == 73
    page = visit(cast.officer, f"/compliance/traces/{trace['id']}/")
    expect(page.get_by_role("button", name="Forget the values")).to_be_visible()
    original, fork = (page.locator(".hit-group", has=tick_of(page, run_id)) for run_id in (handle.id, fork_id))
    expect(fork.locator("strong")).to_have_text(f"Fork: {original.locator('strong').inner_text()}")
    folded = original.locator(".first-hits")
    expect(folded).to_be_visible()
    expect(folded).to_contain_text("LIMIT = 4711 /workspace/z.py")
    expect(folded).to_contain_text("Dear Ada Quill, hello /workspace/letter-")

    original.get_by_text("36 hits").click()
    expect(folded).to_be_hidden()
    rows = original.locator(".trace-hits li")
    expect(rows).to_have_count(30)
    tags = rows.filter(has_text="z.py").locator(".tag")
    expect(tags).to_have_text(["Uploads", "Snapshots", "Live workspace"])
    original.get_by_role("link", name="See all 36").click()
    expect(page.get_by_role("heading", name="All hits in this run")).to_be_visible()
    expect(page.locator(".trace-hits li")).to_have_count(36)
    assert cast.officer.web.get(f"/compliance/traces/{trace['id']}/?holder_id=run_0").status_code == 404


def test_a_preview_says_what_is_lost_and_the_receipt_keeps_ids_whole_on_a_phone(cast, visit):
    handle = cast.owner.finish("echo Ada Quill > letter.txt")
    cast.owner.http.get(f"/api/v1/runs/{handle.id}/files/content", params={"path": "letter.txt"}).raise_for_status()
    trace = cast.officer.trace("Ada Quill")
    page = visit(cast.officer, f"/compliance/erase/?id={handle.id}")
    link = page.get_by_role("link", name="Where did it go? Ada Quill")
    expect(link).to_have_attribute("href", f"/compliance/traces/{trace['id']}/flow/")
    expect(page.locator("#outside tr", has_text="Workspace files opened")).to_contain_text("/workspace/letter.txt")

    erasure = cast.officer.erase(handle)
    assert "letter.txt" not in str(erasure)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{cast.url}/compliance/erasures/{erasure['id']}/")
    count_lines = (
        "code => { const all = new Range(); all.selectNodeContents(code); return all.getClientRects().length }"
    )
    assert page.locator(".ids code").evaluate(count_lines) == 1


def test_a_request_names_all_that_it_waits_for_and_its_receipt_starts_with_the_outcome(cast, visit):
    erased = upload(cast, "letter.txt", b"Dear Ada Quill")
    cast.owner.sdk.files.content(erased).read()
    upload(cast, "namesake.txt", b"Another Ada Quill")
    for mark in range(2):
        upload(cast, "a.bin", unreadable(mark))
    case = Case(cast)
    case.trace("Ada Quill")
    erasure = cast.officer.erase(file_ids=[erased], request_id=case.id)
    page = visit(cast.officer, case.page_path)
    expect(page.locator("#unerased li")).to_have_text([f"The upload namesake.txt of {cast.owner.name}"])
    expect(page.locator("#obstacle p")).to_contain_text(["neither erased nor cleared: 2.", "signed off: 1."])
    expect(page.locator(".tag.tone-attention")).to_have_text("2 not searched")

    case.clear(ids=[gap["id"] for gap in case.gaps()]).raise_for_status()
    case.sign_off(erasure, "They deleted it")
    later = case.trace("Ada Quill")
    page.goto(f"{cast.url}/compliance/traces/{later['id']}/")
    expect(page.locator("#gaps-banner")).to_have_text("2 places were not searched. All have been cleared.")
    case.close("A namesake").raise_for_status()
    page.goto(cast.url + case.page_path)
    expect(page.locator("td .tag")).to_have_text(["2 cleared", "2 cleared"])
    expect(page.locator(".tag.tone-attention")).to_have_count(0)
    expect(page.locator("#gaps-step")).to_contain_text("cleared 2 places, ")
    assert len(set(page.get_by_role("link", name="Forgotten trace of").all_inner_texts())) == 2

    page.get_by_role("link", name="Receipt", exact=True).click()
    expect(page.locator("#summary")).to_have_text("1 upload erased, 1 kept, 2 unsearched places cleared.")
    expect(page.locator(".sign-offs li")).to_contain_text(f"Signed off by {cast.officer.name}")
