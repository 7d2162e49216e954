from datetime import date, timedelta

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from apps.accounts.members import remove_member
from apps.audit.log import SYSTEM
from apps.audit.signatures import Head, Signer
from apps.exports.audit_filters import days_of
from tests.audit.exports import FORMATS, check, export, records
from tests.dashboard.test_query_counts import browser_of, queries
from tests.support.history import History


def add_approved_run(cast, at, commands=1):
    history = History()
    run_id = history.add_run(
        project=cast.project, owner=cast.owner.user, at=at, commands=commands, reviewer=cast.reviewer.user
    )
    history.flush()
    return run_id


def test_an_officer_asks_who_approved_what_and_takes_the_answer_along(cast, visit):
    cast.set_policy(rehearsal=False)
    handle = cast.owner.start("!echo '<b>bold</b>'; exit 3")
    cast.reviewer.decide(handle.pending(), reason="It is routine.")
    handle.wait()
    page = visit(cast.officer, "/audit/")
    page.get_by_label("Action").select_option(label="Approvals, denials and grants")
    page.get_by_label("Who").select_option(cast.reviewer.name)
    page.get_by_label("Period").select_option(label="The last 7 days")
    page.get_by_role("button", name="Filter").click()
    row = page.locator("tbody tr")
    expect(row).to_have_count(1)
    expect(row.locator(".who")).to_have_text(cast.reviewer.name)
    expect(row.locator("summary")).to_have_text("Approved a command with escalated access: echo '<b>bold</b>'; exit 3")
    expect(row.locator(".reason")).to_have_text("It is routine.")
    expect(row.locator(".result")).to_have_text("Ended with exit code 3.")
    for name in ("CSV", "JSON Lines", "OCSF"):
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        content = download.value.path().read_bytes()
        assert len(records(content)) == 1
        assert b"Ended with exit code 3." in content
        assert f"since = {timezone.now().date() - timedelta(days=6)}" in check(content).findings[-1]


def test_a_typed_filter_stays_chosen_and_one_that_names_no_action_says_so(cast, visit):
    leaver = cast.add("leaver", "reviewer")
    remove_member(user=leaver.user, project=cast.project, actor=SYSTEM)
    outsider = cast.outsider
    page = visit(cast.officer, "/audit/?action=project.&actor=SYSTEM")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_label("Action")).to_have_value("project.")
    expect(page.locator("tbody summary")).to_have_text([f"Created a project: {cast.project.slug}"])
    people = page.get_by_label("Who").locator("option").all_inner_texts()
    assert leaver.name in people
    assert outsider.name not in people
    page.goto(f"{cast.url}/audit/?action=approved")
    expect(page.locator(".empty")).to_contain_text("No action starts with “approved”, so choose one from the list")
    assert cast.officer.http.get("/api/v1/audit?action=group:nothing").status_code == 400
    assert cast.officer.http.get("/api/v1/audit?period=soon").status_code == 400


@pytest.mark.parametrize(
    ("period", "today", "first", "last"),
    [
        ("last_week", "2026-03-02", "2026-02-23", "2026-03-01"),  # a Monday
        ("last_week", "2026-03-08", "2026-02-23", "2026-03-01"),
        ("this_week", "2026-03-08", "2026-03-02", "2026-03-08"),
        ("7_days", "2026-03-02", "2026-02-24", "2026-03-02"),
        ("last_month", "2026-01-31", "2025-12-01", "2025-12-31"),
        ("this_month", "2026-01-31", "2026-01-01", "2026-01-31"),
    ],
)
def test_a_period_is_whole_days(period, today, first, last):
    assert [str(day) for day in days_of(period, date.fromisoformat(today))] == [first, last]


def test_last_week_has_only_its_own_entries(cast):
    now = timezone.now()
    _, last_week, _ = (add_approved_run(cast, now - timedelta(days=days, seconds=1)) for days in (14, 7, 0))
    found = cast.officer.get("/audit", period="last_week", action="group:decisions")["data"]
    assert [entry["run_id"] for entry in found] == [last_week]
    assert cast.officer.get("/audit", period="last_week", since=str(now.date()))["data"] == []


def test_the_page_makes_as_many_queries_for_a_few_plain_entries_as_for_a_page_of_approvals(cast):
    client = browser_of(cast.officer)
    few = queries(client, "/audit/")
    for _ in range(15):
        add_approved_run(cast, timezone.now())
    assert len(queries(client, "/audit/")) == len(few)


def test_the_verify_page_checks_each_export_and_puts_a_files_faults_on_its_field(cast, visit):
    page = visit(cast.officer, "/audit/verify/")

    def verify(name, content):
        page.get_by_label("Or a file").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})
        page.get_by_role("button", name="Verify").click()

    for format_name in FORMATS:
        verify(f"audit.{format_name}", export(cast.officer, format_name))
        expect(page.locator("#file-report")).to_contain_text(f"The file audit.{format_name} verifies.")
        expect(page.locator("#report")).to_contain_text("The audit log verifies.")
    verify("checkpoint.txt", cast.officer.get("/audit/checkpoint")["note"].encode("utf-16"))
    expect(page.locator("#file-report")).to_have_count(0)
    expect(page.locator("#report")).to_contain_text("they match your older checkpoint")

    unsigned = b"id,time,actor,action,project_id\r\naudit_1,2026,a,run.created,proj_1\r\n"
    for content, words in [
        (b"name,mail\na,a@example.org\n", "Sandgate can't check this file."),
        (export(cast.officer, "csv").replace(b"Created a project", b"Nothing"), "does not verify. Row 1 was changed"),
        (b"\x89PNG\xff\0", "Sandgate can't check this file."),
        (unsigned, "If it is an old export, export it again."),
        (Signer(bytes(32)).checkpoint(Head(1, bytes(32))).encode(), "It was signed with another key."),
    ]:
        verify("other.csv", content)
        expect(page.locator(".field-file .field-error")).to_contain_text(words)
        expect(page.locator("#report")).to_have_count(0)


def test_pasted_text_that_is_no_checkpoint_is_an_error_on_its_field_and_a_large_export_is_taken(cast):
    reply = cast.officer.web.post("/audit/verify/", data={"pasted": "hello"})
    assert reply.status_code == 400
    assert "That is not a checkpoint" in reply.text
    assert "The audit log does not verify" not in reply.text
    large = export(cast.officer, "jsonl") + b" " * 20 * 2**20
    reply = cast.officer.web.post("/audit/verify/", files={"file": ("audit.jsonl", large)})
    assert "The file audit.jsonl verifies." in reply.text
