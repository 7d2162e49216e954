"""`sandgate up`: everything on one machine, in the foreground."""

import contextlib
import signal
import socket
import sys
import time
from collections.abc import Callable
from datetime import datetime

from django.conf import settings
from django.core.management import CommandError
from django.db import connection
from django.utils import timezone

from apps.core import disk
from apps.launcher import embedded, front_door, schema
from apps.launcher.checks import sandbox_checks
from apps.launcher.children import Child, stop_together
from apps.lifecycle.models import answering_hosts
from apps.operations.readiness import redis_answers
from apps.worker.host.local_host import local_host
from sandgate_sandbox import cgroups

SNAPSHOT_SECONDS = 30
QUIET_SECONDS = 2


class Interrupted(Exception):
    pass


class Stack:
    def __init__(self, host: str, port: int, say: Callable[[str], None]) -> None:
        self._host, self._port, self._say = host, port, say
        self._stores: list[Child] = []
        self._apps: list[Child] = []
        self._is_stopping = self._is_hurried = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        with front_door.serving_folder():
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
        # A closing terminal sends SIGHUP twice.
        self._is_hurried |= self._is_stopping and number != signal.SIGHUP
        self._is_stopping = True

    def _start(self) -> None:
        if problem := embedded.closed_parent_problem():
            raise CommandError(problem)
        if disk.room().is_full:
            raise CommandError(f"The disk of {settings.DATA.root} is full. Free some space, and start again.")
        cgroups.delegate()
        listener = front_door.listen(self._host, self._port)
        self._host, self._port = front_door.reachable(self._host), listener.getsockname()[1]
        self._start_stores()
        schema.migrate()
        started = timezone.now()
        self._apps = _application_children(listener)
        for child in self._apps:
            child.start()
        sandbox, *others = sandbox_checks()
        self._wait("the worker", lambda: _worker_problem(started))
        self._wait("the web server", self._web_problem)
        self._say(f"Sandgate is running at {settings.PUBLIC_URL}")
        self._say(f"Its data is in {settings.DATA.root}. Press Ctrl-C to stop it.")
        self._say(front_door.sign_in_advice())
        if not sandbox.passed:
            self._say(f"No command will run until this is fixed.\n{sandbox}")
        for check in others:
            if check.fix:
                self._say(str(check))
        connection.close()

    def _start_stores(self) -> None:
        self._stores = list(embedded.store_children())
        for child in self._stores:
            child.start()
        self._wait("Postgres", embedded.database_problem)
        self._wait("Redis", lambda: None if redis_answers() else "it doesn't answer")

    def _wait(self, name: str, problem: Callable[[], str | None]) -> None:
        deadline = time.monotonic() + embedded.START_SECONDS
        while cause := problem():
            if self._is_stopping:
                raise Interrupted
            for child in (*self._stores, *self._apps):
                if child.process and child.process.poll() is not None:
                    raise CommandError(f"{child.name} ended while starting:\n{child.last_words()}")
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
        """The worker ends first, because it needs the others to finish its turns and save its snapshots."""
        worker = next((child for child in self._apps if child.name == "worker"), None)
        if worker is None:
            return
        worker.ask_to_stop()
        started, allowed, has_told = time.monotonic(), settings.DRAIN_SECONDS + SNAPSHOT_SECONDS, False
        while worker.is_running and not self._is_hurried and (waited := time.monotonic() - started) < allowed:
            if waited > QUIET_SECONDS and not has_told:
                self._say(f"Waiting up to {allowed} s for the worker to finish. Press Ctrl-C again to end it now.")
                has_told = True
            for child in (*self._stores, *self._apps):
                if child is not worker:
                    child.keep_running(self._say)
            time.sleep(0.05)
        worker.finish(deadline=0)


def _worker_problem(started: datetime) -> str | None:
    return None if answering_hosts().filter(id=local_host().id, seen_at__gt=started).exists() else "it hasn't reported"


def _application_children(listener: socket.socket) -> list[Child]:
    environment, sandgate = front_door.process_environment(), [sys.executable, "-m", "config.cli"]
    return [
        Child("web", front_door.web_command(listener), environment=environment, listener=listener),
        Child("worker", [*sandgate, "worker"], environment=environment),
        Child("beat", [*sandgate, "beat"], environment=environment),
    ]
