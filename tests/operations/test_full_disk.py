"""One installation with default limits, whose data folder is on a file system of 400 MiB."""

import contextlib
import io
import os
import re
import shutil
import signal
import tarfile
from pathlib import Path

import httpx2
import openai
import psycopg
import pytest
from playwright.sync_api import expect

from sandgate_client import Sandgate, StopDeferred
from tests.support.browser import use_link
from tests.support.clients import Caller, RunHandle
from tests.support.documents import zipped
from tests.support.installation import Installation, eventually, processes_with
from tests.support.model_server import run, say
from tests.support.small_disk import MIB, small_disk

pytestmark = pytest.mark.slow
RESERVE = 64 * MIB
PATIENT = {"yield_time_ms": 300_000}
NEIGHBOUR = "echo up; until [ -e go ]; do date >> log; sleep 0.05; done; echo done > outputs/result"


@pytest.fixture(scope="module")
def disk():
    with small_disk("size=400m,nr_inodes=25600") as mounted:
        yield mounted


@pytest.fixture(scope="module")
def installation(disk, model):
    # With so long a lease, no sandbox ends merely because its worker can't check in.
    settings = {"SANDGATE_MODEL_BASE_URL": model.url, "SANDGATE_LEASE_SECONDS": "600"}
    with Installation(disk.path / "data", settings) as started:
        started.member = Caller.from_command_line(started, "member", "member")
        started.admin = Caller.from_command_line(started, "admin", "admin")
        yield started


@pytest.fixture
def sandgate(installation, disk):
    yield installation
    disk.make_room()
    # It may not be ready before the runs are deleted, since a test that failed leaves their files on the disk.
    eventually(lambda: readyz(installation).json()["database"])
    for each in installation.admin.get("/runs", limit=100)["data"]:
        installation.admin.post(f"/runs/{each['id']}/stop", reason="Its test is over")
        eventually(lambda each=each: installation.admin.get(f"/runs/{each['id']}")["state"] in ("stopped", "failed"))
        installation.member.sessions.delete(each["id"])
    eventually(lambda: not list((installation.data / "runs").glob("run_*")))
    installation.sql("VACUUM FULL sealing_blobchunk")
    eventually(installation.is_ready)


def fill(sandgate, disk, leaving):
    """Keep Postgres from freeing room in the middle of a test.

    A checkpoint deletes old files of the write-ahead log, but an idle connection holds one open until it next writes.
    """
    sandgate.sql("CHECKPOINT")
    disk.keep_deleted_files(sandgate.data / "postgres/pg_wal")
    disk.fill(leaving)


def readyz(sandgate):
    return httpx2.get(f"{sandgate.url}/readyz", timeout=60)


def problems(sandgate):
    return {problem["code"] for problem in readyz(sandgate).json().get("problems", [])}


def alerts(sandgate):
    return {alert["run_id"]: alert["cause"] for alert in sandgate.admin.get("/alerts")["data"]}


def pauses(sandgate, handle):
    return [entry for entry in sandgate.admin.get("/audit", run=handle.id)["data"] if entry["action"] == "run.paused"]


def is_frozen(marker):
    states = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2][1] for pid in processes_with(marker)]
    return set(states) == {"T"}


def open_files(pid):
    names = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(link))
    return names


def said(handle):
    return "\n".join(part.text for item in handle.items if item.type == "message" for part in item.content)


def signed_in(sandgate, visit, name):
    page = visit.open(sandgate.cli("login_link", name).split()[-1])
    use_link(page)
    return page


@pytest.mark.parametrize(
    "eater",
    [
        "dd if=/dev/zero of=big bs=1M",
        "until fallocate -l $(($(df --output=avail -B1 . | tail -n 1) - 500000)) big; do :; done",
        "exec 3>big; rm big; cat /dev/zero >&3",
        "mkdir big; cd big; seq 30000 | xargs touch",
    ],
    ids=["dd", "fallocate", "deleted-file", "empty-files"],
)
def test_a_run_that_fills_the_disk_is_frozen_while_its_neighbour_finishes(sandgate, disk, model, eater):
    neighbour = sandgate.member.start(NEIGHBOUR).wait_for_output("up")
    script = model.script(run(f"{eater}; sleep 90951", **PATIENT), run("rm -rf big", **PATIENT), say("Tidied."))
    handle = sandgate.member.start("Go", script).wait("paused")
    eventually(lambda: is_frozen("sleep 90951"))
    assert disk.free >= RESERVE // 4
    assert problems(sandgate) == {"disk_low"}

    (sandgate.workspace(neighbour.id) / "go").touch()
    assert neighbour.wait().turn.status == "completed"
    assert len(sandgate.member.sessions.artifacts.list(neighbour.id).data) == 1
    assert not neighbour.snapshots[-1]["problem"]
    assert pauses(sandgate, neighbour) == []
    eventually(lambda: alerts(sandgate).get(handle.id) == "disk_full")
    assert sandgate.member.finish("echo new").outputs == ["new\n"]

    assert sandgate.member.post(f"/runs/{handle.id}/resume").status_code == 200
    assert handle.wait().turn.status == "completed"
    assert "disk" in " ".join(script.notes)
    assert processes_with("sleep 90951") == []
    eventually(lambda: not problems(sandgate))
    eventually(lambda: handle.id not in alerts(sandgate))


@contextlib.contextmanager
def stalled_worker(sandgate):
    pid = sandgate.pid("worker")
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize(
    "eater",
    ["cat /dev/zero > big", "mkdir big; seq -f big/%g 30000 | xargs touch"],
    ids=["bytes", "inodes"],
)
def test_room_is_given_back_when_a_run_takes_all_of_it_between_two_looks(sandgate, disk, model, eater):
    command = f"touch hungry; echo up; until [ -e go ]; do sleep 0.05; done; ({eater}) 2>&-; mv hungry fed; sleep 90952"
    script = model.script(run(command, **PATIENT), run("rm -rf big", **PATIENT), say("Tidied."))
    handle = sandgate.member.start("Go", script).wait_for_output("up")
    workspace = sandgate.workspace(handle.id)
    with stalled_worker(sandgate):
        (workspace / "go").touch()
        eventually((workspace / "fed").exists)
        assert "disk_full" in problems(sandgate)

    handle.wait("paused")
    eventually(lambda: problems(sandgate) == {"disk_low"})
    assert sandgate.member.finish("echo new").outputs == ["new\n"]
    assert sandgate.member.post(f"/runs/{handle.id}/resume").status_code == 200
    assert handle.wait().turn.status == "completed"
    eventually(lambda: not problems(sandgate))


def test_a_run_that_takes_the_inodes_is_told_its_true_size_and_how_many_files_it_has(sandgate):
    handle = sandgate.member.start("mkdir big; seq -f big/%g 30000 | xargs touch; sleep 90953").wait("paused")
    told = re.search(r"It has ([\d,]+) files and folders", said(handle))
    assert told, said(handle)
    made = len(list((sandgate.workspace(handle.id) / "big").iterdir()))
    assert made <= int(told[1].replace(",", "")) < made + 100
    assert sandgate.sql("SELECT disk_bytes FROM runs_run WHERE id = %s", handle.id)[0][0] < MIB


def test_a_frozen_run_tells_its_owner_and_goes_on_by_itself_once_there_is_room(sandgate, disk, visit):
    fill(sandgate, disk, leaving=RESERVE + 10 * MIB)
    handle = sandgate.member.start("head -c 30M /dev/zero > big; until [ -e go ]; do sleep 0.1; done; echo survived")
    handle.wait("paused")
    page = signed_in(sandgate, visit, "member")
    page.goto(f"{sandgate.url}/runs/{handle.id}/")
    expect(page.locator("#run-banner")).to_contain_text("disk")
    expect(page.get_by_role("button", name="End its processes and resume")).to_be_visible()

    (sandgate.workspace(handle.id) / "go").touch()
    disk.make_room()
    assert handle.wait().outputs == ["survived\n"]


def test_a_rehearsal_that_fills_the_disk_is_ended_and_its_run_is_not_paused(sandgate, disk, visit):
    handle = sandgate.member.start("!for n in 1 2; do dd if=/dev/zero of=big$n bs=1M; done; sleep 60")
    page = signed_in(sandgate, visit, "admin")
    page.goto(f"{sandgate.url}/approvals/{handle.rehearsed()['id']}/")
    expect(page.get_by_text("filling the server's disk")).to_be_visible()
    assert handle.state == "waiting"
    eventually(lambda: disk.free > RESERVE)


def test_a_snapshot_that_does_not_fit_is_refused_and_taken_once_there_is_room(sandgate, disk, model):
    fill(sandgate, disk, leaving=RESERVE + 50 * MIB)
    script = model.script(run("head -c 25M /dev/urandom > big", **PATIENT), say("Written."), say("Read."))
    stored = sandgate.sql("SELECT pg_total_relation_size('sealing_blobchunk')")[0][0]
    handle = sandgate.member.finish("Go", script)

    assert handle.turn.status == "completed"
    assert "disk" in handle.snapshots[-1]["problem"]
    assert "were not saved" in said(handle)
    assert (sandgate.workspace(handle.id) / "big").stat().st_size == 25 * MIB
    assert sandgate.sql("SELECT pg_total_relation_size('sealing_blobchunk')")[0][0] < stored + MIB
    assert not [name for name in open_files(sandgate.pid("worker")) if name.endswith("/big")]
    eventually(lambda: alerts(sandgate).get(handle.id) == "disk_full")
    handle.send("And?").wait()
    assert "were not saved" in " ".join(script.notes)

    disk.make_room()
    eventually(lambda: handle.snapshots[-1]["size"] >= 25 * MIB and not handle.snapshots[-1]["problem"])
    eventually(lambda: handle.id not in alerts(sandgate))


def test_an_artifact_that_does_not_fit_is_left_for_a_later_turn(sandgate, disk):
    fill(sandgate, disk, leaving=RESERVE + 40 * MIB)
    commands = "head -c 20M /dev/urandom > outputs/a-large; echo small > outputs/b-small"
    handle = sandgate.member.finish(commands, options={"persistence": "ephemeral"})
    artifacts = sandgate.member.sessions.artifacts
    assert [each.path for each in artifacts.list(handle.id)] == ["/workspace/outputs/b-small"]
    assert "a-large does not fit" in said(handle)

    disk.make_room()
    handle.send("true").wait()
    assert len(artifacts.list(handle.id).data) == 2


def archive_of_zeros(size):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive, open("/dev/zero", "rb") as zeros:
        member = tarfile.TarInfo("zeros")
        member.size = size
        archive.addfile(member, zeros)
    return packed.getvalue()


def test_nothing_that_sandgate_writes_for_a_run_reaches_the_reserve(sandgate, disk):
    member = sandgate.member
    worker = sandgate.pid("worker")
    source = member.finish("head -c 12M /dev/urandom > big")
    fork = f"/runs/{source.id}/fork"
    suspended = RunHandle(member, member.post(fork, turn_id=source.turn.id).json()["id"]).wait()
    sandgate.sql("UPDATE runs_run SET used_at = now() - interval '2 hours' WHERE id = %s", suspended.id)
    eventually(lambda: suspended.facts["environment_state"] == "suspended")
    eventually(lambda: len(list((sandgate.data / "runs").iterdir())) == 1)
    archive = member.sdk.files.create(file=("zeros.tar.gz", archive_of_zeros(30 * MIB)), purpose="user_data")
    # A trace copies a file of this size to the disk, for its reader.
    large = member.sdk.files.create(file=("large.zip", zipped({"a": os.urandom(12 * MIB)})), purpose="user_data")
    fill(sandgate, disk, leaving=RESERVE + 8 * MIB)

    with pytest.raises(openai.APIStatusError, match="disk"):
        member.sdk.with_options(max_retries=0).files.create(file=("big", os.urandom(12 * MIB)), purpose="user_data")
    assert member.post(fork, turn_id=source.turn.id).json()["error"]["code"] == "disk_full"
    assert "disk" in suspended.send("wc -c < big").wait().turn.error.message
    unpacked = member.finish("true", workspace=[{"type": "archive", "file_id": archive.id, "path": "zeros"}])
    assert "disk" in unpacked.turn.error.message
    trace = sandgate.admin.trace("a needle")
    assert sandgate.pid("worker") == worker, "A worker that ends frees the room that it held back"
    assert disk.free < RESERVE + 16 * MIB, "Room came back after the disk was filled"
    assert [gap["holder_id"] for gap in trace["not_searched"] if "disk" in gap["why"]] == [large.id]
    fill(sandgate, disk, leaving=RESERVE - 8 * MIB)
    loud = member.finish("head -c 6M /dev/urandom | base64; echo the end")
    assert loud.outputs[0].endswith("the end\n")
    assert len(loud.outputs[0]) < MIB
    assert disk.free > RESERVE // 2

    disk.make_room()
    assert suspended.send("wc -c < big").wait().outputs[-1] == f"{12 * MIB}\n"
    member.sdk.files.delete(archive.id)
    member.sdk.files.delete(large.id)


@contextlib.contextmanager
def read_only(sandgate):
    """This is what a hosted Postgres does when its disk is nearly full."""

    def switch(value):
        sandgate.sql(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        sandgate.sql("SELECT pg_reload_conf()")
        eventually(lambda: sandgate.sql("SHOW transaction_read_only") == [(value,)])

    switch("on")
    try:
        yield
    finally:
        switch("off")


def start_sleeper(sandgate, number):
    return sandgate.member.start(f"echo up; sleep {number}\ntouch went-on").wait_for_output("up")


def assert_stopped(sandgate, handle, actor, reason):
    stop = handle.wait("stopped").facts["stop"]
    assert (stop["actor"], stop["reason"]) == (actor, reason)
    assert not (sandgate.workspace(handle.id) / "went-on").exists()


def test_each_stop_ends_processes_while_postgres_cannot_write_and_is_recorded_later(sandgate, visit):
    by_page, single, selected, spared = (start_sleeper(sandgate, number) for number in range(90961, 90965))
    resting = sandgate.member.finish("setsid sleep 90965 &")
    by_client = start_sleeper(sandgate, 90960)
    token = sandgate.cli("add_token", "admin")
    unused_token = Caller(sandgate.url, token)  # its first use would be written
    page = signed_in(sandgate, visit, "admin")
    with read_only(sandgate):
        assert sandgate.member.post(f"/runs/{spared.id}/stop", reason="No operator").status_code == 403
        reply = unused_token.post(f"/runs/{single.id}/stop", reason="One")
        assert reply.status_code == 202
        assert processes_with("sleep 90962") == []
        assert reply.json()["run_ids"] == [single.id]

        with Sandgate(sandgate.url, token) as client, pytest.raises(StopDeferred, match="will be recorded") as deferred:
            client.stop(by_client.id, "By the client")
        assert deferred.value.is_confirmed
        assert processes_with("sleep 90960") == []

        assert sandgate.admin.post("/stops", run_ids=[selected.id], reason="Some").status_code == 202
        assert processes_with("sleep 90963") == []

        page.goto(f"{sandgate.url}/runs/{by_page.id}/")
        page.get_by_role("button", name="Stop", exact=True).click()
        page.locator("#stop-dialog [name=reason]").fill("From its page")
        page.locator("#stop-dialog button.danger").click()
        expect(page.get_by_text("will be recorded")).to_be_visible()
        assert processes_with("sleep 90961") == []
        assert processes_with("sleep 90964") != []

        assert readyz(sandgate).status_code == 503
        assert problems(sandgate) == {"database_read_only"}
        assert sandgate.admin.post(f"/runs/{spared.id}/pause").json()["error"]["code"] == "database_read_only"
        page.goto(f"{sandgate.url}/runs/{spared.id}/")
        page.get_by_role("button", name="Pause").click()
        expect(page.get_by_text("because it is read-only")).to_be_visible()

        page.goto(f"{sandgate.url}/operations/")
        page.get_by_role("button", name="Stop all in default").click()
        page.locator("#stop-dialog [name=reason]").fill("The project")
        page.get_by_role("button", name="Stop now").click()
        expect(page.get_by_text("ended 2 runs")).to_be_visible()
        assert processes_with("sleep 90964") + processes_with("sleep 90965") == []

    assert_stopped(sandgate, single, "admin", "One")
    assert_stopped(sandgate, by_client, "admin", "By the client")
    assert_stopped(sandgate, selected, "admin", "Some")
    assert_stopped(sandgate, by_page, "admin", "From its page")
    assert_stopped(sandgate, spared, "admin", "The project")
    assert_stopped(sandgate, resting, "admin", "The project")
    assert sandgate.member.finish("echo again").outputs == ["again\n"]


def test_stop_everything_outlasts_a_restart_while_postgres_cannot_write(sandgate):
    handle = start_sleeper(sandgate, 90966)
    with read_only(sandgate):
        assert sandgate.admin.post("/stops", everything=True, reason="All of it").status_code == 202
        assert processes_with("sleep 90966") == []
        sandgate.stop()
        (sandgate.data / "postgres/postgresql.auto.conf").write_text("")
        sandgate.start()
    assert_stopped(sandgate, handle, "admin", "All of it")
    with pytest.raises(openai.ConflictError, match="All of it"):
        sandgate.member.start("true")
    sandgate.cli("stop_all", "--lift")


def has_crashed(sandgate, disk):
    """Postgres crashes once it can't make the next file of its write-ahead log.

    Its recovery frees room, so it may come back. It stays down once it has exited, or has recovered and has no room
    for the file that a first connection writes.
    """
    disk.fill()
    try:
        sandgate.sql("SELECT pg_logical_emit_message(true, 'test', repeat('x', 20000000))")
    except psycopg.OperationalError as error:
        has_exited = not (sandgate.data / "postgres/postmaster.pid").exists()
        return (has_exited or "could not write init file" in str(error)) and disk.fill()
    return False


def test_a_disk_that_another_program_fills_is_named_and_all_recovers(sandgate, disk, visit):
    handle = start_sleeper(sandgate, 90967)
    page = signed_in(sandgate, visit, "admin")
    eventually(lambda: has_crashed(sandgate, disk) and "database_down" in problems(sandgate))

    assert readyz(sandgate).status_code == 503
    assert "disk_full" in problems(sandgate)
    assert sandgate.admin.http.get("/api/v1/runs").json()["error"]["code"] == "disk_full"
    assert page.goto(f"{sandgate.url}/runs/").status == 503
    expect(page.get_by_text("disk is full")).to_be_visible()
    assert processes_with("sleep 90967") != []
    assert "will be recorded" in sandgate.cli("stop_all", "--reason", "No disk")
    assert processes_with("sleep 90967") == []

    disk.make_room()
    eventually(sandgate.is_ready, seconds=90)
    assert_stopped(sandgate, handle, "system", "No disk")
    sandgate.cli("stop_all", "--lift")
    assert sandgate.member.finish("echo again").outputs == ["again\n"]


@pytest.mark.parametrize("child", ["postgres", "redis"])
def test_a_log_is_cut_while_its_process_runs(sandgate, child):
    log, pid = sandgate.data / f"logs/{child}.log", sandgate.pid(child)
    with log.open("r+b") as file:
        file.seek(30 * MIB)
        file.write(b"the latest line\n")
    eventually(lambda: log.stat().st_size < MIB, seconds=15)
    earlier = log.with_suffix(".log.1")
    eventually(lambda: earlier.exists() and b"the latest line\n" in earlier.read_bytes())
    assert earlier.stat().st_size <= shutil.disk_usage(log).total / 100
    assert sandgate.pid(child) == pid
