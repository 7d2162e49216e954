"""Two workers with separate folders, which these tests lose, freeze and drain."""

import contextlib
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx2
import openai
import pytest
import redis

from tests.support.clients import Caller, RunHandle, message_event
from tests.support.installation import Installation, Worker, eventually, processes_with, scratch_folder
from tests.support.model_server import escalate, run, say

pytestmark = pytest.mark.slow
WAIT = {"yield_time_ms": 300_000}


class Fleet:
    """`other` is the worker on another machine. The one of `sandgate up` is `home`, and is restarted if it dies."""

    def __init__(self, installation, other):
        self.up, self.other = installation, other
        self.member = Caller.from_command_line(installation, "member", "member")
        self.admin = Caller.from_command_line(installation, "admin", "admin")
        [self.home] = self.states.keys() - {other.id}

    @property
    def states(self):
        return {worker["id"]: worker["state"] for worker in self.admin.get("/workers")["data"]}

    @property
    def causes(self):
        return {alert["cause"] for alert in self.admin.get("/alerts", limit=100)["data"]}

    def drain(self, worker_id, draining=True):
        assert self.admin.post(f"/workers/{worker_id}/drain", draining=draining).status_code == 204

    @contextlib.contextmanager
    def only_the_other(self):
        """Runs that start in this block go to the other worker."""
        self.drain(self.home)
        self.wait_for_check_ins(self.home)
        try:
            yield
        finally:
            self.drain(self.home, False)

    def wait_for_check_ins(self, worker_id):
        seen = set()
        eventually(
            lambda: (
                seen.add(self.up.sql("SELECT seen_at FROM execution_host WHERE id = %s", worker_id)[0]) or len(seen) > 2
            )
        )


@pytest.fixture(scope="module")
def two_workers(model, upstream_server):
    settings = {"SANDGATE_LEASE_SECONDS": "6", "SANDGATE_MODEL_BASE_URL": model.url, "SANDGATE_WORKER_THREADS": "6"}
    settings["SANDGATE_EXTRA_CA_FILE"] = str(upstream_server.ca_file)
    settings["SANDGATE_DRAIN_SECONDS"] = "20"
    low_on_disk = {"SANDGATE_LOW_DISK_MB": str(10**9)}
    with Installation(environment=settings) as installation, Worker(installation, low_on_disk) as other:
        yield Fleet(installation, other)


@pytest.fixture
def fleet(two_workers):
    if two_workers.other.process.poll() is not None:
        two_workers.other.start()
    eventually(lambda: set(two_workers.states.values()) == {"serving"})
    return two_workers


def test_a_drain_lets_the_command_finish_and_moves_the_run_with_its_files(fleet):
    with fleet.only_the_other():
        handle = fleet.member.start("echo kept > a; echo up; until [ -e go ]; do sleep 0.05; done\ncat a")
        idle = fleet.member.finish("echo idle > b")
        ephemeral = fleet.member.finish("echo stays > c", options={"persistence": "ephemeral"})
        assert handle.wait_for_output("up").facts["worker_id"] == fleet.other.id
    assert list(fleet.other.data.glob("keys/*")) == [] and "low_disk" in eventually(lambda: fleet.causes)
    fleet.drain(fleet.other.id)
    eventually(lambda: idle.facts["environment_state"] == "suspended")
    (fleet.other.workspace(handle.id) / "go").touch()
    assert handle.wait().outputs == ["up\n", "kept\n"] and handle.exit_codes == [0, 0]
    assert idle.send("cat b").wait().outputs[1] == "idle\n"
    assert ephemeral.send("cat c").wait().outputs[1] == "stays\n"
    assert [each.facts["worker_id"] for each in (handle, idle, ephemeral)] == [fleet.home, fleet.home, fleet.other.id]
    eventually(lambda: not fleet.other.workspace(handle.id).exists())

    fleet.admin.put("/projects/default/thresholds", queue_seconds=1, stop_seconds=1)
    with fleet.only_the_other():
        unserved = fleet.member.start("echo served")
        unserved.stuck("No worker serves the queue")
        eventually(lambda: redis.Redis.from_url(fleet.up.redis_url).llen("turns"))
        fleet.drain(fleet.other.id, False)
        assert unserved.wait().outputs == ["served\n"]


def test_a_frozen_worker_is_shown_as_stuck_loses_its_runs_and_cannot_write_when_it_wakes(fleet, model):
    command = run("echo lost > b; echo up; sleep 90941", **WAIT)
    script = model.script(run("echo saved > a"), say("One."), command, run("cat a b"))
    with fleet.only_the_other():
        handle = fleet.member.finish("Go", script).send("More").wait_for_output("up")
        stopped = fleet.member.start("echo up; sleep 90942").wait_for_output("up")
        fleet.other.process.send_signal(signal.SIGSTOP)
        fleet.admin.post(f"/runs/{stopped.id}/stop", reason="Now")
        assert "was lost" in handle.stuck("The worker") and "keeps trying" in stopped.stuck("unconfirmed")
        eventually(lambda: not processes_with("sleep 90941") and not processes_with("sleep 90942"))
    try:
        assert [call["status"] for call in handle.wait().calls] == ["completed", "interrupted", "completed"]
        assert handle.outputs[2] == "saved\ncat: b: No such file or directory\n"
        assert "outcome is unknown" in script.results[1] and "restored from the snapshot" in script.notes[0]
        assert stopped.state == "stopping" and not stopped.facts["stop"]["checks"][0]["passed"]
        last_event = fleet.up.sql(
            "SELECT count(*) FROM runs_event WHERE run_id = %s AND kind <> 'run.changed'", handle.id
        )
    finally:
        fleet.other.process.send_signal(signal.SIGCONT)
    stopped.wait("stopped")
    eventually(lambda: not fleet.other.workspace(handle.id).exists())
    assert (
        fleet.up.sql("SELECT count(*) FROM runs_event WHERE run_id = %s AND kind <> 'run.changed'", handle.id)
        == last_event
    )
    assert handle.send("Again").wait().facts["worker_id"] == fleet.home and handle.facts["stuck_reason"] is None


def test_after_a_worker_dies_an_approval_still_works_unless_its_files_were_lost(fleet, model):
    folder = scratch_folder()
    fleet.up.cli("add_folder", str(folder))
    setup = ["echo 1 >> log", "echo 2 >> log; sleep 90943", "echo 3 >> log"]
    with fleet.only_the_other():
        saved = fleet.member.start("echo kept > a\n!cat a").wait("waiting")
        lost = fleet.member.start("echo gone > a\n!ls", options={"persistence": "ephemeral"}).wait("waiting")
        pinned = fleet.member.finish("true", workspace=[{"type": "folder", "source": str(folder), "mode": "read-only"}])
        in_setup = fleet.member.start("Go", script := model.script(run("cat log")), setup=setup)
        eventually(lambda: processes_with("sleep 90943"))
        fleet.other.stop(signal.SIGKILL)
    first = lost.pending()
    assert fleet.admin.decide(saved.pending()).status_code == fleet.admin.decide(first).status_code == 200
    pinned.send("echo back")
    assert saved.wait().outputs[1] == "kept\n" and [each["status"] for each in saved.approvals] == ["approved"]
    second = lost.pending()
    assert [each["status"] for each in lost.approvals] == ["stale", "pending"] and lost.exit_codes == [0, None]
    fleet.admin.decide(second)
    assert lost.wait().outputs[1] == "outputs\n"
    assert in_setup.wait().outputs == ["3\n"] and "not run again" in script.notes[0]
    pinned.stuck("can't move")

    (orphan := fleet.other.data / "runs/run_unknown/workspace").mkdir(parents=True)
    fleet.other.start()
    assert pinned.wait().outputs[1] == "back\n" and pinned.facts["worker_id"] == fleet.other.id
    eventually(lambda: not orphan.exists() and not fleet.other.workspace(saved.id).exists())


def test_sigterm_drains_and_a_worker_that_is_gone_can_be_removed(fleet):
    with fleet.only_the_other():
        handle = fleet.member.start("echo up; until [ -e go ]; do sleep 0.05; done; echo kept > a\ncat a")
        handle.wait_for_output("up")
    assert fleet.admin.http.delete(f"/api/v1/workers/{fleet.other.id}").status_code == 409
    fleet.other.process.terminate()
    eventually(lambda: fleet.states[fleet.other.id] == "draining")
    (fleet.other.workspace(handle.id) / "go").touch()
    assert fleet.other.process.wait(60) == 0 and fleet.states[fleet.other.id] == "exited"
    assert handle.wait().outputs == ["up\n", "kept\n"] and handle.exit_codes == [0, 0]
    assert fleet.admin.http.delete(f"/api/v1/workers/{fleet.other.id}").status_code == 204
    assert list(fleet.states) == [fleet.home]


def despite_outages(attempt):
    def succeeded():
        with contextlib.suppress(
            AssertionError, httpx2.TransportError, openai.APIConnectionError, openai.InternalServerError
        ):
            return attempt()

    return eventually(succeeded, seconds=240)


class Player:
    """One run of two turns. Each command reports itself to a server outside, which no fault touches."""

    def __init__(self, fleet, model, witness, number, pace):
        self.fleet, self.witness, self.number, self.pace = fleet, witness, number, pace
        self.model = model.script(*[self.reply] * 200)
        self.decided, self.seen = set(), {}

    def reply(self, script):
        """It keeps no state, since a request can come twice."""
        history = script.requests[-1]["input"]
        step, turns = len(script.results), sum("message-" in str(item.get("content")) for item in history)
        if step >= 3 * turns:
            return say("Done.")
        command = f"curl -s {self.witness}{self.number}-{step} > /dev/null; echo out-{step}; sleep {self.pace}"
        return (escalate if step == 1 else run)(command, **WAIT)

    def play(self):
        member, metadata = self.fleet.member, {"player": str(self.number)}

        def start():  # creating has no idempotency key, so look before trying again
            known = [each for each in member.get("/runs", limit=100)["data"] if each["metadata"] == metadata]
            return (
                RunHandle(member, known[0]["id"])
                if known
                else member.start(None, self.model, network="enabled", metadata=metadata)
            )

        self.handle = despite_outages(start)
        for turn in range(2):
            despite_outages(partial(self.send, turn))
            despite_outages(self.attend)

    def send(self, turn):
        events = {"json": {"events": [message_event(f"message-{turn}")]}, "headers": {"Idempotency-Key": str(turn)}}
        return self.fleet.member.http.post(f"/v1/agents/sessions/{self.handle.id}/events", **events).is_success

    def attend(self):
        time.sleep(1)  # thirty of these must leave the processor to the workers
        state = self.handle.state
        for approval in self.handle.approvals if state == "waiting" else ():
            if approval["status"] == "pending" and self.fleet.admin.decide(approval).status_code == 200:
                self.decided.add(approval["id"])
        if state == "idle":
            self.seen |= {
                call["id"]: self.handle.output(call) for call in self.handle.calls if call["id"] not in self.seen
            }
        return state == "idle"


@pytest.mark.timeout(600)
def test_thirty_runs_finish_through_every_kind_of_fault(fleet, model, upstream):
    chance, up, other = random.Random(int(os.environ.get("FAULT_SEED", "5"))), fleet.up, fleet.other
    fleet.admin.put("/projects/default/policy", network=upstream.network("api.test"), rehearsal=False)
    witness = upstream.url("api.test", "/ran/")
    players = [Player(fleet, model, witness, number, chance.choice([0.1, 0.5, 1.5])) for number in range(30)]

    def reports():
        return [request.path for request in list(upstream.requests) if request.path.startswith("/ran/")]

    def kill_the_other():
        other.stop(signal.SIGKILL)
        despite_outages(lambda: "worker_lost" in fleet.causes)
        other.start()

    def freeze_the_other():
        other.process.send_signal(signal.SIGSTOP)
        gone = "SELECT 1 FROM execution_host WHERE id = %s AND seen_at < now() - interval '10 s'"
        eventually(lambda: up.sql(gone, other.id))
        other.process.send_signal(signal.SIGCONT)

    faults = [kill_the_other, freeze_the_other, lambda: redis.Redis.from_url(up.redis_url).flushall()]
    faults += [lambda child=child: up.kill(child) for child in ("worker", "web", "redis", "postgres")]
    chance.shuffle(faults)
    with ThreadPoolExecutor(len(players)) as threads:
        playing = []
        for index, fault in enumerate(faults):  # fresh runs for each, so that every fault meets commands in flight
            goal = len(reports()) + chance.randint(3, 10)
            playing += [threads.submit(player.play) for player in players[index :: len(faults)]]
            eventually(lambda goal=goal: len(reports()) >= goal, seconds=120)
            fault()
        for future in playing:
            future.result()

    assert len(reports()) == len(set(reports()))
    statuses = []
    for player in players:
        handle, calls = player.handle, player.handle.calls
        assert [turn.status for turn in fleet.member.sessions.turns.list(handle.id)] == ["completed"] * 2
        messages = [item.content[0].text for item in handle.items if getattr(item, "role", "") == "user"]
        assert messages == ["message-0", "message-1"] and len(calls) == 6
        assert player.decided <= {each["id"] for each in handle.approvals if each["decisions"]}
        for step, call in enumerate(calls):
            statuses.append(call["status"])
            assert (output := handle.output(call)) == player.seen[call["id"]]
            assert call["status"] == "interrupted" or (call["status"], output) == (
                "completed",
                f"out-{step}\n".encode(),
            )
    assert 0 < statuses.count("interrupted") < len(statuses) / 2 < len(reports())

    fleet.admin.post("/stops", everything=True, reason="The test is over")
    for player in players:
        player.handle.wait()
        assert processes_with(f"/{player.handle.id}/env", "mountinfo") == []
