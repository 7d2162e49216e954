"""A sandbox can take long to start. Whatever happens meanwhile, a command runs only if its call says so."""

import contextlib
import time

import pytest

from apps.core import programs
from tests.support.clients import Caller
from tests.support.installation import Installation, eventually, processes_with, scratch_folder
from tests.support.model_server import escalate, run, say

pytestmark = pytest.mark.slow


class SlowBubblewrap:
    """The real program, behind a script that waits for as long as a file exists."""

    def __init__(self):
        folder = scratch_folder()
        self.path, self._hold = folder / "bwrap", folder / "hold"
        waiting = f'while [ "$1" != --help ] && [ -e {self._hold} ]; do sleep 0.05; done'
        self.path.write_text(f'#!/bin/bash\n{waiting}\nexec {programs.bubblewrap()} "$@"\n')
        self.path.chmod(0o755)

    @contextlib.contextmanager
    def held(self):
        self._hold.touch()
        try:
            yield
        finally:
            self._hold.unlink()

    def is_waiting(self):
        return processes_with(str(self.path))


@pytest.fixture(scope="module")
def bubblewrap():
    return SlowBubblewrap()


@pytest.fixture(scope="module")
def up(bubblewrap, model):
    settings = {"SANDGATE_BWRAP": str(bubblewrap.path), "SANDGATE_MODEL_BASE_URL": model.url}
    with Installation(environment=settings) as installation:
        yield installation


@pytest.fixture(scope="module")
def admin(up):
    caller = Caller.from_command_line(up, "admin", "admin")
    caller.put("/projects/default/policy", rehearsal=False)
    return caller


@pytest.fixture(scope="module")
def member(up):
    return Caller.from_command_line(up, "member", "member")


def give_to_another_task(up, run_id):
    """The higher fence keeps the first task from renewing its lease."""
    expire = "UPDATE runs_run SET fence = fence + 1, due_at = now() - interval '1 s' WHERE id = %s RETURNING fence"
    [(fence,)] = up.sql(expire, run_id)
    eventually(
        lambda: up.sql("SELECT 1 FROM runs_run WHERE id = %s AND fence > %s AND state <> 'queued'", run_id, fence)
    )


@pytest.mark.parametrize("command", [run, escalate])
@pytest.mark.parametrize(
    ("meanwhile", "status", "files"),
    [
        ("nothing", "completed", "outputs\nran\n"),
        ("the lease runs out", "completed", "outputs\nran\n"),
        ("the run is paused", "completed", "outputs\nran\n"),
        ("the turn is cancelled", "cancelled", "outputs\n"),
    ],
)
def test_a_command_runs_only_if_its_call_says_so(
    up, bubblewrap, admin, member, model, command, meanwhile, status, files
):
    def reply(script):
        asked = [item for item in script.requests[-1]["input"] if item.get("role") == "user"]
        if len(script.results) == len(asked) - 1:
            return say("Done.")
        return run("sleep 1; ls") if script.results else command("touch ran")

    handle = member.finish("Get ready", model.script(*[reply] * 6))
    with bubblewrap.held():
        handle.send("Touch it")
        if command is escalate:
            admin.decide(handle.pending())
        eventually(lambda: [call["status"] for call in handle.calls] == ["running"] and bubblewrap.is_waiting())
        if meanwhile == "the lease runs out":
            give_to_another_task(up, handle.id)
        elif meanwhile == "the turn is cancelled":
            handle.cancel().wait("idle")
        elif meanwhile == "the run is paused":
            assert admin.post(f"/runs/{handle.id}/pause").json()["state"] == "paused"
        time.sleep(2)  # the worker looks at its leases every second

    if meanwhile == "the run is paused":
        eventually(lambda: handle.facts["is_frozen"])
        admin.post(f"/runs/{handle.id}/resume")
    handle.wait("idle").send("List the files").wait("idle")
    assert [call["status"] for call in handle.calls] == [status, "completed"]
    assert handle.outputs == ["", files]
    assert admin.get(f"/runs/{handle.id}/processes")["data"] == []
