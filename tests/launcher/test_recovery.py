"""One installation with a single worker thread, which these tests break in turn."""

import openai
import pytest
import redis

from tests.support.clients import Caller
from tests.support.installation import Installation, processes_with
from tests.support.model_server import run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sandgate(model):
    settings = {"SANDGATE_WORKER_THREADS": "1", "SANDGATE_LEASE_SECONDS": "6", "SANDGATE_MODEL_BASE_URL": model.url}
    with Installation(environment=settings) as installation:
        installation.member = Caller.from_command_line(installation, "member", "member")
        installation.admin = Caller.from_command_line(installation, "admin", "admin")
        yield installation


def test_a_waiting_approval_holds_no_worker_and_survives_a_restart(sandgate):
    handle = sandgate.member.start("echo kept > file; setsid sleep 90901 &\n!cat file")
    approval = handle.pending()
    assert sandgate.member.finish("echo meanwhile").outputs == ["meanwhile\n"]

    assert sandgate.stop() == 0
    assert processes_with(str(sandgate.data)) + processes_with(str(sandgate.data), "environ") == []
    assert processes_with("sleep 90901") == []
    sandgate.start()

    assert "token=" not in sandgate.output
    assert sandgate.admin.decide(approval).status_code == 200
    assert handle.wait().outputs[1] == "kept\n"


def test_stop_works_while_every_worker_thread_is_busy(sandgate):
    busy = sandgate.member.start("echo started; sleep 90902").wait_for_output("started")
    queued = sandgate.member.start("echo ran")
    assert queued.state == "queued"
    sandgate.admin.post(f"/runs/{busy.id}/stop", reason="It hogs the worker")
    busy.wait("stopped")
    assert queued.wait().outputs == ["ran\n"]


def test_a_command_in_flight_when_its_worker_dies_is_not_run_again(sandgate, model):
    script = model.script(run("echo ran >> count; echo started; sleep 90903", yield_time_ms=300_000), run("cat count"))
    handle = sandgate.member.start("Go", script).wait_for_output("started")
    sandgate.kill("worker")
    handle.wait()
    assert [call["status"] for call in handle.calls] == ["interrupted", "completed"]
    assert "outcome is unknown" in script.results[0]
    assert "started" in script.results[0]
    assert handle.outputs[1] == "ran\n"
    assert processes_with("sleep 90903") == []


def test_a_task_that_redis_loses_is_sent_again(sandgate):
    busy = sandgate.member.start("echo started; sleep 500").wait_for_output("started")
    queued = sandgate.member.start("echo ran")
    client = redis.Redis(unix_socket_path=str(sandgate.data / "sockets/redis/socket"))
    assert client.delete("turns") == 1
    busy.cancel()
    assert queued.wait().outputs == ["ran\n"]


def test_the_sweep_is_restarted_if_it_dies(sandgate):
    sandgate.kill("beat")
    sandgate.admin.put("/projects/default/thresholds", approval_seconds=1)
    sandgate.member.start("!true").stuck("An approval has waited")
    assert "beat ended" in sandgate.output


def test_the_servers_owner_can_stop_everything(sandgate):
    handle = sandgate.member.start("echo started; sleep 500").wait_for_output("started")
    sandgate.cli("stop_all", "--reason", "Maintenance")
    assert handle.wait().facts["stop"]["reason"] == "Maintenance"
    with pytest.raises(openai.ConflictError, match="Maintenance"):
        sandgate.member.start("true")
    sandgate.cli("stop_all", "--lift")
    assert sandgate.member.finish("echo again").outputs == ["again\n"]
