import pytest
from playwright.sync_api import expect

from tests.support.desk import settled_button
from tests.support.installation import processes_with
from tests.support.model_server import escalate, patch, run, say, think

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)><script>alert(1)</script><a href=//x>link</a>"


def steps_of(page):
    return page.locator("#transcript > li").evaluate_all("steps => steps.map(step => [step.id, step.textContent])")


def test_output_streams_in_colour_and_a_follow_up_starts_a_turn(cast, server, visit):
    handle = cast.owner.start(
        r"printf '\e[31m%s\e[0m\n' ear''ly; until [ -e go ]; do sleep 0.05; done; echo x > outputs/a.html"
    )
    page = visit(cast.owner, f"/runs/{handle.id}/")
    expect(page.locator(".output .ansi-fg-1")).to_have_text("early")
    expect(page.locator("#run-header")).to_contain_text("Running")
    expect(page.locator("#run-facts")).to_contain_text("workspace-write")
    (server.workspace(handle.id) / "go").touch()
    with page.expect_download() as download:
        page.get_by_role("link", name="a.html").click()
    assert download.value.path().read_text() == "x\n"

    page.get_by_label("Follow-up message").fill("echo one$((1))\necho two$((2))")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".output").last).to_contain_text("two2")
    expect(page.get_by_label("Follow-up message")).to_be_empty()
    assert handle.wait().outputs[1:] == ["one1\n", "two2\n"]


def test_a_command_in_a_paused_run_says_what_became_of_it(cast, visit):
    handle = cast.owner.start("echo started; sleep 600").wait_for_output("started")
    page = visit(cast.operator, f"/runs/{handle.id}/")
    badge = page.locator(".call-outcome .badge")
    expect(badge).to_have_text("Running")
    for action, shown in (("pause", "Paused"), ("resume", "Running"), ("pause", "Paused")):
        cast.operator.post(f"/runs/{handle.id}/{action}").raise_for_status()
        expect(badge).to_have_text(shown)
    page.reload()
    expect(badge).to_have_text("Paused")

    cast.set_policy(sandbox_mode="read-only")  # which ends the frozen sandbox
    expect(page.locator("#run-banner")).to_contain_text("Its processes were lost")
    expect(badge).to_have_text("Interrupted")


def test_a_page_whose_socket_drops_ends_up_equal_to_a_fresh_load(cast, server, visit):
    handle = cast.owner.start("seq 3; until [ -e go ]; do sleep 0.05; done; seq 4 6\necho missed\n!echo approved")
    page = visit(cast.reviewer, "/runs/")
    page.add_init_script("""
        const Real = WebSocket;
        window.sockets = [];
        window.WebSocket = function (url) {
            sockets.push(new Real(window.isCut ? url.replace("/ws/", "/ws/cut/") : url));
            return sockets.at(-1);
        };
    """)
    page.goto(f"{cast.url}/runs/{handle.id}/")
    expect(page.locator(".output")).to_have_text("1\n2\n3\n")
    page.evaluate("window.isCut = true; sockets.forEach(socket => socket.close())")
    expect(page.get_by_text("Disconnected")).to_be_visible()
    (server.workspace(handle.id) / "go").touch()
    handle.pending()
    expect(page.locator(".output")).to_have_text("1\n2\n3\n")

    page.evaluate("window.isCut = false")
    settled_button(page).click()
    expect(page.get_by_text("Turn completed")).to_be_visible()
    expect(page.get_by_text("Disconnected")).to_be_hidden()
    expect(page.locator(".output")).to_have_text(["1\n2\n3\n4\n5\n6\n", "missed\n", "approved\n"])
    assert steps_of(page) == steps_of(visit(cast.reviewer, f"/runs/{handle.id}/"))


def test_the_agents_text_stays_text_and_inline_scripts_are_blocked(cast, model, visit):
    script = model.script(
        [think(HOSTILE, ""), say(HOSTILE), run(f"echo '{HOSTILE}'; touch 'outputs/<img src=x>'")],
        patch(f"*** Add File: <img src=x>\n+{HOSTILE}"),
        escalate(f"echo '{HOSTILE}'", HOSTILE, workdir=HOSTILE),
    )
    handle = cast.owner.start(None, script, metadata={"<img src=x>": HOSTILE})
    live = visit(cast.reviewer, f"/runs/{handle.id}/")
    approval = handle.send(HOSTILE).pending()
    paths = ("/runs/", f"/runs/{handle.id}/", "/approvals/", f"/approvals/{approval['id']}/", "/audit/")
    for page in (live, *(visit(cast.admin, path) for path in paths)):
        expect(page.locator("main")).to_contain_text("<img src=x onerror=alert(1)>")
        assert page.locator("main :is(img, script, a[href='//x'])").count() == 0

    live.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert live.evaluate("window.ran") is None
    assert "script-src" in visit.problems.pop()


def test_search_finds_folded_and_cut_output_and_leads_to_its_line(cast, visit):
    handle = cast.owner.finish("seq 20000; echo Nee''dle; seq 20000")
    page = visit(cast.reviewer, f"/runs/{handle.id}/")
    expect(page.locator("#transcript")).not_to_contain_text("Needle")
    page.get_by_label("Search this run").fill("needle")
    page.get_by_role("link", name="line 20,001").click()
    expect(page.locator(".line:target")).to_have_text("Needle")
    expect(page.locator(".line:target")).to_be_in_viewport()


def test_a_long_run_opens_at_its_end_and_loads_earlier_steps(cast, visit):
    handle = cast.owner.finish("\n".join(f"echo {number}" for number in range(120)))
    page = visit(cast.owner, f"/runs/{handle.id}/")
    expect(page.locator("#transcript > .step")).to_have_count(100)
    page.get_by_role("button", name="Show earlier steps").click()
    expect(page.locator(".output")).to_have_text([f"{number}\n" for number in range(120)])


def test_an_operator_stops_and_resumes_and_a_refused_message_is_not_lost(cast, visit):
    handle = cast.owner.start("setsid sleep 90801 &\necho started; sleep 90801").wait_for_output("started")
    owners, page = (visit(person, f"/runs/{handle.id}/") for person in (cast.owner, cast.operator))
    expect(owners.get_by_role("button", name="Stop")).to_have_count(0)
    page.get_by_role("button", name="Stop", exact=True).click()
    page.get_by_label("Reason for stopping").fill("It is stuck")
    page.get_by_role("button", name="Stop run").click()
    expect(page.locator("#run-header")).to_contain_text("Stopped")
    assert processes_with("sleep 90801") == []
    expect(page.locator("#run-header")).to_contain_text("No process is left")
    expect(page.locator("#run-banner")).to_contain_text("It is stuck")

    owners.get_by_label("Follow-up message").fill("echo again")
    owners.get_by_role("button", name="Send").click()
    expect(owners.get_by_role("alert")).to_contain_text("An operator stopped this run")
    page.get_by_role("button", name="Resume").click()
    expect(owners.locator("#run-header")).to_contain_text("Idle")
    owners.get_by_role("button", name="Send").click()
    expect(page.locator(".output").last).to_have_text("again\n")


def test_deleting_from_the_page_also_closes_other_peoples_view(cast, visit):
    handle = cast.owner.finish("echo hi")
    watching, page = (visit(person, f"/runs/{handle.id}/") for person in (cast.reviewer, cast.owner))
    page.get_by_role("button", name="Delete run").click()
    page.get_by_role("button", name="Delete for good").click()
    expect(page.get_by_role("heading", name="Receipt for the erasure of 1 run")).to_be_visible()
    expect(watching.get_by_role("heading", name="Not found")).to_be_visible()
    audit = visit(cast.officer, f"/audit/?run={handle.id}&action=run.")
    expect(audit.locator("tbody .recorded-as")).to_have_text(["run.erased", "run.opened", "run.opened", "run.created"])
