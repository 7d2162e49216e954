import subprocess
import sys
from pathlib import Path

# It is the first process of a namespace of its own, so its signals reach only its child.
PROGRAM = """
import os, socket, subprocess, time, types
from sandgate_sandbox import freezer
from sandgate_sandbox.supervisor import Supervisor
assert os.getpid() == 1
child = subprocess.Popen(["sleep", "60"])
control = types.SimpleNamespace(freezer=freezer.Freezer(), pauser=freezer.Freezer())
supervisor = Supervisor(socket.socket(), control, None, silence_limit=60)
supervisor.answer({"to": "pause"})
supervisor.answer({"to": "freeze"})
supervisor.unpause()
assert freezer._states(child.pid) == {"T"}, "The end of the pause undid the freeze"
supervisor.freezer.thaw()
assert freezer._states(child.pid) <= {"R", "S", "D"}, "The thaw left it frozen"
"""


def test_an_approved_commands_freeze_outlasts_a_pause_that_began_before_it():
    """The disk's guard pauses every sandbox for a moment, while their turns go on."""
    command = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", sys.executable, "-c", PROGRAM]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
