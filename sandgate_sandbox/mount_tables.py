"""What the kernel, and not our own records, says that sandboxes have mounted."""

import contextlib
import errno
import os
import re
import signal
import time
from pathlib import Path

from sandgate_sandbox.places import CODE

KILL_SECONDS = 5
GONE_OR_NOT_OURS = (errno.ENOENT, errno.ESRCH, errno.EINVAL, errno.EACCES, errno.EPERM)


def mark_of(owner: str) -> str:
    """Each sandbox has its run's /opt/env mounted here too, which tells whose its processes are."""
    return f"{CODE}/worker-{owner}"


def processes_by_run(owner: str) -> dict[str, list[int]]:
    """Every process on this machine that is in a sandbox of this worker or executor."""
    mark = re.compile(rb"/(\w+)/env(?://deleted)? " + mark_of(owner).encode() + b" ")
    found: dict[str, list[int]] = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if match := mark.search((process / "mountinfo").read_bytes()):
                found.setdefault(match[1].decode(), []).append(int(process.name))
        except OSError as error:
            if error.errno not in GONE_OR_NOT_OURS:  # any other failure to look must not pass for "none left"
                raise
    return found


def kill_all(owner: str, run_id: str) -> int:
    """Returns how many are left."""
    deadline = time.monotonic() + KILL_SECONDS
    while (left := processes_by_run(owner).get(run_id, [])) and time.monotonic() < deadline:
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
    return len(left)


def mount_points(pid: int) -> dict[str, bool]:
    """The process's mount points, and whether each is writable."""
    rows = (line.split(b" ") for line in Path(f"/proc/{pid}/mountinfo").read_bytes().split(b"\n") if line)
    return {_unescaped(row[4]): row[5].startswith(b"rw") for row in rows}


def _unescaped(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), path))
