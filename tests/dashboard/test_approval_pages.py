from playwright.sync_api import expect

from tests.support.desk import settled_button
from tests.support.model_server import escalate

PHONE = {"width": 390, "height": 800}


def test_the_reviewer_sees_all_of_a_padded_command_above_the_buttons(cast, model, visit):
    command = "# only tidying up the comments\n" * 170 + " " * 500 + "rm -rf data"
    handle = cast.owner.start("Go", model.script(escalate(command)))
    approval = handle.pending()
    assert approval["action"]["command"] == command
    for path in ("/approvals/", f"/approvals/{approval['id']}/", f"/runs/{handle.id}/"):
        page = visit(cast.reviewer, path, viewport=PHONE)
        subject = page.locator(".subject")
        assert subject.text_content() == command.replace(" " * 500, "500 spaces")
        assert subject.evaluate("box => box.scrollHeight <= box.clientHeight && box.scrollWidth <= box.clientWidth")
        box = subject.bounding_box()
        button = page.get_by_role("button", name="Approve").bounding_box()
        assert button["y"] > box["y"] + box["height"]


def test_characters_that_hide_or_reorder_a_command_are_shown(cast, model, visit):
    cast.owner.start("Go", model.script(escalate("echo \u202esafe\r\x1b[2K"))).pending()
    expect(visit(cast.reviewer, "/approvals/").locator(".subject")).to_have_text("echo U+202EsafeU+000DU+001B[2K")


def test_a_request_is_approved_by_keyboard_on_its_own_page_and_others_see_that(cast, visit):
    handle = cast.owner.start("echo before$((1))\n!echo asked")
    page, owners = (visit(person, f"/approvals/{handle.pending()['id']}/") for person in (cast.reviewer, cast.owner))
    expect(page.locator(".transcript")).to_contain_text("before1")
    expect(owners.get_by_text("needs the role reviewer")).to_be_visible()
    expect(owners.get_by_role("button", name="Approve")).to_have_count(0)
    settled_button(page)
    page.get_by_label("Reason").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    for each in (page, owners):
        expect(each.locator("#request .verdict")).to_contain_text(f"by {cast.reviewer.name}")
    assert handle.wait().outputs[1] == "asked\n"
