"""Keys that are pressed without the reason's field in focus."""

import pytest
from playwright.sync_api import expect

from tests.support import desk
from tests.support.installation import eventually

pytestmark = pytest.mark.slow

# The page's own timers space the keys, so that a busy machine can't stretch a word into single presses.
TYPE_THEN_REST = """async (text) => {
    const rest = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
    for (const key of text) {
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true }));
        await rest(150);
    }
    await rest(1000);
}"""


def test_a_sentence_that_begins_with_a_shortcut_decides_nothing_and_the_key_alone_does(cast, visit):
    cast.set_policy(rehearsal=False)
    [handle] = desk.asking(cast, "echo one")
    page = visit(cast.reviewer, "/approvals/")
    sent = desk.decisions_sent(page)
    for sentence in ("are you sure?", "don't know", "same as before?", "a good one", "sad"):
        desk.wait_until_ready(page, "echo one")
        page.evaluate(TYPE_THEN_REST, sentence)
        assert sent == [], sentence
        expect(page.get_by_label("How far an approval reaches")).to_have_value("once")
        page.keyboard.press("Escape")
    page.keyboard.press("a")
    expect(page.locator("#desk-note")).to_have_text("Your approval is recorded. You chose: just this once.")
    assert handle.wait().outputs == ["one\n"]


def test_a_key_in_a_decisions_menu_does_not_pick_a_wider_grant(cast, visit):
    cast.set_policy(rehearsal=False)
    desk.asking(cast, "mkdir one")
    page = visit(cast.reviewer, "/approvals/")
    desk.wait_until_ready(page, "mkdir one")
    page.get_by_label("How far an approval reaches").select_option("project")
    page.get_by_label("What it covers").focus()
    page.keyboard.press("a")
    assert eventually(cast.project.grants.first).cover.prefix is None
