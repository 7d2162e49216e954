"""Starting, restarting and ending the processes that make up Sandgate."""

import contextlib
import ctypes
import os
import pwd
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from django.conf import settings

from apps.core import disk
from apps.core.data_folder import replace_durably

PR_SET_PDEATHSIG = 1
STOP_SECONDS = 10
MAX_BACKOFF_SECONDS = 15
STEADY_SECONDS = 30  # a child that ran for this long is restarted without backoff
LOGS_IN_RESERVE = 32  # so that the two log files of each of five children take under a third of the disk's reserve
_libc = ctypes.CDLL(None)


@dataclass
class Child:
    """A process that the launcher starts, and restarts when it ends."""

    name: str
    command: list[str]
    user: pwd.struct_passwd | None = None
    stop_signal: signal.Signals = signal.SIGTERM
    # The child gets this signal if the launcher is killed. Only Postgres has anything to clean up first.
    orphan_signal: signal.Signals = signal.SIGKILL
    environment: dict[str, str] | None = None
    listener: socket.socket | None = None
    process: subprocess.Popen[bytes] | None = field(default=None, init=False)
    _started_at: float = field(default=0, init=False)
    _restart_at: float = field(default=0, init=False)
    _backoff: float = field(default=0.25, init=False)

    @property
    def log(self) -> Path:
        return settings.DATA.logs / f"{self.name}.log"

    @property
    def pid_file(self) -> Path:
        return settings.DATA.state / f"{self.name}.pid"

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def log_tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])

    def start(self) -> None:
        self.rotate_log()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=self.environment,
                pass_fds=[self.listener.fileno()] if self.listener else [],
                start_new_session=True,  # Ctrl-C reaches only us, and we stop the children in order
                preexec_fn=lambda: _libc.prctl(PR_SET_PDEATHSIG, int(self.orphan_signal)),
                **as_user(self.user),
            )
        self._started_at = time.monotonic()
        with contextlib.suppress(OSError):  # a full disk must not end the process that restarts the others
            replace_durably(self.pid_file, str(self.process.pid).encode())  # a reader never finds it empty

    def rotate_log(self) -> None:
        """Move the end of a long log to `.log.1`. The log is emptied, not renamed, since the child keeps it open."""
        max_bytes = disk.room().reserve // LOGS_IN_RESERVE
        with contextlib.suppress(OSError):
            if self.log.stat().st_size > max_bytes:
                with self.log.open("r+b") as log:
                    log.seek(-max_bytes, os.SEEK_END)
                    end = log.read()[-max_bytes:]
                    log.truncate(0)
                self.log.with_suffix(".log.1").write_bytes(end)

    def keep_running(self, say: Callable[[str], None]) -> None:
        self.rotate_log()
        now = time.monotonic()
        if self.process is None:
            if now >= self._restart_at:
                self.start()
            return
        code = self.process.poll()
        if code is None:
            return
        was_steady = now - self._started_at > STEADY_SECONDS
        self._backoff = 0.5 if was_steady else min(self._backoff * 2, MAX_BACKOFF_SECONDS)
        self._restart_at = now + self._backoff
        self.process = None
        say(f"{self.name} ended with status {code}; restarting it. Its log is {self.log}")

    def ask_to_stop(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)

    def wait_or_kill(self, deadline: float) -> None:
        if self.process is None:
            return
        try:
            self.process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.pid_file.unlink(missing_ok=True)


def stop_together(children: list[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    deadline = time.monotonic() + STOP_SECONDS
    for child in children:
        child.wait_or_kill(deadline)


def as_user(user: pwd.struct_passwd | None) -> dict[str, Any]:
    """Return the arguments with which `subprocess` starts a program as this user."""
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}
