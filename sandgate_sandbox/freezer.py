"""Holding still every process that a sandbox has now, while later ones run. Only its first process can."""

from __future__ import annotations

import contextlib
import os
import signal
import time

STOP_SECONDS = 2  # the longest wait for all processes to stop
# A process that waits in the kernel may be writing, or may be a vfork's parent, which never stops.
KERNEL_WAIT_SECONDS = 0.3

# States of a thread, as /proc shows them
STOPPED = "T"
IN_KERNEL = "D"
MOVING = {"R", "S"}  # running, or in a sleep that it can wake from


class Freezer:
    def __init__(self) -> None:
        self.frozen: set[int] = set()
        self._were_stopped: set[int] = set()  # something else had stopped these, so a thaw leaves them stopped

    def freeze(self) -> None:
        for pid in _others() - self.frozen:
            if STOPPED in _states(pid):
                self._were_stopped.add(pid)
        _signal(-1, signal.SIGSTOP)
        self.frozen = _others()
        self._wait_until_stopped()
        self.enforce()

    def enforce(self) -> None:
        """Kill each frozen process that moves again. A process can arrange a SIGCONT for itself beforehand."""
        for pid in list(self.frozen):
            if _has_escaped(pid):
                time.sleep(0.005)  # it may be between taking the signal and stopping
                if _has_escaped(pid):
                    _signal(pid, signal.SIGKILL)
            elif not os.path.exists(f"/proc/{pid}"):
                self.frozen.discard(pid)

    def leave_to(self, other: Freezer) -> None:
        """Let go without a thaw, because `other` holds the same processes. Its thaw wakes those that we stopped."""
        other._were_stopped -= self._stopped_by_us()
        self._forget()

    def thaw(self) -> None:
        # Children first, or a shell would take its job for one that was suspended.
        for pid in sorted(self._stopped_by_us(), reverse=True):
            _signal(pid, signal.SIGCONT)
        self._forget()

    def _stopped_by_us(self) -> set[int]:
        return self.frozen - self._were_stopped

    def _forget(self) -> None:
        self.frozen = set()
        self._were_stopped = set()

    def _wait_until_stopped(self) -> None:
        start = time.monotonic()
        while (waited := time.monotonic() - start) < STOP_SECONDS:
            awaited_states = MOVING if waited > KERNEL_WAIT_SECONDS else {*MOVING, IN_KERNEL}
            is_still = not any(_states(pid) & awaited_states for pid in self.frozen)
            # A fork that was under way passes the signal on to its child, which appears only now.
            new_pids = _others() - self.frozen
            self.frozen.update(new_pids)
            if is_still and not new_pids:
                return
            time.sleep(0.002)


def _others() -> set[int]:
    """Return every process but the first, which is this one."""
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()} - {1}


def _has_escaped(pid: int) -> bool:
    """Return whether a frozen process moves again.

    One that is still in a long system call hasn't escaped: its stop is pending, or has reached its other threads.
    """
    if not _states(pid) & MOVING or _is_stop_pending(pid):
        return False
    states = _states(pid)
    return bool(states & MOVING) and STOPPED not in states


def _is_stop_pending(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        line = next(line for line in file if line.startswith(b"ShdPnd:"))
        pending_signals = int(line.split()[1], 16)
        return bool(pending_signals & (1 << (signal.SIGSTOP - 1)))
    return False


def _states(pid: int) -> set[str]:
    """Return the states of the process's threads."""
    states = set()
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/stat", "rb") as file:
                states.add(file.read().rpartition(b")")[2][1:2].decode())
    return states


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
