"""Sandgate behind a real PgBouncer, and the session settings that its connections carry with or without one."""

import contextlib
import json
import subprocess
import uuid
from urllib.parse import quote

import httpx2
import psycopg
import pytest

from tests.support.clients import Caller
from tests.support.installation import Installation, eventually, logged_errors, scratch_folder
from tests.support.pgbouncer import PASSWORD, PgBouncer

pytestmark = pytest.mark.slow
REFUSAL_SECONDS = 60  # it only keeps a process that waits instead from hanging the test
# Five threads hold a connection each at once, so the pool must grow. Each first rolls a transaction back.
SHOW_SETTINGS = """
import json, threading
from concurrent.futures import ThreadPoolExecutor
from django.db import connection, transaction
together = threading.Barrier(5)
def show(_):
    with transaction.atomic():
        transaction.set_rollback(True)
    with connection.cursor() as cursor:
        together.wait(60)
        names = ("idle_in_transaction_session_timeout", "max_parallel_workers_per_gather", "work_mem")
        return [cursor.execute(f"SHOW {name}").fetchone()[0] for name in names]
print(json.dumps(list(ThreadPoolExecutor(5).map(show, range(5)))))
"""


@pytest.fixture
def database(server):
    name = f"pooled_{uuid.uuid4().hex}"
    server.sql(f"CREATE DATABASE {name}")
    yield name
    server.sql(f"DROP DATABASE {name} WITH (FORCE)")


def settings_of_five_connections(url):
    sandgate = Installation(environment={"DATABASE_URL": url})
    return json.loads(sandgate.cli("shell", "--verbosity=0", "-c", SHOW_SETTINGS))


def not_yet_started(url):
    """Its Redis doesn't exist, so a process that wrongly starts can disturb no other installation."""
    return Installation(environment={"DATABASE_URL": url, "REDIS_URL": f"unix://{scratch_folder()}/no-redis"})


def refusal(url, command):
    sandgate = not_yet_started(url)
    arguments = [*sandgate.command, *command.split()]
    result = subprocess.run(arguments, capture_output=True, timeout=REFUSAL_SECONDS, check=False, **sandgate.options)
    printed = result.stdout + result.stderr
    assert result.returncode == 1, printed
    assert "Traceback" not in printed
    assert PASSWORD not in printed
    return printed


@contextlib.contextmanager
def every_connection_taken(pooler):
    """Queue more clients than the pool has room for, so that one of them also takes any connection that is freed."""
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            client = stack.enter_context(contextlib.closing(psycopg.connect(pooler.url)))
            client.pgconn.send_query(b"SELECT 1")
        yield


def test_a_run_with_an_approval_finishes_behind_session_mode(server, database):
    with PgBouncer(server, database) as pooler, Installation(environment={"DATABASE_URL": pooler.url}) as sandgate:
        owner = Caller.from_command_line(sandgate, "owner", "member")
        reviewer = Caller.from_command_line(sandgate, "reviewer", "reviewer")
        handle = owner.start("echo free\n!echo approved | tee .agents/rules.md", setup=["mkdir .agents"])
        reviewer.decide(handle.pending())
        assert handle.wait().outputs == ["free\n", "approved\n"]
        assert "through a pooler in session mode" in sandgate.cli("doctor")
        logs = "".join(log.read_text() for log in (sandgate.data / "logs").glob("*.log"))
        assert logged_errors(logs) == []


def test_each_connection_has_the_session_settings_behind_session_mode(server, database):
    with PgBouncer(server, database) as pooler:
        assert settings_of_five_connections(pooler.url) == [["30s", "0", "4MB"]] * 5


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ["30s", "0", "4MB"]),
        ("-c work_mem=9MB", ["30s", "0", "9MB"]),
        ("-c idle_in_transaction_session_timeout=77s", ["77s", "0", "4MB"]),
        ("--max-parallel-workers-per-gather=2", ["30s", "2", "4MB"]),
    ],
)
def test_options_in_the_address_override_the_session_settings_on_plain_postgres(server, options, expected):
    query = f"?options={quote(options)}" if options else ""
    assert settings_of_five_connections(server.database_url + query) == [expected] * 5


@pytest.mark.parametrize(
    "command", ["up --port 0", "web --port 0", "worker", "beat", "doctor", "migrate", "add_token admin"]
)
def test_each_command_refuses_transaction_mode(server, database, command):
    with PgBouncer(server, database, pool_mode="transaction") as pooler:
        assert "Fix: Set pool_mode = session" in refusal(pooler.url, command)


def test_statement_mode_is_refused(server, database):
    with PgBouncer(server, database, pool_mode="statement") as pooler:
        assert "Fix: Set pool_mode = session" in refusal(pooler.url, "worker")


def test_transaction_mode_is_refused_when_it_hands_out_connections_in_turn(server, database):
    with PgBouncer(server, database, pool_mode="transaction", server_round_robin=1) as pooler:
        with contextlib.ExitStack() as stack:
            for _ in range(4):  # each open transaction makes the pool a connection larger
                stack.enter_context(psycopg.connect(pooler.url)).execute("SELECT 1")
        assert "Fix: Set pool_mode = session" in refusal(pooler.url, "worker")


@pytest.mark.parametrize(
    ("change", "cause", "fix"),
    [
        (lambda url: f"{url}?options=-c%20work_mem%3D9MB", "unsupported startup parameter", "ALTER ROLE"),
        (lambda url: url.replace(PASSWORD, "wrong"), "authentication failed", "auth_file"),
        (lambda url: url.replace(f":{PASSWORD}", ""), "no password supplied", "auth_file"),
        (lambda url: url.replace("//sandgate", "//nobody"), "authentication failed", "auth_file"),
        (lambda url: f"{url}_other", "no such database", "[databases]"),
    ],
    ids=["options", "wrong password", "no password", "unknown user", "unknown database"],
)
def test_a_refused_login_is_named_with_its_fix(server, database, change, cause, fix):
    with PgBouncer(server, database) as pooler:
        printed = refusal(change(pooler.url), "up --port 0")
    assert cause in printed
    assert fix in printed


def test_a_database_that_only_the_pooler_knows_is_refused(server):
    with PgBouncer(server, "never_made") as pooler:
        assert 'database "never_made" does not exist' in refusal(pooler.url, "worker")


def test_up_says_that_a_pool_is_too_small_to_start_with(server, database):
    output = scratch_folder() / "up.txt"
    with PgBouncer(server, database, default_pool_size=3) as pooler, output.open("w") as file:
        sandgate = not_yet_started(pooler.url)
        with subprocess.Popen([*sandgate.command, "up", "--port=0"], stdout=file, **sandgate.options) as process:
            try:
                eventually(lambda: "default_pool_size" in output.read_text())
            finally:
                process.terminate()


def test_a_pool_that_fills_later_is_named_and_leaves_sandgate_ready(server, database):
    with PgBouncer(server, database) as pooler, Installation(environment={"DATABASE_URL": pooler.url}) as sandgate:
        with every_connection_taken(pooler):
            ready = httpx2.get(f"{sandgate.url}/readyz", timeout=60)
            command = sandgate.run("add_user", "late", "--role", "member")
        assert [problem["code"] for problem in ready.json()["problems"]] == ["database_pooler_full"]
        assert ready.status_code == 200
        assert "default_pool_size" in command.stderr
        assert Caller.from_command_line(sandgate, "late", "member").finish("echo hi").outputs == ["hi\n"]
