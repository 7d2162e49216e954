"""Lists of what is live, and stops of many runs, compared with the machine's real processes."""

import html
import os
import re
import signal
import threading

import httpx2
import pytest
from django.db import connection, transaction

from tests.releases.pages import Pages
from tests.support.cast import Cast
from tests.support.clients import Caller
from tests.support.installation import Installation, eventually, logged_errors, processes_with
from tests.support.leftovers import half_started_bubblewrap, sandbox_processes
from tests.support.model_server import say

pytestmark = pytest.mark.slow
MCP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    reply = {"error": {"code": -32601, "message": "No such method"}}
    if request["method"] == "initialize":
        version, about = request["params"]["protocolVersion"], {"name": "quiet", "version": "1"}
        reply = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}}
    if request["method"] == "tools/list":
        reply = {"result": {"tools": []}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def processes_of(handle):
    return processes_with(f"/{handle.id}/env", "mountinfo")


def processes_named(text, handle):
    """Not the shells that started them, whose own command lines quote theirs."""
    shells = processes_with("setsid ")
    return [pid for pid in processes_with(text) if pid in processes_of(handle) and pid not in shells]


def pause(operator, handle):
    assert operator.post(f"/runs/{handle.id}/pause").status_code == 200
    eventually(lambda: handle.facts["is_frozen"])
    return handle


def with_a_daemon(owner):
    handle = owner.finish("setsid sleep 90971 &")
    eventually(lambda: processes_named("sleep 90971", handle))
    return handle


def with_an_mcp_server(owner, model):
    """Its turn runs no command."""
    transport = {"type": "stdio", "command": "python3", "args": ["quiet.py"], "cwd": "/workspace"}
    tools = [{"type": "mcp", "server_label": "quiet", "transport": transport}]
    handle = owner.finish("Go", model.script(say("Done.")), agent={"tools": tools}, files={"quiet.py": MCP_SERVER})
    assert processes_named("quiet.py", handle)
    return handle


def paused_past_its_command(owner, operator):
    """The command ends while no task waits for it, and leaves a daemon."""
    handle = owner.start("setsid sleep 90972 & exec sleep 90973")
    [pid] = eventually(lambda: processes_named("sleep 90973", handle))
    eventually(lambda: processes_named("sleep 90972", handle))
    pause(operator, handle)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: handle.calls[0]["status"] != "running")
    operator.post(f"/runs/{handle.id}/resume")
    assert handle.wait().state == "idle"
    assert processes_named("sleep 90972", handle)
    return handle


def signed_in(sandgate, name):
    pages = Pages(sandgate.url)
    pages.submit(sandgate.cli("login_link", name), password="correct horse battery")
    return pages.http


def text_of(web, path):
    return html.unescape(web.get(path).text)


def runs_in(page, table_id):
    table = re.search(rf'<table id="{table_id}".*?</table>', page, re.DOTALL)
    return set(re.findall(r"/runs/(run_\w+)/", table[0])) if table else set()


@pytest.mark.parametrize("everything", [True, False], ids=["everything", "a project"])
def test_a_stop_of_many_finds_the_processes_that_no_command_accounts_for(cast, model, everything):
    unused = cast.owner.finish("Go", model.script(say("Done.")))
    live = [paused_past_its_command(cast.owner, cast.operator), with_an_mcp_server(cast.owner, model)]
    target = {"everything": True} if everything else {"project": cast.project.slug}

    reply = cast.operator.post("/stops", reason="An incident", **target).json()

    assert sorted(reply["run_ids"]) == [each.id for each in live]
    assert reply["unanswered_worker_ids"] == []
    assert [processes_of(each.wait("stopped")) for each in live] == [[], []]
    assert unused.state == "idle"


def test_a_stop_of_many_names_a_worker_that_does_not_answer_and_stops_what_it_may_hold(cast, server, model):
    handle = with_an_mcp_server(cast.owner, model)
    worker_id = handle.facts["worker_id"]
    paused_elsewhere = pause(cast.outsider, cast.outsider.start("echo up; sleep 90974").wait_for_output("up"))
    os.kill(worker := server.pid("worker"), signal.SIGSTOP)
    try:
        reply = cast.operator.post("/stops", everything=True, reason="An incident").json()
        console, fleet = (text_of(cast.operator.web, path) for path in ("/operations/", "/operations/fleet/"))
        metrics = httpx2.get(f"{server.url}/metrics", headers={"Authorization": "Bearer the-metrics-token"}).text
        assert processes_of(handle)
        eventually(lambda: paused_elsewhere.facts["paused_processes"] == "unknown")
        assert "Unknown</span>" in paused_elsewhere.page  # its command's badge
    finally:
        os.kill(worker, signal.SIGCONT)
    assert reply == {"run_ids": [handle.id], "unanswered_worker_ids": [worker_id]}
    assert "1 is not confirmed yet" in console
    assert "nothing is left" not in console
    assert "doesn't answer, so what it holds is unknown" in console
    assert "doesn't answer, so what it holds is unknown" in fleet
    assert f'sandgate_worker_up{{worker="{worker_id}"}} 0' in metrics
    assert f'sandgate_worker_sandboxes{{worker="{worker_id}"}}' not in metrics
    eventually(lambda: "nothing is left" in text_of(cast.operator.web, "/operations/"))
    assert processes_of(handle) == []
    eventually(lambda: paused_elsewhere.facts["paused_processes"] == "frozen")
    cast.outsider.post(f"/runs/{paused_elsewhere.id}/stop", reason="The test is over")


def test_the_runs_that_the_switch_stopped_are_resumed_together(cast):
    earlier = with_a_daemon(cast.owner)
    cast.operator.post(f"/runs/{earlier.id}/stop", reason="It leaks")
    handles = [with_a_daemon(cast.owner), cast.owner.start("!true").wait("waiting")]
    run_ids = [each.id for each in handles]
    cast.operator.post("/stops", everything=True, reason="An incident")
    status = eventually(lambda: (found := cast.operator.get("/stops/everything"))["is_nothing_left"] and found)
    assert (status["is_on"], status["run_ids"]) == (True, run_ids)
    assert "An incident" in cast.operator.post("/resumes", run_ids=run_ids).json()["refused"][run_ids[0]]

    cast.operator.http.delete("/api/v1/stops/everything")
    assert cast.operator.get("/stops/everything")["run_ids"] == run_ids
    assert cast.reviewer.post("/resumes", run_ids=run_ids).status_code == 403
    assert cast.outsider.post("/resumes", run_ids=run_ids).status_code == 404
    assert cast.operator.post("/resumes", run_ids=run_ids).json() == {"run_ids": run_ids, "refused": {}}

    assert [each.state for each in (earlier, *handles)] == ["stopped", "idle", "idle"]
    assert cast.operator.get("/stops/everything")["run_ids"] == []
    assert handles[0].send("echo again").wait().outputs[-1] == "again\n"


def test_a_run_that_was_stopped_during_setup_goes_on_with_it_and_repeats_no_command(cast):
    setup = ["echo 1 >> log", "echo 2 >> log; sleep 90974", "echo 3 >> log"]
    handle = cast.owner.start(None, setup=setup)
    eventually(lambda: processes_with("sleep 90974"))
    cast.operator.post(f"/runs/{handle.id}/stop", reason="Too slow")
    handle.wait("stopped")

    assert cast.operator.post(f"/runs/{handle.id}/resume").json()["state"] != "failed"

    eventually(lambda: handle.facts["environment_state"] == "ready")
    assert handle.send("cat log").wait().outputs == ["1\n2\n3\n"]
    assert handle.page.count("Setup command 2 was interrupted") == 1
    assert handle.session.error is None


def test_a_setup_command_that_was_waiting_for_a_reviewer_asks_again_after_a_stop(cast):
    cast.set_policy(rules='prefix_rule(pattern=["touch"], decision="prompt")')
    handle = cast.owner.start(None, setup=["echo 1 >> log", "touch made"])
    first = handle.pending()
    cast.operator.post(f"/runs/{handle.id}/stop", reason="Not now")
    handle.wait("stopped")

    assert cast.operator.post(f"/runs/{handle.id}/resume").json()["state"] != "failed"

    second = handle.pending()
    assert second["id"] != first["id"]
    cast.reviewer.decide(second)
    assert handle.send("cat log; ls made").wait().outputs == ["1\nmade\n"]


def test_two_projects_that_narrow_their_policies_and_commit_out_of_order_both_lose_their_sandboxes(cast):
    other = Cast(cast.url)
    slow, quick = with_a_daemon(cast.owner), with_a_daemon(other.owner)
    is_saved, may_commit = threading.Event(), threading.Event()

    def narrow_slowly():
        with transaction.atomic():
            cast.set_policy(sandbox_mode="read-only")
            is_saved.set()
            may_commit.wait(60)
        connection.close()

    (thread := threading.Thread(target=narrow_slowly)).start()
    try:
        assert is_saved.wait(60)
        other.set_policy(sandbox_mode="read-only")
        eventually(lambda: not processes_of(quick))
        assert processes_of(slow)
    finally:
        may_commit.set()
        thread.join()
    eventually(lambda: not processes_of(slow), seconds=30)


def test_a_paused_run_says_when_it_has_no_process_and_when_it_has_lost_them(cast):
    empty = pause(cast.operator, cast.owner.finish("true"))
    assert "It has no process running" in empty.page
    killed = pause(cast.operator, with_a_daemon(cast.owner))
    [daemon] = cast.operator.get(f"/runs/{killed.id}/processes")["data"]
    cast.operator.post(f"/runs/{killed.id}/processes/{daemon['id']}/kill")
    eventually(lambda: "It has no process running" in killed.page)

    narrowed = pause(cast.operator, with_a_daemon(cast.owner))
    assert "Its processes are frozen" in narrowed.page
    cast.set_policy(sandbox_mode="read-only")
    eventually(lambda: "Its processes were lost" in narrowed.page)
    assert processes_of(narrowed) == []


def test_each_stop_that_a_person_makes_counts_once_as_handling(cast):
    def minutes():
        return re.search(r"([\d.]+) minutes? of handling", text_of(cast.operator.web, "/operations/costs/"))[1]

    cast.set("rates", handling_minutes=1)
    alerted, *_ = (cast.owner.start("sleep 500") for _ in range(3))
    for _ in range(2):
        cast.operator.web.post("/operations/stop/", data={"target": f"run:{alerted.id}", "reason": "It is stuck"})
    assert minutes() == "1"
    cast.operator.post("/stops", project=cast.project.slug, reason="The other two")
    assert minutes() == "2"


def test_a_half_started_bubblewrap_is_ended_by_its_runs_stop_and_by_the_worker_unasked(cast, server):
    stopped, bystander = with_a_daemon(cast.owner), with_a_daemon(cast.owner)
    with half_started_bubblewrap(server.data, stopped.id) as pid:
        cast.operator.post(f"/runs/{stopped.id}/stop", reason="Enough")
        stopped.wait("stopped")
        assert pid not in sandbox_processes(server.data)
    with half_started_bubblewrap(server.data, bystander.id) as pid:
        eventually(lambda: pid not in sandbox_processes(server.data))
    assert processes_named("sleep 90971", bystander)


@pytest.mark.timeout(600)
def test_stop_everything_agrees_with_the_machine_after_pauses_kills_restarts_and_mcp_servers(model):
    with Installation(environment={"SANDGATE_MODEL_BASE_URL": model.url}) as sandgate:
        member = Caller.from_command_line(sandgate, "member", "member")
        admin = Caller.from_command_line(sandgate, "admin", "admin")
        web = signed_in(sandgate, "admin")
        handles = []

        def really_live():
            return {each.id for each in handles if processes_of(each)}

        def fleet_agrees():
            return runs_in(text_of(web, "/operations/fleet/"), "sandboxes") == really_live()

        def start_some():
            handles.extend([with_a_daemon(member), with_an_mcp_server(member, model)])
            handles.append(paused := pause(admin, with_a_daemon(member)))
            assert "Its processes are frozen" in text_of(web, f"/runs/{paused.id}/")
            eventually(fleet_agrees)
            return paused

        def restart():
            sandgate.stop()
            sandgate.start()

        lost = []
        for end_the_worker in (lambda: sandgate.kill("worker"), restart):
            lost.append(start_some())
            end_the_worker()
            eventually(lambda: "Its processes were lost" in text_of(web, f"/runs/{lost[-1].id}/"))
            assert not lost[-1].facts["is_frozen"]
            assert really_live() == set()
            eventually(fleet_agrees)

        start_some()
        handles.append(paused_past_its_command(member, admin))
        handles.append(member.start("echo up; sleep 90975").wait_for_output("up"))
        expected = really_live() | {each.id for each in lost}
        assert len(expected) == 7
        eventually(lambda: runs_in(text_of(web, "/operations/"), "live") == expected)

        said = sandgate.cli("stop_all", "--reason", "Maintenance")

        assert sandbox_processes(sandgate.data) == []
        assert said == "Stopped 7 runs. The workers looked again, and nothing is left."
        assert {each.id for each in handles if each.state == "stopped"} == expected
        assert "Resumed 7 runs" in sandgate.cli("stop_all", "--lift", "--resume")
        assert {each.state for each in handles} == {"idle"}
    assert [error for log in sandgate.data.glob("logs/*.log") for error in logged_errors(log.read_text())] == []
