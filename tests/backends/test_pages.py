import pytest
from playwright.sync_api import expect

from tests.support.clients import RunHandle
from tests.support.executor import Executor


@pytest.mark.slow
def test_an_admin_waives_a_control_and_a_member_compares_environments(cast, visit):
    cast.set_policy(rules='prefix_rule(pattern=["shred"], decision="forbidden")')
    cast.use("bubblewrap", hourly_dollars=36000)
    page = visit(cast.admin, f"/projects/{cast.project}/backends/")
    page.get_by_label("Does the task need a shell?").select_option("no")
    page.get_by_role("button", name="Suggest one").click()
    expect(page.locator("#choose .callout")).to_contain_text("no sandbox at all")
    page.get_by_role("link", name="Executor with Codex's sandbox").click()
    page.get_by_label("Reason to waive rehearsal").fill("Our laptops are Macs")
    page.get_by_role("button", name="Waive rehearsal").click()
    page.get_by_label("Members can use it").check()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("main")).to_contain_text("Our laptops are Macs")

    page = visit(cast.owner, f"/projects/{cast.project}/compare/")
    page.get_by_label("Task").fill("shred x\nfalse\nfalse\ngrep -q /opt/env /proc/mounts && touch made")
    page.get_by_label("Model", exact=True).fill("playbook")
    for name in ("Bubblewrap", "Executor with Codex's sandbox"):
        page.get_by_label(name).check()
    page.get_by_label("It succeeded if").fill("test -e made")
    page.get_by_role("button", name="Start the runs").click()
    run_page = visit(cast.owner, page.get_by_role("link", name="Codex's sandbox").get_attribute("href"))
    expect(run_page.locator("#run-facts")).to_contain_text("Our laptops are Macs")
    run_page.locator("#connect-executor").click()
    expect(run_page.locator("#secret")).to_be_visible()
    executor = Executor(
        RunHandle(cast.owner, run_page.url.split("/")[-3]),
        "--sandbox",
        "codex",
        credential=run_page.locator("#secret").inner_text(),
    )
    assert executor.url in run_page.locator("#command").inner_text()
    with executor:
        first, second = (page.locator("#contestants tbody tr").nth(number).locator("td") for number in (0, 1))
        expect(second.nth(1)).to_have_text("Failed")
        expect(first.nth(1)).to_have_text("Succeeded")
    assert first.all_inner_texts()[2:5] == second.all_inner_texts()[2:5] == ["1", "0", "1"]
    assert first.last.inner_text() != second.last.inner_text() == "$0.00"
