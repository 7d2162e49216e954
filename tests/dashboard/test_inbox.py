"""The inbox, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support.desk import settled_button
from tests.support.installation import eventually
from tests.support.model_server import escalate

pytestmark = pytest.mark.slow

PHONE = {"width": 390, "height": 800}


def press_when_ready(page, command, *keys):
    expect(page.locator(".subject")).to_have_text(command)
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    for key in keys:
        page.keyboard.press(key)


def test_a_rehearsed_rm_rf_is_read_and_approved_on_a_phone(cast, server, visit):
    page = visit(cast.reviewer, "/approvals/", viewport=PHONE, has_touch=True)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    handle = cast.owner.start(
        "# Tidying up\n!rm -rf data; echo gone", files={"data/a.csv": "kept,rows\n", "data/b.csv": ""}
    )
    rehearsal = page.locator(".rehearsal")
    expect(rehearsal).to_contain_text("2 files deleted")
    expect(rehearsal).to_contain_text("evidence, not a guarantee")
    rehearsal.get_by_text("data/a.csv").tap()
    expect(rehearsal.locator(".diff-removed").first).to_have_text("1kept,rows")
    expect(page.locator(".risks li")).to_have_text(["Deletes files", "Deletes files in its rehearsal"])
    expect(page.locator("#request blockquote")).to_have_text("Tidying up")
    assert (server.workspace(handle.id) / "data/a.csv").exists()
    settled_button(page).tap()
    assert handle.wait().exit_codes == [0]
    assert not (server.workspace(handle.id) / "data").exists()

    page.get_by_role("link", name="Decided").tap()
    expect(page.get_by_role("row").last).to_contain_text(f"by {cast.reviewer.name}")
    expect(page.locator(".cause")).to_contain_text("exit 0")
    expect(page.locator(".cause pre")).to_have_text("gone")


def test_a_stale_script_comes_back_with_the_difference(cast, server, visit):
    handle = cast.owner.start("!sh deploy.sh", files={"deploy.sh": "echo safe\n"})
    handle.rehearsed()
    page = visit(cast.reviewer, "/approvals/")
    expect(page.locator(".pins .source")).to_have_text("echo safe")
    expect(page.get_by_text("What other programs load by themselves")).to_be_visible()
    (server.workspace(handle.id) / "deploy.sh").write_text("echo swapped\n")
    settled_button(page).click()
    expect(page.get_by_text("which went stale")).to_be_visible()
    expect(page.locator(".callout .diff-added")).to_contain_text("echo swapped")
    assert handle.exit_codes == [None]
    settled_button(page).click()
    assert handle.wait().outputs == ["swapped\n"]


def test_two_people_approve_and_make_a_grant_that_can_be_revoked(cast, visit):
    cast.set_policy(approvals_required=2)
    first, second = (visit(person, "/approvals/") for person in (cast.reviewer, cast.admin))
    handle = cast.owner.start("!git init -q one\n!git init -q two")
    for page in (first, second):
        page.get_by_label("How far an approval reaches").select_option("run")
        page.get_by_label("What it covers").select_option("git init")
    settled_button(first).click()
    expect(first.get_by_text("You have approved this")).to_be_visible()
    expect(second.get_by_text("1 of 2 approvals")).to_be_visible()
    assert handle.state == "waiting"
    settled_button(second).click()
    assert handle.wait().exit_codes == [0, 0]
    assert len(handle.approvals) == 1

    first.get_by_role("link", name="Grants").click()
    expect(first.get_by_role("row").last).to_contain_text("1 use")
    first.get_by_role("button", name="Revoke").click()
    expect(first.get_by_text(f"revoked by {cast.reviewer.name}")).to_be_visible()


def test_of_two_racing_reviewers_the_later_is_told_who_decided(cast, visit):
    handle = cast.owner.start("!echo once >> count; cat count")
    handle.rehearsed()
    cast.owner.start("!echo next").pending()
    winner, watcher, loser = (visit(person, "/approvals/") for person in (cast.reviewer, cast.admin, cast.admin))
    held = []
    loser.route("**/decision/", lambda route: held.append(route))
    settled_button(loser, "Deny").click()
    settled_button(winner).click()
    expect(watcher.locator("#request .verdict")).to_contain_text(f"by {cast.reviewer.name}")
    expect(winner.locator(".subject")).to_have_text("echo next")
    held[0].continue_()
    expect(loser.locator("#toasts")).to_contain_text(f"{cast.reviewer.name} has already approved")
    expect(loser.locator("#request .verdict")).to_contain_text(f"by {cast.reviewer.name}")
    assert handle.wait().outputs == ["once\n"]
    assert len(handle.approvals[0]["decisions"]) == 1


def test_a_refused_decision_and_a_missing_choice_of_grant_are_explained(cast, visit):
    cast.owner.start("!bash # a\u202eb").rehearsed()
    page = visit(cast.reviewer, "/approvals/")
    expect(page.locator(".decide")).to_contain_text("so it is never granted")
    assert "\u202e" not in page.locator("#queue").inner_text() + page.locator("#request").inner_text()
    settled_button(page, "Ask the agent").click()
    expect(page.locator("#toasts")).to_contain_text("Write the question as the reason")


def test_a_pass_through_the_inbox_by_keyboard_alone(cast, model, visit):
    cast.set_policy(rehearsal=False)
    script = model.script(escalate("echo why"))
    handles = []
    for text, agent in [
        ("!echo plain", "playbook"),
        ("!rm -rf data", "playbook"),
        ("Go", script),
        *[("!echo again", "playbook")] * 3,
    ]:
        handles.append(cast.owner.start(text, agent))
        handles[-1].pending()
    page = visit(cast.reviewer, "/approvals/")
    expect(page.locator("#queue code")).to_have_text(["echo plain", "rm -rf data", "echo why", "echo again"])
    expect(page.locator("#queue li").last).to_contain_text("\u00d73")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Tick it")
    page.keyboard.press("Escape")

    press_when_ready(page, "echo plain", "j")
    press_when_ready(page, "rm -rf data", "k")
    press_when_ready(page, "echo plain", "s", "a")
    press_when_ready(page, "rm -rf data", "a", "a", "a")
    expect(page.get_by_text("Press y to approve")).to_be_visible()
    assert handles[1].state == "waiting"
    page.keyboard.press("y")
    press_when_ready(page, "echo why", "r", *"a bad idea", "Escape", "d")
    press_when_ready(page, "echo again", "x", "d")
    expect(page).to_have_title("Approvals · Sandgate")
    assert [each.wait().approvals[0]["status"] for each in handles] == ["approved"] * 2 + ["denied"] * 4
    assert script.results[0].endswith("Reason: a bad idea")
    assert cast.project.grants.get().run_id == handles[0].id


def test_an_arrival_moves_nothing_and_notifies_without_content(cast, visit):
    cast.owner.start("!echo first").rehearsed()
    page = visit(cast.reviewer, "/approvals/", viewport=PHONE)
    page.evaluate("""() => { document.hasFocus = () => false; window.shown = [];
        window.Notification = class { static permission = "granted"; constructor(...all) { shown.push(all) } } }""")
    page.get_by_label("Reason").fill("Not on ")
    watched = (page.get_by_role("button", name="Approve"), page.locator("#queue li").first)
    places = [each.bounding_box() for each in watched]
    cast.teammate.start("!rm -rf second").rehearsed()
    expect(page.locator("#queue code")).to_have_text(["echo first", "rm -rf second"])
    page.keyboard.type("Fridays")
    expect(page.get_by_label("Reason")).to_have_value("Not on Fridays")
    assert [each.bounding_box() for each in watched] == places
    expect(page.locator("#pending-count")).to_have_text("2")  # the list can be one message ahead of the count
    assert [options["body"] for _, options in page.evaluate("shown")] == ["2 requests wait for you."]

    for query in (f"owner={cast.teammate.name}", "risk=marked", "q=SECOND&kind=command"):
        page.goto(f"{cast.url}/approvals/?{query}")
        expect(page.locator("#queue code")).to_have_text(["rm -rf second"])


def test_what_is_always_approved_is_charted_proposed_and_replayed_before_it_is_saved(cast, visit):
    cast.set_policy(rehearsal=False)
    commands = [f"!{command} {number}" for command in ("git tag", "git config a.b") for number in range(5)]
    handle = cast.owner.start("\n".join([*commands, "!git config a.b last"]))
    for decision in ["approve"] * 10 + ["deny"]:
        cast.reviewer.decide(handle.pending(), decision)
    page = visit(cast.admin, "/approvals/insights/")
    expect(page.locator(".chart strong").first).to_have_text("11.0")
    expect(page.locator(".chart strong").last).to_have_text("91%")
    expect(page.locator("td code")).to_have_text(['prefix_rule(["git", "tag"], "allow")'])

    page.get_by_role("link", name="Open in the editor").click()
    page.get_by_role("button", name="Save policy").click()
    expect(page.get_by_text("Of the last 11 actions in this project, 5 would get another answer.")).to_be_visible()
    assert cast.admin.get(f"/projects/{cast.project}/policy")["rules"] == ""
    page.get_by_role("button", name="Save with these changes").click()
    eventually(lambda: cast.admin.get(f"/projects/{cast.project}/policy")["rules"])
    assert handle.wait().send("!git tag 9").wait().calls[-1]["approval_id"] is None
    assert "Nothing to propose" in cast.admin.web.get("/approvals/insights/").text
