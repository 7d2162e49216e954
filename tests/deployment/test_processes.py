"""`web`, `beat` and `worker`, each started by itself, on a database of their own in the shared Postgres."""

import os
import re
import signal
import socket
import subprocess

import httpx2
import pytest
import redis

from tests.support.clients import Caller
from tests.support.installation import Installation, Worker, eventually, logged_errors, scratch_folder

pytestmark = pytest.mark.slow
TOKEN = "a-token-of-at-least-thirty-two-characters"


@pytest.fixture(scope="module")
def apart(server):
    """Start the three processes. The worker and beat start first, and have to wait."""
    server.sql("CREATE DATABASE apart")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    given = {
        "DATABASE_URL": server.database_url.removesuffix("postgres") + "apart",
        "REDIS_URL": f"{server.redis_url}?db=2",
        "SANDGATE_WORKER_TOKEN": TOKEN,
    }
    sandgate = Installation(environment=given)
    sandgate.url = f"http://127.0.0.1:{port}"
    sandgate.log = scratch_folder() / "log"
    sandgate.worker = Worker(sandgate, {"http_proxy": server.url, "no_proxy": "", "NO_PROXY": ""})
    processes = []

    def launch(*arguments):
        with sandgate.log.open("a") as log:
            processes.append(
                subprocess.Popen([*sandgate.command, *arguments], stdout=log, stderr=log, **sandgate.options)
            )

    try:
        sandgate.worker.launch()
        processes.append(sandgate.worker.process)
        launch("beat")
        eventually(lambda: "hasn't migrated" in sandgate.worker.output, seconds=60)
        launch("web", "--port", str(port))
        eventually(sandgate.is_ready, seconds=120)
        yield sandgate
    finally:
        for process in processes:
            process.terminate()
            process.wait(60)


def test_web_prints_the_first_link_and_is_alive_under_any_host_name(apart):
    assert httpx2.get(re.search(r"http\S+token=\S+", apart.log.read_text())[0], timeout=60).status_code == 200
    assert httpx2.get(f"{apart.url}/healthz", headers={"Host": "a-probe"}, timeout=60).json() == {"alive": True}
    assert "already running" in apart.run("web", "--port", "0").stderr
    assert apart.cli("worker_token") == TOKEN


def test_a_worker_with_its_own_folder_plays_a_run_and_stores_no_key(apart):
    handle = Caller.from_command_line(apart, "member", "member").finish("echo hi | tee made")
    assert redis.Redis.from_url(apart.redis_url).exists("_kombu.binding.turns")
    assert handle.outputs == ["hi\n"]
    assert (apart.worker.workspace(handle.id) / "made").exists()
    key = (apart.data / "keys" / handle.id).read_bytes()
    assert not any(key in path.read_bytes() for path in apart.worker.data.rglob("*") if path.is_file())
    assert logged_errors(apart.worker.output + apart.log.read_text()) == []


def test_beat_sweeps(apart):
    columns = "id, project_id, type, data, created_at"
    unwanted = "'evt_unwanted', '', '', '{}', now()"
    apart.sql(f"INSERT INTO runs_happening ({columns}) VALUES ({unwanted})")
    eventually(lambda: not apart.sql("SELECT 1 FROM runs_happening WHERE id = 'evt_unwanted'"))


@pytest.mark.parametrize(
    ("command", "changes", "cause"),
    [
        ("worker", {"SANDGATE_WORKER_TOKEN": "w" * 32}, "refuses this worker's token"),
        ("worker", {"SANDGATE_WORKER_TOKEN": "short"}, "at least 32 characters"),
        ("worker", {"SANDGATE_WORKER_TOKEN": ""}, "SANDGATE_WEB_URL needs"),
        ("worker", {"SANDGATE_WEB_URL": ""}, "holds no keys"),
        ("beat", {}, "only for workers"),
        ("web", {"SANDGATE_WEB_URL": "", "DATABASE_URL": ""}, "Set DATABASE_URL"),
    ],
)
def test_a_process_that_is_set_up_wrongly_says_so(apart, command, changes, cause):
    result = Installation(environment=Worker(apart, changes).environment).run(command)
    assert result.returncode == 1
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_web_refuses_a_database_that_its_keys_do_not_open_or_that_is_newer(apart, server):
    result = Installation(environment={"DATABASE_URL": server.database_url, "REDIS_URL": apart.redis_url}).run(
        "web", "--port", "0"
    )
    assert result.returncode == 1
    assert "don't open this database" in result.stderr
    apart.sql("INSERT INTO django_migrations (app, name, applied) VALUES ('runs', '9999_later', now())")
    try:
        assert "newer version" in Installation(environment=Worker(apart).environment).run("worker").stderr
    finally:
        apart.sql("DELETE FROM django_migrations WHERE name = '9999_later'")


def test_up_keeps_the_rest_running_while_its_worker_drains_until_a_second_signal():
    with Installation(environment={"SANDGATE_DRAIN_SECONDS": "600"}) as sandgate, Worker(sandgate) as second:
        assert second.is_answering()
        assert second.stop() == 0
        worker = sandgate.pid("worker")
        os.kill(worker, signal.SIGSTOP)
        sandgate.process.terminate()
        eventually(lambda: "Waiting up to 630 s" in sandgate.output)
        parts = httpx2.get(f"{sandgate.url}/readyz", timeout=60).json()
        assert parts["database"]
        assert parts["redis"]
        assert sandgate.stop() == 0
        assert not os.path.exists(f"/proc/{worker}")
