"""Each cause that needs no broken worker. Those that do are in test_workers.py."""

from tests.support.installation import eventually
from tests.support.model_server import Refuse, Stall, call, run, say, type_in

LOOKUP = {"type": "function", "name": "lookup", "description": "", "parameters": {"type": "object"}}


def alerts_of(cast, handle):
    return [alert for alert in cast.operator.get("/alerts", limit=100)["data"] if alert["run_id"] == handle.id]


def test_each_stuck_run_has_its_cause_and_a_healthy_one_has_none(cast, model):
    cast.set("thresholds", model_seconds=1, command_seconds=2, repeats=3, approval_seconds=1, result_seconds=1)
    stall, held = Stall("Let me think."), Stall("Again.")
    loop = [run("false", justification=str(number)) for number in range(3)]
    polls = [run("while :; do echo .; sleep 0.2; done", yield_time_ms=100), *[type_in("", yield_time_ms=100)] * 4]
    healthy = cast.owner.start("Go", model.script(*polls, type_in("", yield_time_ms=300_000)))
    stuck = {
        "model_silent": cast.owner.start("Go", model.script(stall)),
        "command_silent": cast.owner.start("sleep 500"),
        "repeating": cast.owner.start("Go", model.script(*loop[:2], [run("false")], held)),
        "approval_overdue": cast.owner.start("!true"),
        "result_overdue": cast.owner.start("Go", model.script(call("lookup", {})), agent={"tools": [LOOKUP]}),
    }
    stuck["model_silent"].stuck("The model has sent nothing for over 1 second")
    cast.set("thresholds", command_seconds=2, repeats=3, approval_seconds=1, result_seconds=1)
    del stuck["model_silent"]
    for cause, handle in stuck.items():
        eventually(lambda: [alert["cause"] for alert in alerts_of(cast, handle)] == [cause])  # noqa: B023
        assert handle.facts["stuck_reason"] in handle.page
    listed = {each["id"]: each["stuck_reason"] for each in cast.operator.get("/runs")["data"]}
    assert "same call 3 times" in listed[stuck["repeating"].id] and listed[healthy.id] is None
    assert stuck["repeating"].id not in cast.outsider.http.get("/api/v1/alerts").text

    cast.reviewer.decide(stuck["approval_overdue"].pending())
    eventually(lambda: not alerts_of(cast, stuck["approval_overdue"]))
    cast.operator.post("/stops", project=cast.project.slug, reason="The test is over")
    stall.go.set()
    held.go.set()


def test_a_silent_model_can_be_asked_again(cast, model):
    script = model.script(stall := Stall("Hmm."), say("Here it is."))
    handle = cast.owner.start("Go", script)
    eventually(lambda: script.requests)
    assert cast.operator.web.post(f"/runs/{handle.id}/ask-again/").status_code == 302
    assert handle.wait().items[-1].content[0].text == "Here it is."
    assert cast.operator.web.post(f"/runs/{handle.id}/ask-again/").status_code == 409
    stall.go.set()


def test_a_failed_turn_is_acknowledged_and_retried_without_running_anything_twice(cast, model):
    script = model.script(run("echo ran >> count"), Refuse(400, "Not today."), run("cat count"))
    handle = cast.owner.finish("Go", script)
    [alert] = eventually(lambda: alerts_of(cast, handle))
    assert (alert["cause"], handle.facts["stuck_reason"]) == ("turn_failed", None)
    assert cast.operator.post(f"/alerts/{alert['id']}/acknowledge").json()["acknowledged_by"] == cast.operator.name
    assert cast.operator.post(f"/runs/{handle.id}/retry").status_code == 200
    assert handle.wait().outputs == ["", "ran\n"] and handle.turn.status == "completed"
    assert "retried the last turn" in script.notes[0]
    assert cast.operator.post(f"/runs/{handle.id}/retry").status_code == 409
    eventually(lambda: not alerts_of(cast, handle))
    assert {"alert.acknowledged", "turn.retried"} <= {entry["action"] for entry in cast.audit(handle)}
