"""Finding a sandbox's processes where no namespace holds them: by a variable that they inherit, and by descent.

The variable's value is the process's **tag**, `RUN/SANDBOX/COMMAND/`. So a prefix of a tag selects the processes of a
run, of a sandbox or of one command. A **leader** is a command's first process.

A process is described by a row like those of `processes.listing`, which also has its tag under "mark".
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from sandgate_sandbox import processes
from sandgate_sandbox.freezer import Freezer
from sandgate_sandbox.remote_agent.codex_entry import TAG_VARIABLE
from sandgate_sandbox.supervisor import SIGKILL

try:
    import psutil
except ImportError:  # a provider's sandbox has only the standard library, and /proc
    psutil = None

KILL_SECONDS = 5
PR_SET_CHILD_SUBREAPER = 36
MAX_PIDS = 2**22  # Linux has no more

spawn_lock = threading.Lock()
awaited_pids: set[int] = set()  # the children whose exit a thread waits for


def adopt_orphans() -> None:
    """On Linux, make a process that clears its variables and leaves its parent still descend from us."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap_orphans() -> None:
    """Collect the adopted processes that have exited. Hold `spawn_lock`, so that no new command is taken for one."""
    if sys.platform != "linux":
        return
    with contextlib.suppress(OSError):
        while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if exited.si_pid in awaited_pids:
                return
            os.waitpid(exited.si_pid, 0)


def find(prefix: str, leaders: Collection[int] = (), *, with_orphans: bool = False) -> list[dict]:
    """Return the processes whose tag starts with `prefix`, the leaders, and all their descendants.

    With `with_orphans`, this process's children that have no tag count too.
    """
    own_pid = os.getpid()
    all_rows = _from_psutil() if psutil else _from_proc()
    rows = {row["pid"]: row for row in all_rows if row["pid"] != own_pid}
    found = set()
    for pid, row in rows.items():
        is_orphan = row["parent"] == own_pid and not row["mark"]
        if row["mark"].startswith(prefix) or pid in leaders or (with_orphans and is_orphan):
            found.add(pid)
    parents = {pid: row["parent"] for pid, row in rows.items()}
    return [rows[pid] for pid in sorted(processes.with_descendants(found, parents))]


def send_signal(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, number)  # on Windows it ends the process, whichever the number


def kill_all(prefix: str, leaders: Collection[int] = (), *, with_orphans: bool = False) -> int:
    """Kill the processes that `find` gives, and return how many are left."""
    deadline = time.monotonic() + KILL_SECONDS
    while True:
        left = find(prefix, leaders, with_orphans=with_orphans)
        if not left or time.monotonic() >= deadline:
            return len(left)
        for row in left:
            send_signal(row["pid"], SIGKILL)
        time.sleep(0.02)


class TaggedFreezer(Freezer):
    def __init__(self, prefix: str, leaders: Collection[int]) -> None:
        super().__init__()
        self._prefix = prefix
        self._leaders = leaders

    def freeze(self) -> None:
        while rows := self._find_unfrozen():
            for row in rows:
                self.frozen.add(row["pid"])
                if row["is_frozen"]:
                    self._were_stopped.add(row["pid"])
                else:
                    _suspend(row["pid"])

    def enforce(self) -> None:
        """Do nothing, since only a first process can be sure that it sees every other."""

    def thaw(self) -> None:
        for pid in sorted(self._stopped_by_us(), reverse=True):
            _resume(pid)
        self._forget()

    def _find_unfrozen(self) -> list[dict]:
        rows = find(self._prefix, self._leaders, with_orphans=True)
        return [row for row in rows if row["pid"] not in self.frozen]


def _suspend(pid: int) -> None:
    if psutil is None:
        send_signal(pid, signal.SIGSTOP)
        return
    with contextlib.suppress(psutil.Error):
        psutil.Process(pid).suspend()


def _resume(pid: int) -> None:
    if psutil is None:
        send_signal(pid, signal.SIGCONT)
        return
    with contextlib.suppress(psutil.Error):
        psutil.Process(pid).resume()


def _from_psutil() -> Iterator[dict]:
    names = ["pid", "ppid", "create_time", "status", "cpu_times", "memory_info", "cmdline", "environ"]
    for process in psutil.process_iter(names):
        facts = process.info
        if facts["status"] != psutil.STATUS_ZOMBIE and facts["cpu_times"] and facts["memory_info"]:
            yield {
                "pid": facts["pid"],
                "parent": facts["ppid"] or 0,
                "started": int((facts["create_time"] or 0) * 100),
                "is_frozen": facts["status"] == psutil.STATUS_STOPPED,
                "cpu_seconds": facts["cpu_times"].user + facts["cpu_times"].system,
                "memory_bytes": facts["memory_info"].rss,
                "command": " ".join(facts["cmdline"] or ())[: processes.MAX_COMMAND_BYTES],
                "mark": (facts["environ"] or {}).get(TAG_VARIABLE, ""),
            }


def _from_proc() -> Iterator[dict]:
    for row in processes.listing({}, most=MAX_PIDS):
        yield {**row, "mark": _tag_of(row["pid"])}


def _tag_of(pid: int) -> str:
    start = f"{TAG_VARIABLE}=".encode()
    with contextlib.suppress(OSError):
        for variable in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
            if variable.startswith(start):
                return variable.removeprefix(start).decode(errors="replace")
    return ""
