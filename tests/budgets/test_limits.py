import os
from pathlib import Path

import openai
import pytest

from sandgate_sandbox import cgroups
from tests.support.installation import eventually, processes_with
from tests.support.model_server import Stall, run

CENT_A_STEP = {"input": 50, "output": 500}  # for the stand-in's 100 tokens in and 10 out


def steps(model, count):
    return model.script(*(run(f"echo {number}") for number in range(count)))


def test_a_spend_limit_pauses_the_session_until_it_is_raised(cast, model):
    script = steps(model, 4)
    with pytest.raises(openai.BadRequestError, match="has no price"):
        cast.owner.start("Go", script, spend_control={"limit": 2})
    cast.set("prices", model=script.name, **CENT_A_STEP)
    handle = cast.owner.finish("Go", script, spend_control={"limit": 2})
    *_, ended, paused = handle.events_until("budget_reached")
    assert (ended.turn.error.code, paused.session.status) == ("session_budget_exceeded", "budget_reached")
    assert (len(script.requests), handle.session.spend_control.consumed) == (2, 2)
    eventually(
        lambda: [handle.id, "budget"] in [[a["run_id"], a["cause"]] for a in cast.operator.get("/alerts")["data"]]
    )
    with pytest.raises(openai.ConflictError, match="spend limit"):
        handle.send("More")
    with pytest.raises(openai.BadRequestError, match="has no price"):
        cast.owner.sessions.update(handle.id, spend_control={"limit": 9}, agent={"model": "another"})
    assert cast.owner.sessions.update(handle.id, spend_control=None).status == "idle"
    assert handle.send("More").wait().session.spend_control.consumed == 5


def test_a_reply_that_is_cancelled_is_still_paid_for(cast, model):
    stall = Stall("All of the answer, but for its last words.")
    script = model.script(stall)
    cast.set("prices", model=script.name, **CENT_A_STEP)
    handle = cast.owner.start("Go", script, spend_control={"limit": 1})
    eventually(lambda: len(handle.items) > 1)
    handle.cancel()
    eventually(lambda: handle.session.status == "budget_reached")
    stall.go.set()


def test_a_projects_spend_limits_bind_each_run_and_the_month(cast, model):
    script = steps(model, 9)
    cast.set("prices", model=script.name, **CENT_A_STEP)
    cast.set("limits", run_spend_cents=2, monthly_spend_cents=3)
    with pytest.raises(openai.PermissionDeniedError, match=r"\$0.02 at most"):
        cast.owner.start("Go", script, spend_control={"limit": 3})
    with pytest.raises(openai.BadRequestError, match="has no price"):
        cast.owner.start("Go", "unpriced")
    first = cast.owner.finish("Go", script)
    assert "$0.02 for a run" in first.turn.error.message
    cast.owner.sessions.delete(first.id)  # which gives nothing back
    assert "$0.03 for this month" in cast.owner.finish("Go", script).turn.error.message
    assert len(script.requests) == 3


def test_a_turn_ends_at_its_step_limit_and_a_retry_goes_on_from_there(cast):
    cast.set("limits", steps_per_turn=3)
    assert cast.owner.finish("echo 1\necho 2").turn.status == "completed"
    handle = cast.owner.finish("echo 1\necho 2\necho 3\necho 4")
    assert (handle.turn.error.code, len(handle.calls)) == ("usage_limit_exceeded", 3)
    cast.owner.post(f"/runs/{handle.id}/retry")
    assert handle.wait().outputs == ["1\n", "2\n", "3\n", "4\n"]


def test_a_turn_ends_at_its_time_limit_and_waiting_does_not_count(cast):
    waiting = cast.owner.start("!echo approved").wait("waiting")
    cast.set("limits", turn_seconds=5)
    slow = cast.owner.finish("sleep 90931")
    assert "time limit of 5 seconds" in slow.turn.error.message
    eventually(lambda: not processes_with("sleep 90931"))
    cast.reviewer.decide(waiting.pending())
    assert waiting.wait().turn.status == "completed"


def test_a_run_that_outgrows_its_disk_is_killed_and_can_then_delete_files(cast):
    cast.set("limits", disk_mb=5)
    within = cast.owner.start("head -c 1000000 /dev/zero > a; for n in 1 2 3 4 5 6; do ln a $n; done; sleep 500")
    handle = cast.owner.finish("head -c 9000000 /dev/zero > ~/big; sleep 90932")
    assert "limit of 5 MiB" in handle.turn.error.message
    assert not processes_with("sleep 90932")
    assert handle.send("sleep 3; rm ~/big").wait().turn.status == "completed"
    assert within.state == "running"
    within.cancel()
    assert "too deep" in cast.owner.finish(f"mkdir -p {'d/' * 110}; sleep 500").turn.error.message


def test_runs_past_the_projects_number_wait_for_a_slot(cast):
    cast.set("limits", concurrent_runs=1)
    cast.owner.start("!true").wait("waiting")  # which holds none
    first = cast.owner.start("echo up; sleep 500").wait_for_output("up")
    second = cast.owner.start("echo second")
    assert cast.outsider.finish("echo free").outputs == ["free\n"]
    assert second.state == "queued"
    assert "runs 1 at once" in second.page
    first.cancel()
    assert second.wait().outputs == ["second\n"]


def test_a_containers_size_sets_its_memory_and_cpu(cast):
    cast.set("limits", largest_container="medium")
    with pytest.raises(openai.PermissionDeniedError, match="largest container is 'medium'"):
        cast.owner.start(environment={"container_size": "large"})
    handle = cast.owner.finish("ulimit -d; setsid sleep 90933 &", environment={"container_size": "small"})
    assert handle.session.environment.container_size == "small"
    if "limits use rlimits" in handle.page:
        assert handle.outputs == [f"{2**20}\n"]
    else:
        lines = Path(f"/proc/{processes_with('sleep 90933')[0]}/cgroup").read_text().splitlines()
        ours = [line.split(":")[1:] for line in lines if handle.id in line]
        names = ("memory.max", "memory.limit_in_bytes", "cpu.max", "cpu.cfs_quota_us")
        files = [Path("/sys/fs/cgroup", kind, path.lstrip("/"), name) for kind, path in ours for name in names]
        expected = {str(2**30)} | (set() if "can't limit CPU" in handle.page else {"100000"})
        assert {file.read_text().split()[0] for file in files if file.exists()} == expected
    cast.owner.sessions.delete(handle.id)


@pytest.mark.parametrize("has_cpu", [True, False])
def test_the_files_that_cgroup_v2_gets(tmp_path, monkeypatch, has_cpu):
    """A machine has only one version, so this one is a plain folder with the kernel's file names."""
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_own_paths", lambda: {"": "scope/sandgate-server"})
    folder = tmp_path / "scope/run"
    folder.mkdir(parents=True)
    (tmp_path / "cgroup.controllers").touch()
    (folder / "memory.max").touch()
    (folder / "pids.max").touch()
    if has_cpu:
        (folder / "cpu.max").touch()
    cgroup = cgroups.Cgroup("run")
    assert cgroup.create(memory_bytes=7, processes=8)
    assert cgroup.limit_cpu(4, os.getpid()) == has_cpu
    expected = ["400000 100000", "7", "8"] if has_cpu else ["7", "8"]
    assert sorted(file.read_text() for file in folder.iterdir()) == expected


@pytest.mark.parametrize(
    ("document", "body"),
    [
        ("limits", {"disk_mb": 0}),
        ("limits", {"disk": 1}),
        ("thresholds", {"repeats": 1}),
        ("rates", {"traffic_gb": -1}),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(cast, document, body):
    path = f"/projects/{cast.project}/{document}"
    before = cast.admin.get(path)
    reply = cast.admin.http.put(f"/api/v1{path}", json=body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, *body)
    assert cast.admin.get(path) == before
