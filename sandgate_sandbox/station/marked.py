"""Finding a sandbox's processes where no namespace holds them: by a variable that they inherit, and by descent."""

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
from sandgate_sandbox.station.enter import MARK
from sandgate_sandbox.supervisor import SIGKILL

try:
    import psutil
except ImportError:  # a provider's sandbox has only the standard library, and /proc
    psutil = None

KILL_SECONDS = 5
PR_SET_CHILD_SUBREAPER = 36
spawning = threading.Lock()
awaited: set[int] = set()  # the children whose exit a thread waits for


def adopt_orphans() -> None:
    """On Linux, a process that clears its variables and leaves its parent then still descends from us."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def bury_orphans() -> None:
    """Call this under `spawning`."""
    with contextlib.suppress(OSError):
        while sys.platform == "linux" and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if ended.si_pid in awaited:
                return
            os.waitpid(ended.si_pid, 0)


def find(mark: str, leaders: Collection[int] = (), *, with_orphans: bool = False) -> list[dict]:
    """Those whose mark starts with `mark`, the leaders, and their descendants."""
    rows = {row["pid"]: row for row in (_from_psutil() if psutil else _from_proc()) if row["pid"] != os.getpid()}
    found = {pid for pid, row in rows.items() if row["mark"].startswith(mark) or pid in leaders}
    found |= {pid for pid, row in rows.items() if with_orphans and row["parent"] == os.getpid() and not row["mark"]}
    while children := {pid for pid, row in rows.items() if row["parent"] in found} - found:
        found |= children
    return [rows[pid] for pid in sorted(found)]


def send(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, number)  # on Windows it ends the process, whichever the number


def kill_all(mark: str, leaders: Collection[int] = (), *, with_orphans: bool = False) -> int:
    """Returns how many are left."""
    deadline = time.monotonic() + KILL_SECONDS
    while (left := find(mark, leaders, with_orphans=with_orphans)) and time.monotonic() < deadline:
        for row in left:
            send(row["pid"], SIGKILL)
        time.sleep(0.02)
    return len(left)


class MarkedFreezer(Freezer):
    def __init__(self, mark: str, leaders: Collection[int]) -> None:
        super().__init__()
        self._mark, self._leaders = mark, leaders

    def freeze(self) -> None:
        while moving := [
            row for row in find(self._mark, self._leaders, with_orphans=True) if row["pid"] not in self.frozen
        ]:
            for row in moving:
                self.frozen.add(row["pid"])
                if row["is_frozen"]:
                    self._were_stopped.add(row["pid"])
                else:
                    _hold(row["pid"], True)

    def enforce(self) -> None:
        """Only a first process can be sure that it sees every other."""

    def thaw(self) -> None:
        for pid in sorted(self.frozen - self._were_stopped, reverse=True):
            _hold(pid, False)
        self.frozen, self._were_stopped = set(), set()


def _hold(pid: int, is_held: bool) -> None:
    if psutil is None:
        send(pid, signal.SIGSTOP if is_held else signal.SIGCONT)
        return
    with contextlib.suppress(psutil.Error):
        (psutil.Process(pid).suspend if is_held else psutil.Process(pid).resume)()


def _from_psutil() -> Iterator[dict]:
    names = ["pid", "ppid", "create_time", "status", "cpu_times", "memory_info", "cmdline", "environ"]
    for facts in (each.info for each in psutil.process_iter(names)):
        if facts["status"] != psutil.STATUS_ZOMBIE and facts["cpu_times"] and facts["memory_info"]:
            yield {
                "pid": facts["pid"],
                "parent": facts["ppid"] or 0,
                "started": int((facts["create_time"] or 0) * 100),
                "is_frozen": facts["status"] == psutil.STATUS_STOPPED,
                "cpu_seconds": facts["cpu_times"].user + facts["cpu_times"].system,
                "memory_bytes": facts["memory_info"].rss,
                "command": " ".join(facts["cmdline"] or ())[: processes.MAX_COMMAND_BYTES],
                "mark": (facts["environ"] or {}).get(MARK, ""),
            }


def _from_proc() -> Iterator[dict]:
    for row in processes.listing({}, most=2**22):
        variables = b""
        with contextlib.suppress(OSError):
            variables = Path(f"/proc/{row['pid']}/environ").read_bytes()
        mark = (b"\0" + variables).partition(f"\0{MARK}=".encode())[2].partition(b"\0")[0]
        yield {**row, "mark": mark.decode(errors="replace")}
