"""What the kernel, and not our own records, says that sandboxes have mounted."""

import errno
import functools
import os
import re
from pathlib import Path

from django.conf import settings

from sandgate_sandbox.bubblewrap import CODE

GONE_OR_NOT_OURS = (errno.ENOENT, errno.ESRCH, errno.EINVAL, errno.EACCES, errno.EPERM)


@functools.cache
def worker_tag() -> str:
    """Two workers on one machine can each have had the same run."""
    return settings.DATA.secret("host-id")[:8]


def worker_mark() -> str:
    """Each sandbox has its run's /opt/env mounted here too, which tells whose its processes are."""
    return f"{CODE}/worker-{worker_tag()}"


def processes_by_run() -> dict[str, list[int]]:
    """Every process on this machine that is in a sandbox of this worker."""
    mark = re.compile(rb"/(\w+)/env(?://deleted)? " + worker_mark().encode() + b" ")
    found: dict[str, list[int]] = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if match := mark.search((process / "mountinfo").read_bytes()):
                found.setdefault(match[1].decode(), []).append(int(process.name))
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
