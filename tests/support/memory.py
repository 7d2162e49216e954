"""What processes hold in memory, in megabytes of a million bytes."""

from pathlib import Path


def _status(pid, name):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{name}:")[2].split()[0]) * 1024 / 10**6


def resident(pid):
    return _status(pid, "VmRSS")


class Peak:
    """How far a process has grown since this was made, even for a moment."""

    def __init__(self, pid):
        self._pid = pid
        self._before = resident(pid)
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # it resets the peak

    def growth_mb(self):
        return _status(self._pid, "VmHWM") - self._before
