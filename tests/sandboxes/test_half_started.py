"""A bubblewrap whose worker dies while it starts."""

import contextlib
import os
import signal

import pytest

from apps.core import programs
from sandgate_sandbox import bubblewrap, frames
from sandgate_sandbox.system_view import system_view
from tests.support import leftovers
from tests.support.installation import eventually, processes_with, scratch_folder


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


def test_the_check_that_ends_each_installation_notices_a_half_started_bubblewrap(monkeypatch):
    monkeypatch.setattr(leftovers, "PATIENCE_SECONDS", 0)
    data = scratch_folder()
    (data / "runs/run_left/env").mkdir(parents=True)
    (data / "state").mkdir()
    (data / "state/host-id").write_text(os.urandom(8).hex())
    leftovers.require_no_sandbox_is_left(data)

    with leftovers.half_started_bubblewrap(data, "run_left") as pid:
        with pytest.raises(AssertionError, match=str(pid)):
            leftovers.require_no_sandbox_is_left(data)
        eventually(lambda: not leftovers.sandbox_processes(data))
