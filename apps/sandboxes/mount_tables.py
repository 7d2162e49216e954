"""What the kernel, and not our own records, says that sandboxes have mounted."""

import errno
import os
import re
from pathlib import Path

from apps.core.paths import INSTALLED

GONE_OR_NOT_OURS = (errno.ENOENT, errno.ESRCH, errno.EINVAL, errno.EACCES, errno.EPERM)


def processes_of(run_id: str) -> list[int]:
    """Every process on this machine that has the run's /opt/env mounted, as each of its sandboxes does."""
    mark = f"/{run_id}/env {INSTALLED} ".encode()
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if mark in (process / "mountinfo").read_bytes():
                found.append(int(process.name))
        except OSError as error:
            if error.errno not in GONE_OR_NOT_OURS:  # any other failure to look must not pass for "none left"
                raise
    return found


def mount_points(pid: int) -> dict[str, bool]:
    """The process's mount points, and whether each is writable."""
    rows = (line.split(b" ") for line in Path(f"/proc/{pid}/mountinfo").read_bytes().split(b"\n") if line)
    return {_unescaped(row[4]): row[5].startswith(b"rw") for row in rows}


def _unescaped(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), path))
