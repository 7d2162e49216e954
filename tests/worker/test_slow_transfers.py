"""Postgres ends a transaction that idles for the lease time, so no download may happen inside one."""

import contextlib
import socket
import threading
import time

import pytest

from tests.support.clients import Caller, RunHandle
from tests.support.executor import Executor
from tests.support.installation import Installation

pytestmark = pytest.mark.slow
LEASE_SECONDS = 8
BYTES_PER_SECOND = 100_000


@contextlib.contextmanager
def slow_proxy_to(port):
    """Yield a port that forwards one connection to `port`, slowly."""

    def forward(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(8192):
                target.sendall(data)
                time.sleep(len(data) / BYTES_PER_SECOND)

    def accept():
        with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as server:
            threading.Thread(target=forward, args=[server, client], daemon=True).start()
            forward(client, server)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]


def test_an_artifact_that_is_slow_to_fetch_from_an_executor_is_published():
    size = (LEASE_SECONDS + 3) * BYTES_PER_SECOND
    with Installation(environment={"SANDGATE_LEASE_SECONDS": str(LEASE_SECONDS)}) as sandgate:
        admin = Caller.from_command_line(sandgate, "admin", "admin")
        session = admin.sessions.create(
            agent={"model": "playbook"},
            environment={"type": "self_hosted", "workspace_directory": "/workspace"},
            input=f"mkdir -p outputs; head -c {size} /dev/urandom > outputs/large",
        )
        handle = RunHandle(admin, session.id)
        with slow_proxy_to(sandgate.port) as port, Executor(handle, url=f"ws://127.0.0.1:{port}/executor/{handle.id}/"):
            assert handle.wait(seconds=60).turn.status == "completed"
        assert [artifact.size_bytes for artifact in admin.sessions.artifacts.list(handle.id)] == [size]
