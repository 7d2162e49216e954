"""Memory, process and CPU limits in a cgroup nested under the caller's own, where one is writable."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
SERVER_LEAF = "sandgate-server"
CPU_PERIOD_MICROSECONDS = 100_000


def _own_paths() -> dict[str, str]:
    """Return this process's cgroup for each v1 controller, and under "" for v2."""
    paths = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in controllers.split(","):
            paths[controller] = path.lstrip("/")
    return paths


def _is_v2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def delegate() -> None:
    """Move this process into a leaf, because v2 allows limits only below a cgroup that holds no process.

    The rest of our job, such as the `make` that started us, moves too. A cgroup that holds anything else is left alone.
    """
    with contextlib.suppress(OSError, KeyError):
        own = ROOT / _own_paths()[""]
        if not _is_v2() or own.name == SERVER_LEAF:
            return
        members = [int(pid) for pid in (own / "cgroup.procs").read_text().split()]
        if not all(map(_is_in_our_job, members)):
            return
        (own / SERVER_LEAF).mkdir(exist_ok=True)
        for pid in members:
            _set(own / SERVER_LEAF / "cgroup.procs", pid)
        _set(own / "cgroup.subtree_control", "+memory +pids")
        _set(
            own / "cgroup.subtree_control", "+cpu"
        )  # a write of its own, because this controller is often not delegated


def _is_in_our_job(pid: int) -> bool:
    """A process in another pid namespace is listed as 0."""
    return pid != 0 and os.getpgid(pid) == os.getpgrp()


class Cgroup:
    def __init__(self, name: str) -> None:
        own = _own_paths()
        if _is_v2():
            parent = ROOT / own.get("", "")
            if parent.name == SERVER_LEAF:
                parent = parent.parent
            self.memory = self.pids = self.cpu = parent / name  # in v2, one folder has all controllers
        else:
            self.memory = ROOT / "memory" / own.get("memory", "") / name
            self.pids = ROOT / "pids" / own.get("pids", "") / name
            self.cpu = ROOT / "cpu" / own.get("cpu", "") / name

    def create(self, *, memory_bytes: int, processes: int) -> bool:
        """Return False, leaving nothing behind, if this machine doesn't let us."""
        if _is_v2():
            memory_file = "memory.max"
            swap_file = "memory.swap.max"
            swap_limit = 0
        else:
            memory_file = "memory.limit_in_bytes"
            swap_file = "memory.memsw.limit_in_bytes"
            swap_limit = memory_bytes  # v1 limits memory and swap together
        try:
            for folder in {self.memory, self.pids}:
                folder.mkdir(exist_ok=True)
            _set(self.memory / memory_file, memory_bytes)
            _set(self.pids / "pids.max", processes)
            with contextlib.suppress(FileNotFoundError):  # the kernel may not account for swap
                _set(self.memory / swap_file, swap_limit)
        except OSError:
            self.remove()
            return False
        return True

    def limit_cpu(self, cpus: int, pid: int) -> bool:
        quota = cpus * CPU_PERIOD_MICROSECONDS
        try:
            if _is_v2():
                _set(self.cpu / "cpu.max", f"{quota} {CPU_PERIOD_MICROSECONDS}")
            else:
                self.cpu.mkdir(exist_ok=True)
                _set(self.cpu / "cpu.cfs_period_us", CPU_PERIOD_MICROSECONDS)
                _set(self.cpu / "cpu.cfs_quota_us", quota)
                _set(self.cpu / "cgroup.procs", pid)
        except OSError:
            return False
        return True

    def add(self, pid: int) -> None:
        for folder in {self.memory, self.pids}:
            _set(folder / "cgroup.procs", pid)

    def remove(self) -> None:
        for folder in {self.memory, self.pids, self.cpu}:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _set(path: Path, value: int | str) -> None:
    # "r+" never creates a file, so a plain folder can't pass for a cgroup.
    with path.open("r+") as file:
        file.write(str(value))
