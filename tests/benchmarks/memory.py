"""The memory of an installation's processes."""

import psutil

from tests.support.memory import Peak

SERVERS = ("web", "worker", "beat")


def sandbox_processes(sandgate):
    return [each.pid for each in psutil.Process(sandgate.pid("worker")).children(recursive=True)]


class Growth:
    """The most by which any of these processes has grown since, even for a moment."""

    def __init__(self, sandgate, *more):
        self._peaks = [Peak(pid) for pid in (*map(sandgate.pid, (*SERVERS, "redis")), *more)]

    def most(self):
        return max(peak.growth_mb() for peak in self._peaks)
