"""The operator's pages in a browser: they follow what happens, and show each outcome where the person is looking."""

import os
import signal
import time

import pytest
from playwright.sync_api import expect

from tests.support.installation import eventually
from tests.support.model_server import Refuse

pytestmark = pytest.mark.slow


def test_the_banner_follows_another_operators_stop_and_the_runs_are_resumed_together(cast, visit):
    handles = [cast.owner.finish("setsid sleep 90981 &") for _ in range(3)]
    colleague = cast.add("colleague", "operator")
    console = visit(cast.operator, "/operations/")
    members_page = visit(cast.teammate, "/runs/")
    expect(console.locator("#live tbody tr")).to_have_count(3)

    colleague.post("/stops", everything=True, reason="A bad <b>deploy</b>")

    banner = console.locator("#stop-banner")
    expect(banner).to_contain_text("A bad <b>deploy</b>")
    expect(banner).to_contain_text("It stopped 3 runs")
    expect(banner).to_contain_text("nothing is left")
    expect(members_page.locator("#stop-banner")).to_contain_text(f"{colleague.name} stopped everything")
    expect(members_page.locator("#stop-banner")).not_to_contain_text("3 runs")

    banner.get_by_role("button", name="Lift the stop").click()

    expect(members_page.locator("#stop-banner")).to_be_hidden()
    console.get_by_role("button", name="Resume 3 runs").click()
    expect(console.get_by_text("Resumed 3 runs")).to_be_in_viewport()
    assert [each.state for each in handles] == ["idle"] * 3


def test_stop_selected_says_what_is_ticked_and_says_so_when_nothing_is(cast, visit):
    first, second = (cast.owner.start(f"echo {name}; sleep 500").wait_for_output(name) for name in ("one", "two"))
    page = visit(cast.operator, "/operations/")

    page.get_by_role("button", name="Stop selected").click()

    expect(page.get_by_text("Tick the runs to stop first")).to_be_in_viewport()
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.get_by_label("Select echo one").check()
    page.get_by_role("button", name="Stop selected").click()
    expect(page.get_by_role("dialog")).to_contain_text("echo one")
    page.get_by_label("Reason for stopping").fill("It hangs")
    newcomer = cast.owner.start("sleep 500")
    expect(page.locator("#live tbody tr")).to_have_count(3)
    page.get_by_role("button", name="Stop now").click()
    first.wait("stopped")
    assert (second.state, newcomer.wait("running").state) == ("running", "running")


@pytest.mark.parametrize(("path", "table"), [("/operations/", "#live"), ("/runs/", "#run-list")])
def test_a_click_does_not_land_on_a_run_that_has_just_slid_under_the_pointer(cast, visit, path, table):
    cast.owner.start("echo aimed; sleep 500").wait_for_output("aimed")
    page = visit(cast.operator, path)
    now = time.time()
    page.clock.set_fixed_time(now)  # however slow the machine, time passes only as the test says
    box = eventually(page.locator(table).get_by_role("link", name="echo aimed").bounding_box)  # none during a refresh
    point = (box["x"] + 20, box["y"] + box["height"] / 2)
    page.mouse.move(*point)
    page.clock.set_fixed_time(now + 5)

    newcomer = cast.owner.start("echo other; sleep 500")
    expect(page.locator(table).get_by_role("link", name="echo other")).to_be_visible()
    page.mouse.click(*point)

    expect(page.get_by_text("The list moved just as you clicked")).to_be_in_viewport()
    assert page.url == cast.url + path
    page.clock.set_fixed_time(now + 10)
    page.locator(table).get_by_role("link", name="echo other").click()
    expect(page).to_have_url(f"{cast.url}/runs/{newcomer.id}/")


def test_a_button_works_from_the_moment_that_a_refresh_has_put_it_on_the_page(cast, visit):
    handle = cast.owner.start("echo started; sleep 500").wait_for_output("started")
    page = visit(cast.operator, "/operations/")
    press_after_the_next_refresh = """(id) => new MutationObserver((_changes, observer) => {
        observer.disconnect();
        document.getElementById(id).click();
    }).observe(document.getElementById("console").parentElement, { childList: true })"""
    page.evaluate(press_after_the_next_refresh, f"hold-{handle.id}")

    cast.owner.start("true")

    expect(page.locator(f"#hold-{handle.id}")).to_have_text("Resume")
    assert handle.state == "paused"


def test_a_kill_and_saved_rates_show_their_outcome_in_view(cast, visit):
    handle = cast.owner.finish("setsid sleep 90982 &")
    page = visit(cast.admin, f"/runs/{handle.id}/processes/", viewport={"width": 1000, "height": 500})
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Kill").click()
    expect(page.get_by_text("Killed process")).to_be_in_viewport()
    expect(page.get_by_text("No process is running")).to_be_visible()

    page.goto(f"{cast.url}/projects/{cast.project}/limits/")
    page.get_by_label("Dollars for an hour of a person").fill("60")
    page.get_by_role("button", name="Save rates").click()
    expect(page.get_by_text("The rates are saved")).to_be_in_viewport()


def test_the_console_does_not_call_all_well_while_no_sweep_raises_alerts(cast, server, model):
    def console():
        return cast.operator.web.get("/operations/").text

    assert "No run is stuck" in console()
    beat = server.pid("beat")
    os.kill(beat, signal.SIGSTOP)
    try:
        cast.owner.finish("Go", model.script(Refuse(400, "Not today.")))
        page = console()
    finally:
        os.kill(beat, signal.SIGCONT)
    assert "No run is stuck" not in page
    assert "Its last turn failed" in page
    eventually(lambda: "Acknowledge" in console())
