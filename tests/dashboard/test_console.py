import pytest
from playwright.sync_api import expect

from tests.support.installation import eventually, processes_with
from tests.support.model_server import Refuse, run, say

pytestmark = pytest.mark.slow


def stop_with_reason(page, button, reason):
    page.get_by_role("button", name=button).click()
    page.get_by_label("Reason for stopping").fill(reason)
    page.get_by_role("button", name="Stop now").click()


def test_an_operators_day(cast, model, visit):
    page = visit(cast.operator, f"/projects/{cast.project}/limits/")
    expect(page.get_by_label("Runs at once")).to_be_disabled()
    for seconds in ("soon", "1"):
        page.get_by_label("Seconds of silence from a command").fill(seconds)
        page.get_by_role("button", name="Save thresholds").click()
        expect(page.get_by_text("are saved" if seconds == "1" else "should be a valid integer")).to_be_visible()
    page.get_by_role("link", name="Operations").click()
    expect(page.get_by_text("No run is stuck")).to_be_visible()

    hung = cast.owner.start("sleep 90951\necho carried on")
    failed = cast.owner.start("Flaky", model.script(Refuse(400, "Not today.")))
    alert = page.locator("#alerts li").filter(has_text="Turn failed")
    expect(alert).to_contain_text("Not today.")
    alert.get_by_role("button", name="Acknowledge").click()
    page.locator("#acknowledged").get_by_role("button", name="Retry the turn").click()
    eventually(lambda: failed.turn.status == "completed")
    expect(page.locator("#alert-count")).to_have_text("1")
    page.get_by_role("link", name="See its processes").click()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("row").filter(has_text="sleep 90951").get_by_role("button", name="Kill").first.click()
    assert hung.wait().outputs[1] == "carried on\n"

    chosen = cast.owner.start("echo one; sleep 90952")
    spared = cast.owner.start("echo two; sleep 90953")
    page.get_by_role("link", name="Operations").click()
    page.get_by_label("Select echo one").check()
    page.locator("#live tr").filter(has_text="echo two").get_by_role("button", name="Pause").click()
    expect(page.locator("#live tr").filter(has_text="echo two")).to_contain_text("Paused")
    stop_with_reason(page, "Stop selected", "It hangs")
    row = page.locator("#stops tr").filter(has_text="It hangs")
    expect(row).to_contain_text("Stopped")
    expect(row.locator(".checks .tone-good")).to_have_count(4)
    assert (chosen.state, spared.state, processes_with("sleep 90952")) == ("stopped", "paused", [])

    stop_with_reason(page, "Stop everything", "An incident")
    expect(page.get_by_text("No run starts until that is lifted")).to_be_visible()
    spared.wait("stopped")
    page.get_by_role("button", name="Lift the stop").click()
    expect(page.get_by_text("New runs can start")).to_be_visible()
    page.get_by_role("link", name="Fleet", exact=True).click()
    expect(page.locator("#workers")).to_contain_text("Serving")


def test_an_owner_raises_a_limit_restores_a_file_and_forks(cast, model, visit):
    script = model.script(run("echo one > a.txt"), say("One."), run("rm a.txt"), run("cat a.txt"))
    page = visit(cast.admin, f"/projects/{cast.project}/model/")
    for label, text in (("Model's name", script.name), ("Input", "50"), ("Output", "500")):
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Save price").click()
    expect(page.get_by_text("$50.00 in, $50.00 cached, $500.00 out")).to_be_visible()

    handle = cast.admin.finish("Go", script, spend_control={"limit": 3}).send("More").wait()
    page.goto(f"{cast.url}/runs/{handle.id}/")
    page.get_by_role("button", name="Change the limit").click()
    page.get_by_label("Spend limit, in dollars").fill("1.50")
    page.get_by_role("button", name="Save limit").click()
    expect(page.locator("#run-facts")).to_contain_text("$1.50")
    page.get_by_role("link", name="Snapshots").click()
    page.get_by_role("link", name="At the end of a turn").click()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Restore").click()
    expect(page.get_by_text("The file is restored")).to_be_visible()
    page.get_by_role("button", name="Retry the turn").click()
    eventually(lambda: handle.outputs[2:] == ["one\n"])

    page.get_by_role("link", name="Transcript").click()
    page.get_by_role("button", name="Fork from here").first.click()
    expect(page.get_by_text(f"This run is a fork of {handle.id}")).to_be_visible()
    page.goto(f"{cast.url}/operations/costs/")
    expect(page.locator("#dearest")).to_contain_text("$0.05")
