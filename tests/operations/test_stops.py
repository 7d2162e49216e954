"""Stopping many runs, the evidence of a stop, pausing, and killing one command."""

from pathlib import Path

import openai
import pytest

from tests.support.installation import eventually, processes_with
from tests.support.model_server import run

CHECKS = ["No process is left", "No connection is open", "Placeholders are revoked", "No approval is pending"]


def states_of(text):
    return {Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] for pid in processes_with(text)}


def pause(cast, handle):
    assert cast.operator.post(f"/runs/{handle.id}/pause").json()["state"] == "paused"
    eventually(lambda: handle.facts["is_frozen"])


def test_a_stop_closes_connections_and_its_placeholders_never_work_again(cast, upstream):
    cast.set_policy(network=upstream.network("api.test"))
    credential = cast.admin.add_credential("a-secret-value", upstream.entry())
    tunnel = (
        f"exec 3<>/dev/tcp/127.0.0.1/31280; printf 'CONNECT {upstream.entry()} HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n' >&3"
    )
    script = f"echo $TOKEN > old; {tunnel}; head -1 <&3; sleep 90911"
    handle = cast.owner.start(script, network="enabled", vault_ids=[credential.vault_id]).wait_for_output("200")
    assert handle.connections[0]["ended_at"] is None
    cast.operator.post(f"/runs/{handle.id}/stop", reason="It leaks")
    assert handle.wait("stopped").facts["stop"]["checks"] == [{"label": each, "passed": True} for each in CHECKS]
    assert handle.connections[0]["ended_at"] and not processes_with("sleep 90911")

    cast.operator.post(f"/runs/{handle.id}/resume")
    handle.send(f'curl -s -H "Old: $(cat old)" -H "New: $TOKEN" {upstream.url()}').wait()
    headers = upstream.requests[-1].headers
    assert headers["New"] == "a-secret-value" and headers["Old"].startswith("sandgate_placeholder_")


def test_a_selection_or_a_project_stops_and_no_other_run_does(cast):
    first, second, third = (cast.owner.start("echo up; sleep 500").wait_for_output("up") for _ in range(3))
    foreign = cast.outsider.start("echo up; sleep 500").wait_for_output("up")
    assert cast.operator.post("/stops", run_ids=[first.id], reason=" ").status_code == 400
    assert cast.operator.post("/stops", run_ids=[first.id, foreign.id], reason="Both").status_code == 404
    assert cast.operator.post("/stops", run_ids=["\0"], reason="Odd").status_code == 400
    assert cast.reviewer.post("/stops", run_ids=[first.id], reason="Mine").status_code == 403
    assert first.state == "running"
    assert cast.operator.post("/stops", run_ids=[first.id], reason="One").json() == {"run_ids": [first.id]}
    assert (first.wait().state, second.state) == ("stopped", "running")
    stopped = cast.operator.post("/stops", project=cast.project.slug, reason="All").json()["run_ids"]
    assert sorted(stopped) == [second.id, third.id] and third.wait().facts["stop"]["reason"] == "All"
    assert foreign.state == "running" and cast.owner.finish("echo new").outputs == ["new\n"]
    foreign.cancel()


def test_the_switch_stops_everything_and_refuses_runs_until_it_is_lifted(cast):
    busy, idle = (
        cast.owner.start("!true").wait("waiting"),
        cast.owner.start("(setsid sleep 90912 &); echo up; sleep 500"),
    )
    idle.wait_for_output("up").cancel()
    unused = cast.owner.start(None)
    eventually(lambda: unused.facts["environment_state"] == "ready")
    assert cast.operator.post("/stops", everything=True, reason="A bad deploy").status_code == 200
    assert (busy.wait("stopped").approvals[0]["status"], idle.wait("stopped").state) == ("cancelled", "stopped")
    assert not processes_with("sleep 90912")
    for begin in (lambda: cast.owner.start("true"), lambda: unused.send("true")):
        with pytest.raises(openai.ConflictError, match="A bad deploy"):
            begin()
    assert cast.operator.post(f"/runs/{busy.id}/resume").status_code == 409
    assert "stopped everything" in unused.page and cast.outsider.finish("echo free").outputs == ["free\n"]
    assert cast.operator.http.delete("/api/v1/stops/everything").status_code == 204
    assert unused.send("echo again").wait().outputs == ["again\n"] and busy.state == "stopped"


def test_a_pause_freezes_every_process_and_a_resume_goes_on_with_the_same_command(cast, server):
    handle = cast.owner.start("setsid sleep 90913 & echo up; until [ -e go ]; do sleep 0.05; done; echo on\necho next")
    pause(cast, handle.wait_for_output("up"))
    (server.workspace(handle.id) / "go").touch()
    assert states_of("sleep 90913") == {"T"}
    assert all(each["is_frozen"] for each in cast.operator.get(f"/runs/{handle.id}/processes")["data"])
    assert handle.outputs == ["up\n"] and handle.session.status == "in_progress"
    cast.operator.post(f"/runs/{handle.id}/resume")
    assert handle.wait().outputs == ["up\non\n", "next\n"] and states_of("sleep 90913") == {"S"}

    pause(cast, handle)
    assert handle.send("echo later").state == "paused" and handle.cancel().state == "paused"
    assert states_of("sleep 90913") == {"T"}
    cast.operator.post(f"/runs/{handle.id}/stop", reason="Enough")
    assert handle.wait("stopped") and not processes_with("sleep 90913")
    assert cast.operator.post(f"/runs/{handle.id}/pause").status_code == 409
    assert "is stopped" in cast.owner.post(f"/runs/{handle.id}/fork", turn_id=handle.turn.id).text


def test_a_pause_keeps_what_an_approved_command_froze_frozen_until_that_ends(cast, server):
    handle = cast.owner.start("setsid sleep 90914 &\n!echo up; until [ -e go ]; do sleep 0.05; done")
    cast.reviewer.decide(handle.pending())
    pause(cast, handle.wait_for_output("up"))
    cast.operator.post(f"/runs/{handle.id}/resume")
    eventually(lambda: "S" in states_of("until [ -e go ]"))
    assert states_of("sleep 90914") == {"T"}
    (server.workspace(handle.id) / "go").touch()
    assert handle.wait().exit_codes == [0, 0]
    eventually(lambda: states_of("sleep 90914") == {"S"})


def test_a_setup_command_outlives_a_pause(cast, server):
    handle = cast.owner.start("cat done", setup=["until [ -e go ]; do sleep 0.0509; done; echo once >> done"])
    eventually(lambda: processes_with("sleep 0.0509"))
    pause(cast, handle)
    (server.workspace(handle.id) / "go").touch()
    cast.operator.post(f"/runs/{handle.id}/resume")
    assert handle.wait().outputs == ["once\n"]


def test_one_command_is_killed_and_the_rest_goes_on(cast, model):
    script = model.script(run("setsid sleep 90915 &"), run("echo up; sleep 90916; true", yield_time_ms=300_000))
    handle = cast.owner.start("Go", script).wait_for_output("up")
    path = f"/runs/{handle.id}/processes"
    [shell] = [each for each in cast.operator.get(path)["data"] if "echo up" in each["command"] and each["parent"] == 1]
    assert shell["call_id"] == handle.calls[1]["id"]
    assert cast.operator.post(f"{path}/{shell['pid']}-1/kill").status_code == 404
    assert cast.operator.post(f"{path}/{shell['id']}/kill").status_code == 200
    assert handle.wait().turn.status == "completed" and f"{cast.operator.name}, killed it" in script.results[1]
    assert processes_with("sleep 90915") and not processes_with("sleep 90916")
    assert "process.killed" in [entry["action"] for entry in cast.audit(handle)]
    cast.owner.sessions.delete(handle.id)
