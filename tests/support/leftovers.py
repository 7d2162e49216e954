"""What is left of sandboxes on this machine, found without Sandgate's own search."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

from apps.core import programs
from sandgate_sandbox.bubblewrap import system_folder_mounts
from sandgate_sandbox.places import CODE

PATIENCE_SECONDS = 15  # a sandbox takes a moment to die with its worker


def mark_of(data):
    """The mount point that every sandbox of the worker with this data folder has."""
    return "/worker-" + (data / "state/host-id").read_text()[:8]


def sandbox_processes(data):
    """A bubblewrap has the mark among its arguments, and a process inside it among its mounts."""
    mark, found = mark_of(data).encode(), []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if any(mark in (folder / source).read_bytes() for source in ("cmdline", "mountinfo")):
                found.append(int(folder.name))
    return found


def require_no_sandbox_is_left(data):
    """Fails if a sandbox has outlived its worker. It ends that sandbox, so that no later test meets it."""
    if not (data / "state/host-id").exists():
        return
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (left := sandbox_processes(data)) and time.monotonic() < deadline:
        time.sleep(0.2)
    for pid in left:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    assert not left, f"These processes of sandboxes outlived the worker of {data}: {left}"


@contextlib.contextmanager
def held_bubblewrap(data, run_id, command):
    """Yields a bubblewrap that has yet to tell its child to go on, that child, and a function that lets it.

    A full pipe holds the parent at the last step before that, which is to report the child's id.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    filled = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            filled += os.write(writer, bytes(4096))
    os.set_blocking(writer, True)
    source = os.open(data / "runs" / run_id / "env", os.O_PATH)
    isolation = ["--unshare-all", "--unshare-user", "--die-with-parent", "--as-pid-1", "--info-fd", str(writer)]
    mounts = [*system_folder_mounts(), "--ro-bind-fd", str(source), CODE + mark_of(data)]
    parent = subprocess.Popen([programs.bubblewrap(), *isolation, *mounts, *command], pass_fds=[writer, source])
    child = None
    while child is None:
        assert parent.poll() is None, "bubblewrap did not start"
        child = next(iter(psutil.Process(parent.pid).children()), None)
    try:
        yield parent, child, lambda: os.read(reader, filled)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
        parent.kill()
        parent.wait()
        for fd in (reader, writer, source):
            os.close(fd)


@contextlib.contextmanager
def half_started_bubblewrap(data, run_id):
    """Yields the id of a bubblewrap's child whose parent was killed before it told the child to go on."""
    with held_bubblewrap(data, run_id, ["true"]) as (parent, child, _):
        parent.kill()
        parent.wait()
        yield child.pid
