"""A bubblewrap whose worker dies while it starts is ended, and one that is only slow to start is not."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from apps.core import programs
from sandgate_sandbox import bubblewrap, frames, mount_tables
from sandgate_sandbox.system_view import system_view
from tests.support import leftovers
from tests.support.installation import eventually, processes_with, scratch_folder


@pytest.fixture
def data():
    """The data folder of a worker that has one run."""
    folder = scratch_folder()
    (folder / "runs/run_left/env").mkdir(parents=True)
    (folder / "state").mkdir()
    (folder / "state/host-id").write_text(os.urandom(8).hex())
    return folder


def kill_orphans_of(data):
    mount_tables.kill_orphans(leftovers.mark_of(data).removeprefix("/worker-"))


def test_a_bubblewrap_whose_report_nobody_reads_leaves_no_child_waiting():
    name = f"/unread-{os.getpid()}"
    launched = bubblewrap.launch(
        program=programs.bubblewrap(),
        system=system_view(scratch_folder()),
        mounts=[],
        files={name: b""},
        user=None,
        silence_limit=60,
    )
    os.close(launched.info_fd)  # as the worker's death would
    try:
        launched.channel.settimeout(30)
        assert frames.read(launched.channel)[0] == {"op": "ready"}
        launched.channel.close()
        launched.process.wait(30)
        assert processes_with(name) == []
    finally:
        for pid in processes_with(name):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        launched.handout.close()
        launched.process.communicate()


def test_the_check_that_ends_each_installation_notices_a_half_started_bubblewrap(data, monkeypatch):
    monkeypatch.setattr(leftovers, "PATIENCE_SECONDS", 0)
    leftovers.require_no_sandbox_is_left(data)

    with leftovers.half_started_bubblewrap(data, "run_left") as pid:
        with pytest.raises(AssertionError, match=str(pid)):
            leftovers.require_no_sandbox_is_left(data)
        eventually(lambda: not leftovers.sandbox_processes(data))


def test_the_search_for_orphans_ends_a_child_whose_bubblewrap_is_gone(data):
    with leftovers.half_started_bubblewrap(data, "run_left") as pid:
        assert leftovers.sandbox_processes(data) == [pid]
        kill_orphans_of(data)
        eventually(lambda: not leftovers.sandbox_processes(data))


@pytest.mark.parametrize("reads_before_its_start", [1, 2, 3])
def test_the_search_for_orphans_spares_a_sandbox_that_starts_while_it_is_looked_at(
    data, monkeypatch, reads_before_its_start
):
    with leftovers.held_bubblewrap(data, "run_left", ["sleep", "600"]) as (parent, child, let_it_start):
        read_bytes = Path.read_bytes
        reads = []

        def read_and_let_it_start(path):
            content = read_bytes(path)
            if path.parent.name == str(child.pid):
                reads.append(path)
                if len(reads) == reads_before_its_start:
                    let_it_start()
                    eventually(lambda: child.cmdline() == ["sleep", "600"])
            return content

        with monkeypatch.context() as patch:
            patch.setattr(Path, "read_bytes", read_and_let_it_start)
            kill_orphans_of(data)
        assert len(reads) >= reads_before_its_start
        with pytest.raises(subprocess.TimeoutExpired):  # bubblewrap would exit with its child
            parent.wait(0.5)
