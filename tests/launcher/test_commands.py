import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import httpx2
import psycopg
import pytest

from apps.core import programs
from apps.launcher.checks import sandbox_fix
from tests.support.clients import Caller
from tests.support.installation import Installation, eventually, processes_with, scratch_folder

pytestmark = pytest.mark.slow


def test_several_commands_at_once_can_name_the_same_new_project(cast, server):
    slug = f"shared-{cast.project}"

    def add(number):
        return server.cli("add_user", f"{slug}-{number}", "--role", "member", "--project", slug)

    with ThreadPoolExecutor(4) as threads:
        assert all(f"in {slug}." in said for said in threads.map(add, range(4)))


def test_add_user_add_token_and_login_link(cast, server):
    name = f"cli-{cast.project}"
    slug = f"new-{cast.project}"
    server.cli("add_user", name, "--role", "member", "--role", "operator", "--project", slug)
    result = server.run("add_token", name)
    assert len(result.stdout.split()) == 1
    caller = Caller(server.url, result.stdout.strip())
    assert caller.get(f"/runs/{caller.start(None).id}")["project"] == slug
    policy = caller.get(f"/projects/{slug}/policy")
    assert policy["git_writes"] == "free"
    assert policy["network"]["registries"]
    assert name in httpx2.get(server.cli("login_link", name), timeout=60).text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add_token", "nobody-at-all"], "no user 'nobody-at-all'"),
        (["add_user", "system", "--role", "member"], "is taken"),
        (["add_user", "x", "--role", "member", "--project", "Not A Slug"], "lower-case"),
        (["up", "--port", "0"], "already running"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(server, arguments, cause):
    result = server.run(*arguments)
    assert result.returncode == 1
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_commands_say_when_nothing_is_running_the_port_is_taken_or_a_setting_is_wrong():
    assert "Start `sandgate up`" in Installation().run("add_token", "x").stderr
    assert "'chat' or 'messages'" in Installation(environment={"SANDGATE_MODEL_API": "x"}).run("up").stderr
    for name in ("DATABASE_URL", "REDIS_URL", "SANDGATE_MODEL_BASE_URL"):
        assert Installation(environment={name: "http://x:99999"}).run("up").stderr.startswith(f"sandgate: {name} must")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Try --port" in Installation().run("up", "--port", str(taken.getsockname()[1])).stderr


def test_doctor_passes_on_a_working_installation(server):
    report = server.cli("doctor")
    assert all(f"{name}: " in report for name in ("postgres", "redis", "worker"))
    assert "a real sandbox ran" in report
    assert "ok    traces: the sandbox that reads documents starts, and Tesseract is installed" in report
    assert "ok    rehearsal: a command ran on a throwaway copy" in report
    assert not list((server.data / "runs").glob("trial_*"))


def test_doctor_works_before_the_first_start_and_tries_the_model():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        result = Installation(environment={"SANDGATE_MODEL_BASE_URL": url}).run("doctor")
    assert "can't be reached" in result.stdout
    assert result.stderr.strip().endswith("These need fixing: model.")


@pytest.mark.parametrize(
    ("is_in_container", "profile"), [(False, "profile sandgate-bwrap /opt/bwrap"), (True, "profile sandgate-worker")]
)
def test_doctor_names_the_apparmor_fix_when_that_limit_is_on(tmp_path, monkeypatch, is_in_container, profile):
    monkeypatch.setattr(programs, "is_in_container", lambda: is_in_container)
    setting = tmp_path / "kernel/apparmor_restrict_unprivileged_userns"
    setting.parent.mkdir()
    for value in "01":
        setting.write_text(f"{value}\n")
        assert (profile in sandbox_fix("/opt/bwrap", tmp_path)) == (value == "1")


def test_with_a_broken_sandbox_nothing_runs_and_everything_says_why():
    folder = scratch_folder()
    complaint = "bwrap: setting up uid map: Permission denied"
    (folder / "bwrap").write_text(f"#!/bin/sh\necho --disable-userns --ro-bind-fd\necho '{complaint}' >&2\nexit 1\n")
    (folder / "bwrap").chmod(0o755)
    sandgate = Installation(environment={"SANDGATE_BWRAP": str(folder / "bwrap")})
    with sandgate:
        eventually(lambda: complaint in sandgate.output)
        doctor = sandgate.run("doctor")
        assert doctor.returncode == 1
        assert complaint in doctor.stdout
        assert "FAIL  traces: no sandbox can read documents" in doctor.stdout
        assert "Fix: " in doctor.stdout
        member = Caller.from_command_line(sandgate, "member", "member")
        handle = member.finish("touch ran")
        assert handle.turn.error.code == "sandbox_error"
        assert complaint in handle.turn.error.message
        assert not (sandgate.workspace(handle.id) / "ran").exists()
        assert "No model endpoint is connected" in member.finish("Hi", "some-model").turn.error.message


def test_a_deep_data_folder_works_uses_no_port_and_even_a_kill_leaves_nothing_running():
    with Installation(scratch_folder() / ("deep and long " * 10)) as sandgate:
        Caller.from_command_line(sandgate, "member", "member").finish("setsid sleep 91001 &")
        children = [sandgate.pid(name) for name in ("postgres", "redis", "web", "worker", "beat")]
        assert tcp_sockets(sandgate.pid("postgres")) == tcp_sockets(sandgate.pid("redis")) == set()
        assert tcp_sockets(sandgate.pid("web"))
        assert (sandgate.data.stat().st_mode & 0o777, (sandgate.data / "keys").stat().st_mode & 0o777) == (0o711, 0o700)
        sandgate.stop(signal.SIGKILL)
        eventually(lambda: not set(children) & set(processes_with("/")) and not processes_with("sleep 91001"))
        sandgate.start()
        assert sandgate.stop(signal.SIGINT) == 0


def tcp_sockets(pid):
    """Return the process's file descriptors that are TCP sockets."""
    inodes = set()
    for name in ("tcp", "tcp6"):
        table = Path(f"/proc/{pid}/net/{name}")
        if table.exists():
            inodes.update(row.split()[9] for row in table.read_text().splitlines()[1:])
    targets = tuple(f"socket:[{inode}]" for inode in inodes)
    return {fd.name for fd in Path(f"/proc/{pid}/fd").iterdir() if os.path.realpath(fd).endswith(targets)}


def test_it_uses_the_servers_and_the_public_address_that_it_is_given(server):
    with psycopg.connect(
        host=server.data / "sockets/postgres", user="sandgate", dbname="postgres", autocommit=True
    ) as admin:
        admin.execute("CREATE DATABASE external")
    given = {
        "DATABASE_URL": f"postgres://sandgate@{quote(str(server.data / 'sockets/postgres'), safe='')}/external",
        "REDIS_URL": f"unix://{server.data}/sockets/redis/socket?db=1",
        "SANDGATE_PUBLIC_URL": "https://gate.example",
    }
    with Installation(environment=given) as sandgate:
        assert sandgate.first_link.startswith("https://gate.example/accounts/link/")
        assert not (sandgate.data / "postgres").exists()
        assert Caller.from_command_line(sandgate, "member", "member").finish("echo hi").outputs == ["hi\n"]
        login = httpx2.get(f"{sandgate.url}/accounts/login/", headers={"Host": "gate.example"}, timeout=60)
        assert login.status_code == 200
        assert "Secure" in login.headers["set-cookie"]
        proxied = httpx2.get(login.url, headers={"Host": "gate.example", "X-Forwarded-Proto": "https"}, timeout=60)
        assert proxied.status_code == 200
        assert "max-age=" in proxied.headers["strict-transport-security"]
