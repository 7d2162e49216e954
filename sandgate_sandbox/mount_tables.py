"""What the kernel, and not our own records, says that sandboxes have mounted.

A sandbox's **owner** is the worker or executor that started it.
"""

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


def owner_mount_point(owner: str) -> str:
    """Return where each of the owner's sandboxes has its run's `env` folder mounted a second time.

    In a process's mount table, the mount point then names the owner, and the mount's source names the run.
    """
    return f"{CODE}/worker-{owner}"


def processes_by_run(owner: str) -> dict[str, list[int]]:
    """Return every process on this machine that is in one of the owner's sandboxes, or is starting one."""
    owner_mount = re.compile(rb"/(\w+)/env(?://deleted)? " + owner_mount_point(owner).encode() + b" ")
    found: dict[str, list[int]] = {}
    for process in _processes():
        with _unless_gone():
            match = owner_mount.search((process / "mountinfo").read_bytes())
            run_id = match[1].decode() if match else _run_being_started(process, owner)
            if run_id:
                found.setdefault(run_id, []).append(int(process.name))
    return found


def kill_orphans(owner: str) -> None:
    """End each half-started sandbox whose bubblewrap is gone.

    bubblewrap's child waits for a word from its parent, and only afterwards arranges to die with it. If the parent
    is killed in between, the child waits for ever, and holds the run's folders open.
    """
    for process in _processes():
        with _unless_gone():
            if not _run_being_started(process, owner):
                continue
            # A healthy child may have become the supervisor by now, so only its parent's arguments can tell.
            is_parent_bubblewrap = owner_mount_point(owner) in _arguments_of(_parent_of(process))
            if not is_parent_bubblewrap:
                os.kill(int(process.name), signal.SIGKILL)


def kill_all(owner: str, run_id: str) -> int:
    """Kill the run's processes, and return how many are left."""
    deadline = time.monotonic() + KILL_SECONDS
    while True:
        left = processes_by_run(owner).get(run_id, [])
        if not left or time.monotonic() >= deadline:
            return len(left)
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)


def mount_points(pid: int) -> dict[str, bool]:
    """Return the process's mount points, and whether each is writable."""
    is_writable = {}
    for line in Path(f"/proc/{pid}/mountinfo").read_bytes().split(b"\n"):
        if line:
            mount_point, options = line.split(b" ")[4:6]
            is_writable[_unescaped(mount_point)] = options.startswith(b"rw")
    return is_writable


def _unescaped(path: bytes) -> str:
    """The kernel writes a space, for one, as a backslash and three octal digits."""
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
    """Return the run's id if this is a bubblewrap's child that is yet to make the mounts that its arguments name."""
    # Only the first process of a namespace counts. No command can be one, so none can pose as another run's.
    if not FIRST_IN_NAMESPACE.search((process / "status").read_bytes()):
        return ""
    arguments = _arguments_of(process)
    if owner_mount_point(owner) not in arguments:
        return ""
    source_fd = arguments[arguments.index(owner_mount_point(owner)) - 1]
    if not source_fd.isdecimal():
        return ""
    match = re.search(r"/(\w+)/env(?: \(deleted\))?$", os.readlink(process / "fd" / source_fd))
    return match[1] if match else ""


def _arguments_of(process: Path) -> list[str]:
    return os.fsdecode((process / "cmdline").read_bytes()).split("\0")


def _parent_of(process: Path) -> Path:
    fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
    return process.with_name(fields[1].decode())
