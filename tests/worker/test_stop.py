import os
import signal

import openai
import pytest

from tests.support.installation import eventually, processes_with
from tests.support.model_server import Stall, escalate, run


def stop(cast, handle):
    return cast.operator.post(f"/runs/{handle.id}/stop", reason="It is stuck")


def test_stop_kills_detached_stubborn_and_escalated_processes_and_no_other_runs(cast, model):
    bystander = cast.teammate.finish("setsid sleep 90500 &")
    script = model.script(
        run("setsid sleep 90501 & (trap '' TERM HUP; nohup sleep 90501 >/dev/null 2>&1 &)"),
        escalate("sleep 90501", yield_time_ms=100),
        run("sleep 90501", yield_time_ms=300_000),
    )
    handle = cast.owner.start("Go", script)
    cast.reviewer.decide(handle.pending())
    eventually(lambda: len(processes_with("sleep 90501")) == 4)

    assert stop(cast, handle).json()["state"] in ("stopping", "stopped")
    handle.wait("stopped")
    assert processes_with("sleep 90501") == [] and processes_with(handle.id, "mountinfo") == []
    assert processes_with("sleep 90500") and bystander.state == "idle"
    assert all(check["passed"] for check in cast.operator.get(f"/runs/{handle.id}")["stop"]["checks"])
    assert [call["status"] for call in handle.calls] == ["completed", "cancelled", "cancelled"]


def test_a_run_is_not_shown_as_stopped_until_its_host_has_checked(cast, server):
    handle = cast.owner.finish("setsid sleep 90502 &")
    worker = server.pid("worker")
    os.kill(worker, signal.SIGSTOP)
    try:
        assert stop(cast, handle).json()["state"] == "stopping"
        assert processes_with("sleep 90502")
        assert "No process is left: unconfirmed" in cast.operator.web.get(f"/runs/{handle.id}/").text
    finally:
        os.kill(worker, signal.SIGCONT)
    handle.wait("stopped")
    assert processes_with("sleep 90502") == []


def test_a_stopped_run_is_failed_to_the_sdk_and_takes_input_again_once_resumed(cast):
    handle = cast.owner.start("echo kept > file\n!touch no")
    approval = handle.pending()
    events = cast.owner.sessions.events.stream(handle.id)
    stop(cast, handle)
    failed = next(event.session for event in events if event.type == "agent.session.failed")
    assert (failed.status, failed.error) == ("failed", f"Stopped by {cast.operator.name}: It is stuck")
    assert cast.reviewer.decide(approval).status_code == 409
    with pytest.raises(openai.ConflictError, match="stopped"):
        handle.send("true")

    assert cast.operator.post(f"/runs/{handle.id}/resume").json()["state"] == "idle"
    assert handle.send("cat file; ls no").wait().outputs[-1].startswith("kept\nls: cannot access")
    assert cast.operator.post(f"/runs/{handle.id}/resume").status_code == 409


def test_stop_abandons_a_model_that_hangs(cast, model):
    script = model.script(stall := Stall("For ever"))
    handle = cast.owner.start("Go", script)
    eventually(lambda: script.requests)
    stop(cast, handle)
    handle.wait("stopped")
    stall.go.set()
    assert handle.turn.status == "cancelled"


def test_a_stop_at_any_moment_of_a_start_leaves_no_process(cast):
    for _ in range(8):
        handle = cast.owner.start("sleep 90503")
        stop(cast, handle)
        handle.wait("stopped")
    cast.owner.finish("true")
    assert processes_with("sleep 90503") == []


def test_stop_needs_a_reason(cast):
    handle = cast.owner.start(None)
    for body in ({}, {"reason": " "}):
        assert cast.operator.post(f"/runs/{handle.id}/stop", **body).json()["error"]["param"] == "reason"
    assert handle.state == "idle" and stop(cast, handle).status_code == 200
    handle.wait("stopped")
