"""What processes hold in memory, in megabytes of a million bytes."""

from pathlib import Path

import psutil

SERVERS = ("web", "worker", "beat")


def _status(pid, name):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{name}:")[2].split()[0]) * 1024 / 10**6


def resident(pid):
    return _status(pid, "VmRSS")


def sandbox_processes(sandgate):
    return [each.pid for each in psutil.Process(sandgate.pid("worker")).children(recursive=True)]


class Growth:
    """The most by which any of these processes has grown since, even for a moment."""

    def __init__(self, sandgate, *more):
        self._before = {pid: resident(pid) for pid in (*map(sandgate.pid, (*SERVERS, "redis")), *more)}
        for pid in self._before:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # it resets the peak

    def most(self):
        return max(_status(pid, "VmHWM") - before for pid, before in self._before.items())
