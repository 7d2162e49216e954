"""No live update turns a keystroke or a click into a decision on something else."""

import re

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from tests.support.desk import (
    SENTENCE,
    approve_button,
    asking,
    decide_first,
    decisions_sent,
    delete,
    expire,
    settled_button,
    stop,
    wait_until_ready,
)
from tests.support.installation import eventually
from tests.support.model_server import escalate

pytestmark = pytest.mark.slow

# The page acts in the instant after it changes, which a test outside it could miss on a busy machine.
CLICK_WHEN_IT_MOVES = """() => {
    const button = () => [...document.querySelectorAll("button[value=approve]")].at(-1);
    const top = button().getBoundingClientRect().top;
    const observer = new MutationObserver(() => {
        if (button().getBoundingClientRect().top === top) return;
        observer.disconnect();
        button().dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true, detail: 1 }));
        window.hasClicked = true;
    });
    observer.observe(document.body, { childList: true, subtree: true });
}"""
PRESS_WHEN_IT_SHOWS = """(text) => {
    const observer = new MutationObserver(() => {
        if (!document.getElementById("request").textContent.includes(text)) return;
        observer.disconnect();
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "a", bubbles: true }));
        window.hasPressed = true;
    });
    observer.observe(document.body, { childList: true, subtree: true });
}"""
HAMMER_A = """async () => {
    for (let pressesOnNext = 0; pressesOnNext < 15; ) {
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "a", bubbles: true }));
        pressesOnNext += document.querySelector(".subject").textContent === "echo next";
        await new Promise((resolve) => setTimeout(resolve, 100));
    }
}"""


@pytest.fixture(autouse=True)
def without_rehearsals(cast):
    cast.set_policy(rehearsal=False)


@pytest.mark.parametrize(
    ("close", "words"),
    [(decide_first, "by admin-"), (expire, "Expired"), (stop, "Cancelled"), (delete, "This request is gone")],
)
def test_typing_a_reason_while_the_request_closes_decides_nothing_and_keeps_the_text(cast, visit, close, words):
    first, other = asking(cast, "echo first", "echo other")
    page = visit(cast.reviewer, "/approvals/")
    sent = decisions_sent(page)
    wait_until_ready(page, "echo first")
    page.keyboard.type("rNot yet, ")
    close(cast, first)
    expect(page.locator("#pane")).to_contain_text(words)
    page.keyboard.type(SENTENCE, delay=40)
    assert sent == []
    expect(page.locator("#pane textarea")).to_have_value(f"Not yet, {SENTENCE}")
    assert other.pending()["decisions"] == []


def test_a_reason_that_is_begun_just_after_the_request_closed_decides_nothing(cast, visit):
    first, other = asking(cast, "echo first", "echo other")
    page = visit(cast.reviewer, "/approvals/")
    sent = decisions_sent(page)
    decide_first(cast, first)
    expect(page.locator("#request .verdict")).to_contain_text("Approved")
    page.keyboard.type(f"r{SENTENCE}", delay=40)
    assert sent == []
    expect(page.locator("#desk-note")).to_contain_text("Esc")

    page.keyboard.press("Escape")
    page.keyboard.press("j")
    wait_until_ready(page, "echo other")
    page.keyboard.type("well, ask david")  # outside any field
    assert sent == []
    page.keyboard.press("Escape")
    page.keyboard.press("a")
    assert other.wait().exit_codes == [0]


def test_a_reason_stays_with_its_request_in_the_inbox_and_on_the_runs_page(cast, visit):
    first, _ = asking(cast, "echo first", "echo other")
    inbox = visit(cast.reviewer, "/approvals/")
    run_page = visit(cast.reviewer, f"/runs/{first.id}/")
    inbox.get_by_label("Reason").fill("For the first")
    inbox.locator("#queue a").last.click()
    wait_until_ready(inbox, "echo other")
    expect(inbox.get_by_label("Reason")).to_have_value("")
    inbox.locator("#queue a").first.click()
    expect(inbox.get_by_label("Reason")).to_have_value("For the first")

    run_page.get_by_label("Reason").fill("Not yet")
    run_page.keyboard.press("Home")
    settled_button(inbox, "Deny").click()
    expect(run_page.get_by_text("Turn completed")).to_be_visible()
    run_page.keyboard.type("No. ")
    expect(run_page.get_by_label("was not sent")).to_have_value("No. Not yet")
    expect(inbox.get_by_label("was not sent")).to_have_count(0)


@pytest.mark.parametrize("is_ticked_in_time", [True, False])
def test_denying_a_ticked_request_that_was_decided_meanwhile_denies_nothing(cast, visit, is_ticked_in_time):
    ticked, other = asking(cast, "echo ticked", "echo other")
    page = visit(cast.reviewer, "/approvals/")
    wait_until_ready(page, "echo ticked")
    if is_ticked_in_time:
        page.keyboard.press("x")
    decide_first(cast, ticked)
    expect(page.locator("#queue li").first).to_contain_text("Approved")
    if not is_ticked_in_time:
        page.keyboard.press("x")
    page.keyboard.press("j")
    wait_until_ready(page, "echo other")
    with page.expect_response(lambda response: response.request.method == "POST"):
        page.keyboard.press("d")
    assert other.approvals[0]["status"] == "pending"
    expect(page.locator("#toasts")).to_contain_text(f"{cast.admin.name} has already approved")


@pytest.mark.parametrize(
    ("script", "rows", "words"),
    [("echo read", 1, "1 request is ticked. 1 more came after your tick."), ("echo unread", 2, "1 request is ticked.")],
    ids=["in the same row", "in a row of its own"],
)
def test_a_tick_covers_only_the_requests_that_were_there(cast, visit, script, rows, words):
    [ticked] = asking(cast, "sh deploy.sh", files={"deploy.sh": "echo read"})
    page = visit(cast.reviewer, "/approvals/")
    page.get_by_label("Tick: sh deploy.sh").check()
    [later] = asking(cast, "sh deploy.sh", files={"deploy.sh": script})
    expect(page.locator("#queue li")).to_have_count(rows)
    expect(page.locator("#ticked-count")).to_contain_text(words)
    with page.expect_response("**/approvals/deny/"):
        settled_button(page, "Deny all ticked").click()
    assert ticked.approvals[0]["status"] == "denied"
    assert later.approvals[0]["status"] == "pending"
    expect(page.locator("#queue li")).to_have_count(rows)


def test_a_key_that_is_pressed_again_and_again_decides_one_request(cast, visit):
    first, following = asking(cast, "echo first", "echo next")
    page = visit(cast.reviewer, "/approvals/")
    wait_until_ready(page, "echo first")
    page.evaluate(HAMMER_A)
    assert first.approvals[0]["status"] == "approved"
    assert following.approvals[0]["status"] == "pending"
    wait_until_ready(page, "echo next")
    page.keyboard.press("a")
    assert following.wait().exit_codes == [0]


def test_a_click_on_a_button_that_has_just_moved_decides_nothing(cast, model, visit):
    handle = cast.owner.start(model=model.script([escalate("echo one"), escalate("echo two")]))
    eventually(lambda: len(handle.approvals) == 2)
    page = visit(cast.reviewer, f"/runs/{handle.id}/")
    sent = decisions_sent(page)
    expect(approve_button(page).last).to_be_enabled()
    page.evaluate(CLICK_WHEN_IT_MOVES)
    decide_first(cast, handle)
    eventually(lambda: page.evaluate("window.hasClicked"))
    expect(page.locator("#transcript")).to_contain_text("exit 0")
    assert sent == []
    settled_button(page).click()
    assert handle.wait().exit_codes == [0, 0]


def test_a_key_in_the_instant_that_a_request_changes_decides_nothing(cast, visit):
    [handle] = asking(cast, "echo first")
    page = visit(cast.reviewer, f"/approvals/{handle.pending()['id']}/")
    sent = decisions_sent(page)
    wait_until_ready(page, "echo first")
    page.evaluate(PRESS_WHEN_IT_SHOWS, "2 approvals")
    cast.add("third", "reviewer")
    cast.set_policy(approvals_required=2)
    eventually(lambda: page.evaluate("window.hasPressed"))
    assert sent == []
    wait_until_ready(page, "echo first")


def test_deciding_after_the_sign_in_lapsed_says_so_and_keeps_the_reason(cast, visit):
    [handle] = asking(cast, "echo first")
    page = visit(cast.reviewer, "/approvals/")
    page.get_by_label("Reason").fill("Use a branch")
    Session.objects.filter(session_key__in=cast.reviewer.cookies.values()).delete()
    expect(page.locator("#connection")).to_contain_text("Sign in")
    settled_button(page, "Deny").click()
    expect(page.locator("#toasts")).to_contain_text(re.compile("sign", re.IGNORECASE))
    expect(page.get_by_label("Reason")).to_have_value("Use a branch")
    assert handle.pending()["decisions"] == []

    del cast.reviewer.cookies  # the next use signs in again, as in another tab
    page.context.add_cookies(
        [{"name": name, "value": value, "url": cast.url} for name, value in cast.reviewer.cookies.items()]
    )
    expect(page.locator("#connection")).to_be_hidden()
    settled_button(page, "Deny").click()
    assert handle.wait().approvals[0]["decisions"][0]["reason"] == "Use a branch"
