"""Holding still every process that a sandbox has now, while later ones run. Only its first process can."""

from __future__ import annotations

import contextlib
import os
import signal
import time

SETTLE_SECONDS = 2
# A process that waits in the kernel may be writing, or may be a vfork's parent, which never stops.
KERNEL_WAIT_SECONDS = 0.3


class Freezer:
    def __init__(self) -> None:
        self.frozen: set[int] = set()
        self._were_stopped: set[int] = set()

    def freeze(self) -> None:
        self._were_stopped |= {pid for pid in _others() - self.frozen if "T" in _states(pid)}
        _signal(-1, signal.SIGSTOP)
        self.frozen, start = _others(), time.monotonic()
        while (waited := time.monotonic() - start) < SETTLE_SECONDS:
            unsettled = set("RS" if waited > KERNEL_WAIT_SECONDS else "RSD")
            is_still = not any(_states(pid) & unsettled for pid in self.frozen)
            # A fork that was under way passes the signal on to its child, which appears only now.
            newcomers = _others() - self.frozen
            self.frozen |= newcomers
            if is_still and not newcomers:
                break
            time.sleep(0.002)
        self.enforce()

    def enforce(self) -> None:
        """A process can arrange a SIGCONT for itself beforehand. One that moves again is killed."""
        for pid in list(self.frozen):
            if _has_escaped(pid):
                time.sleep(0.005)  # it may be between taking the signal and stopping
                if _has_escaped(pid):
                    _signal(pid, signal.SIGKILL)
            elif not os.path.exists(f"/proc/{pid}"):
                self.frozen.discard(pid)

    def leave_to(self, other: Freezer) -> None:
        """Instead of a thaw, while `other` holds the same processes."""
        other._were_stopped -= self.frozen - self._were_stopped
        self.frozen, self._were_stopped = set(), set()

    def thaw(self) -> None:
        # Children first, or a shell would take its job for one that was suspended.
        for pid in sorted(self.frozen - self._were_stopped, reverse=True):
            _signal(pid, signal.SIGCONT)
        self.frozen, self._were_stopped = set(), set()


def _others() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()} - {1}


def _has_escaped(pid: int) -> bool:
    """One that is still in a long system call hasn't: its stop is pending, or has reached its other threads."""
    if not _states(pid) & set("RS"):
        return False
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        pending = next(int(line.split()[1], 16) for line in file if line.startswith(b"ShdPnd:"))
        if pending & 1 << (signal.SIGSTOP - 1):
            return False
    return bool((states := _states(pid)) & set("RS")) and "T" not in states


def _states(pid: int) -> set[str]:
    """Of its threads."""
    states = set()
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/stat", "rb") as file:
                states.add(file.read().rpartition(b")")[2][1:2].decode())
    return states


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
