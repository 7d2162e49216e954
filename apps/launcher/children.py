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

PR_SET_PDEATHSIG = 1
STOP_SECONDS = 10
MAX_BACKOFF_SECONDS = 15
STEADY_SECONDS = 30
LOGS_IN_RESERVE = 32  # so five children's two files each take under a third of the disk's reserve
_libc = ctypes.CDLL(None)


@dataclass
class Child:
    name: str
    command: list[str]
    user: pwd.struct_passwd | None = None
    stop_signal: signal.Signals = signal.SIGTERM
    # What it gets if we are killed. Only Postgres has anything to tidy up first.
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
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def last_words(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])

    def start(self) -> None:
        self.cut_log()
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
            (settings.DATA.state / f"{self.name}.pid").write_text(str(self.process.pid))

    def cut_log(self) -> None:
        """Move the end of a long log to `.log.1`. The child keeps its file open, so that is emptied and not renamed."""
        most = disk.room().reserve // LOGS_IN_RESERVE
        with contextlib.suppress(OSError):
            if self.log.stat().st_size > most:
                with self.log.open("r+b") as log:
                    log.seek(-most, os.SEEK_END)
                    end = log.read()[-most:]
                    log.truncate(0)
                self.log.with_suffix(".log.1").write_bytes(end)

    def keep_running(self, say: Callable[[str], None]) -> None:
        self.cut_log()
        now = time.monotonic()
        if self.process is None:
            if now >= self._restart_at:
                self.start()
        elif (code := self.process.poll()) is not None:
            was_steady = now - self._started_at > STEADY_SECONDS
            self._backoff = 0.5 if was_steady else min(self._backoff * 2, MAX_BACKOFF_SECONDS)
            self.process, self._restart_at = None, now + self._backoff
            say(f"{self.name} ended with status {code}; restarting it. Its log is {self.log}")

    def ask_to_stop(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)

    def finish(self, deadline: float) -> None:
        if self.process is None:
            return
        try:
            self.process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        (settings.DATA.state / f"{self.name}.pid").unlink(missing_ok=True)


def stop_together(children: list[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    deadline = time.monotonic() + STOP_SECONDS
    for child in children:
        child.finish(deadline)


def as_user(user: pwd.struct_passwd | None) -> dict[str, Any]:
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}
