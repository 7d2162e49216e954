"""`sandgate up`: everything on one machine, in the foreground."""

import contextlib
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone

from apps.accounts.access import people
from apps.accounts.links import issue_link
from apps.execution.models import answering_hosts
from apps.launcher import embedded
from apps.launcher.checks import sandbox_check
from apps.launcher.children import Child, stop_together
from apps.operations.readiness import redis_answers
from apps.runs.turns import SHARED_QUEUE
from sandgate_sandbox import cgroups

START_SECONDS = 90
ANY_ADDRESS = ("0.0.0.0", "::")


class Interrupted(Exception):
    pass


class Stack:
    def __init__(self, host: str, port: int, say: Callable[[str], None]) -> None:
        self._host, self._port, self._say = host, port, say
        self._stores: list[Child] = []
        self._apps: list[Child] = []
        self._is_stopping = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        with settings.DATA.serving() as is_ours:
            if not is_ours:
                raise CommandError(f"Sandgate is already running from {settings.DATA.root}.")
            try:
                with contextlib.suppress(Interrupted):
                    self._start()
                    self._supervise()
            finally:
                stop_together(self._apps)
                connection.close_pool()  # type: ignore[attr-defined]
                stop_together(self._stores)

    def _on_signal(self, *_: object) -> None:
        self._is_stopping = True

    def _start(self) -> None:
        if problem := embedded.closed_parent_problem():
            raise CommandError(problem)
        cgroups.delegate()
        listener = self._listen()
        self._start_stores()
        call_command("migrate", verbosity=0, skip_checks=True)
        started = timezone.now()
        self._apps = _application_children(listener)
        for child in self._apps:
            child.start()
        sandbox = sandbox_check()
        self._wait("the worker", lambda: _worker_problem(started))
        self._wait("the web server", self._web_problem)
        self._say(f"Sandgate is running at {settings.PUBLIC_URL}")
        self._say(f"Its data is in {settings.DATA.root}. Press Ctrl-C to stop it.")
        if people().exists():
            self._say("Forgot a password? `sandgate login_link NAME` prints a one-time sign-in link.")
        else:
            self._say(f"Sign in with this one-time link: {issue_link(user=None, issuer=None)}")
        if not sandbox.passed:
            self._say(f"No command will run until this is fixed.\n{sandbox}")
        connection.close()

    def _listen(self) -> socket.socket:
        """We hold the port, so requests wait in its queue while the web server starts or restarts."""
        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        try:
            listener = socket.create_server((self._host, self._port), family=family, backlog=2048)
        except (OSError, OverflowError) as error:
            raise CommandError(f"Can't listen on {self._host}:{self._port}: {error}. Try --port.") from error
        self._port = listener.getsockname()[1]
        self._host = "localhost" if self._host in ANY_ADDRESS else self._host
        url = f"http://[{self._host}]:{self._port}" if ":" in self._host else f"http://{self._host}:{self._port}"
        settings.DATA.record_served_url(url)
        if not os.environ.get("SANDGATE_PUBLIC_URL"):
            settings.PUBLIC_URL = url
        return listener

    def _start_stores(self) -> None:
        if not settings.EXTERNAL_DATABASE_URL:
            self._stores.append(embedded.postgres_child())
        if not settings.EXTERNAL_REDIS_URL:
            self._stores.append(embedded.redis_child())
        for child in self._stores:
            child.start()
        self._wait("Postgres", embedded.database_problem)
        self._wait("Redis", lambda: None if redis_answers() else "it doesn't answer")

    def _wait(self, name: str, problem: Callable[[], str | None]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while cause := problem():
            if self._is_stopping:
                raise Interrupted
            for child in (*self._stores, *self._apps):
                if child.process and child.process.poll() is not None:
                    raise CommandError(f"{child.name} ended while starting:\n{child.last_words()}")
            if time.monotonic() > deadline:
                raise CommandError(f"Gave up waiting for {name}: {cause}. Logs are in {settings.DATA.logs}.")
            time.sleep(0.05)

    def _web_problem(self) -> str | None:
        try:
            with socket.create_connection((self._host, self._port), timeout=2) as probe:
                probe.sendall(b"GET /readyz HTTP/1.0\r\nHost: localhost\r\n\r\n")
                return None if b" 200 " in probe.recv(100) else "it isn't ready"
        except OSError as error:
            return str(error)

    def _supervise(self) -> None:
        while not self._is_stopping:
            for child in (*self._stores, *self._apps):
                child.keep_running(self._say)
            time.sleep(0.1)


def _worker_problem(started: datetime) -> str | None:
    return None if answering_hosts().filter(seen_at__gt=started).exists() else "it hasn't reported"


def _application_children(listener: socket.socket) -> list[Child]:
    code = str(Path(__file__).resolve().parents[2])
    environment = {
        **os.environ,
        "SANDGATE_DATA_DIR": str(settings.DATA.root),
        "TMPDIR": str(settings.DATA.temporary),
        "PYTHONPATH": os.pathsep.join(filter(None, [code, os.environ.get("PYTHONPATH")])),
    }
    celery = [sys.executable, "-m", "celery", "--quiet", "--app", "config.celery"]
    worker = [*celery, "worker", "--pool=threads", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    turns = [f"--queues={SHARED_QUEUE}", f"--concurrency={settings.WORKER_THREADS}", "--disable-prefetch"]
    web = [sys.executable, "-m", "apps.launcher.web", str(listener.fileno())]
    beat = [*celery, "beat", "--scheduler=celery.beat:Scheduler"]
    return [
        Child("web", web, environment=environment, listener=listener),
        Child("worker", [*worker, *turns, "--hostname=worker@%h"], environment=environment),
        Child(
            "sweeper", [*worker, "--queues=sweeps", "--concurrency=1", "--hostname=sweeper@%h"], environment=environment
        ),
        Child("beat", beat, environment=environment),
    ]
