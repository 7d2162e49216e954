"""What the kernel, and not our own records, says that sandboxes have mounted."""

import contextlib
import errno
import os
import re
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from sandgate_sandbox.places import CODE

KILL_SECONDS = 5
FIRST_IN_NAMESPACE = re.compile(rb"^NSpid:(\t\d+)+\t1$", re.MULTILINE)
GONE_OR_NOT_OURS = (errno.ENOENT, errno.ESRCH, errno.EINVAL, errno.EACCES, errno.EPERM)


def mark_of(owner: str) -> str:
    """Each sandbox has its run's /opt/env mounted here too, which tells whose its processes are."""
    return f"{CODE}/worker-{owner}"


def processes_by_run(owner: str) -> dict[str, list[int]]:
    """Every process on this machine that is in a sandbox of this worker or executor, or is starting one."""
    mark = re.compile(rb"/(\w+)/env(?://deleted)? " + mark_of(owner).encode() + b" ")
    found: dict[str, list[int]] = {}
    for process in _processes():
        with _unless_gone():
            match = mark.search((process / "mountinfo").read_bytes())
            if run_id := match[1].decode() if match else _run_being_started(process, owner):
                found.setdefault(run_id, []).append(int(process.name))
    return found


def kill_orphans(owner: str) -> None:
    """End each half-started sandbox whose bubblewrap is gone.

    bubblewrap's child waits for a word from its parent, and only afterwards arranges to die with it. If the parent
    is killed in between, the child waits for ever, and holds the run's folders open.
    """
    for process in _processes():
        with _unless_gone():
            if _run_being_started(process, owner) and _arguments_of(_parent_of(process)) != _arguments_of(process):
                os.kill(int(process.name), signal.SIGKILL)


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


def _processes() -> Iterator[Path]:
    return Path("/proc").glob("[0-9]*")


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in GONE_OR_NOT_OURS:  # any other failure to look must not pass for "none left"
            raise


def _run_being_started(process: Path, owner: str) -> str:
    """The run's id, if this is a bubblewrap's child that is yet to make its mounts. Its arguments name them."""
    # Only the first process of a namespace counts. No command can be one, so none can pose as another run's.
    if not FIRST_IN_NAMESPACE.search((process / "status").read_bytes()):
        return ""
    arguments = _arguments_of(process)
    if mark_of(owner) not in arguments:
        return ""
    source_fd = arguments[arguments.index(mark_of(owner)) - 1]
    if not source_fd.isdecimal():
        return ""
    match = re.search(r"/(\w+)/env(?: \(deleted\))?$", os.readlink(process / "fd" / source_fd))
    return match[1] if match else ""


def _arguments_of(process: Path) -> list[str]:
    return os.fsdecode((process / "cmdline").read_bytes()).split("\0")


def _parent_of(process: Path) -> Path:
    fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
    return process.with_name(fields[1].decode())
