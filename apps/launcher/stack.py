"""`sandgate up`: everything on one machine, in the foreground."""

import contextlib
import signal
import socket
import sys
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial

from django.conf import settings
from django.core.management import CommandError
from django.db import connection
from django.utils import timezone

from apps.core import disk
from apps.launcher import embedded, schema, web_startup
from apps.launcher.checks import Check, sandbox_checks
from apps.launcher.children import Child, stop_together
from apps.launcher.database_check import database_problem
from apps.lifecycle.models import answering_hosts
from apps.operations.readiness import redis_answers
from apps.worker.host.local_host import local_host
from sandgate_sandbox import cgroups

SNAPSHOT_SECONDS = 30  # what a draining worker gets to save its snapshots, on top of the time for its turns
DRAIN_NOTICE_SECONDS = 2  # a drain that takes longer than this is announced
START_CONNECTIONS = 10  # with fewer free at a pooler, the processes could wait for each other's


class Interrupted(Exception):
    """A signal asked the stack to stop while it was starting."""


class Stack:
    """The processes of one installation. The stores are Postgres and Redis, and the apps are web, worker and beat."""

    def __init__(self, host: str, port: int, say: Callable[[str], None]) -> None:
        self._host = host
        self._port = port
        self._say = say
        self._stores: list[Child] = []
        self._apps: list[Child] = []
        self._is_stopping = False
        self._skips_drain = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        with web_startup.lock_data_folder():
            try:
                with contextlib.suppress(Interrupted):
                    self._start()
                    self._supervise()
            finally:
                self._drain()
                stop_together(self._apps)
                connection.close_pool()  # type: ignore[attr-defined]
                stop_together(self._stores)

    def _on_signal(self, number: int, _: object) -> None:
        # A second signal ends the worker at once. SIGHUP doesn't count, because a closing terminal sends it twice.
        if self._is_stopping and number != signal.SIGHUP:
            self._skips_drain = True
        self._is_stopping = True

    def _start(self) -> None:
        if problem := embedded.closed_parent_problem():
            raise CommandError(problem)
        if disk.room().is_full:
            raise CommandError(f"The disk of {settings.DATA.root} is full. Free some space, and start again.")
        cgroups.delegate()
        listener = web_startup.listen(self._host, self._port)
        self._host = web_startup.reachable_host(self._host)
        self._port = listener.getsockname()[1]
        self._start_stores()
        schema.migrate()
        started = timezone.now()
        self._apps = _application_children(listener)
        for child in self._apps:
            child.start()
        sandbox_check, *other_checks = sandbox_checks()
        self._wait("the worker", lambda: _worker_problem(started))
        self._wait("the web server", self._web_problem)
        self._announce(sandbox_check, other_checks)
        connection.close()

    def _announce(self, sandbox_check: Check, other_checks: list[Check]) -> None:
        self._say(f"Sandgate is running at {settings.PUBLIC_URL}")
        self._say(f"Its data is in {settings.DATA.root}. Press Ctrl-C to stop it.")
        self._say(web_startup.sign_in_advice())
        if not sandbox_check.passed:
            self._say(f"No command will run until this is fixed.\n{sandbox_check}")
        for check in other_checks:
            if check.fix:
                self._say(str(check))

    def _start_stores(self) -> None:
        self._stores = list(embedded.store_children())
        for child in self._stores:
            child.start()
        postgres_problem = partial(database_problem, pooler_connections=START_CONNECTIONS)
        self._wait("Postgres", postgres_problem, says_why=bool(settings.EXTERNAL_DATABASE_URL))
        self._wait("Redis", lambda: None if redis_answers() else "it doesn't answer")

    def _wait(self, name: str, problem: Callable[[], str | None], *, says_why: bool = False) -> None:
        deadline = time.monotonic() + embedded.START_SECONDS
        said = None
        while cause := problem():
            if self._is_stopping:
                raise Interrupted
            if says_why and cause != said:
                self._say(f"Waiting for {name}: {cause}")
                said = cause
            for child in (*self._stores, *self._apps):
                if child.process and child.process.poll() is not None:
                    raise CommandError(f"{child.name} ended while starting:\n{child.log_tail()}")
            if time.monotonic() > deadline:
                raise CommandError(f"Gave up waiting for {name}: {cause}. Logs are in {settings.DATA.logs}.")
            time.sleep(0.15)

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

    def _drain(self) -> None:
        """End the worker first, because it needs the other processes to finish its turns and save its snapshots."""
        worker = next((child for child in self._apps if child.name == "worker"), None)
        if worker is None:
            return
        worker.ask_to_stop()
        started = time.monotonic()
        allowed = settings.DRAIN_SECONDS + SNAPSHOT_SECONDS
        has_announced = False
        while worker.is_running and not self._skips_drain:
            waited = time.monotonic() - started
            if waited >= allowed:
                break
            if waited > DRAIN_NOTICE_SECONDS and not has_announced:
                self._say(f"Waiting up to {allowed} s for the worker to finish. Press Ctrl-C again to end it now.")
                has_announced = True
            for child in (*self._stores, *self._apps):
                if child is not worker:
                    child.keep_running(self._say)
            time.sleep(0.05)
        worker.wait_or_kill(deadline=0)


def _worker_problem(started: datetime) -> str | None:
    has_reported = answering_hosts().filter(id=local_host().id, seen_at__gt=started).exists()
    return None if has_reported else "it hasn't reported"


def _application_children(listener: socket.socket) -> list[Child]:
    environment = web_startup.process_environment()
    sandgate = [sys.executable, "-m", "config.cli"]
    return [
        Child("web", web_startup.web_command(listener), environment=environment, listener=listener),
        Child("worker", [*sandgate, "worker"], environment=environment),
        Child("beat", [*sandgate, "beat"], environment=environment),
    ]
