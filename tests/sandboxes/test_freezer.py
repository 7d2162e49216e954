import subprocess
import sys
from pathlib import Path

# It is the first process of a namespace of its own, so its signals reach only its children.
# Much memory makes each fork slow, so that freezes happen inside one.
PROGRAM = """
import os, time
from sandgate_sandbox import freezer
assert os.getpid() == 1
ballast = b"x" * 2**28
if not os.fork():
    while True:
        child = os.fork()
        if not child:
            os._exit(0)
        os.waitpid(child, 0)
holder = freezer.Freezer()
def stopped():
    return any("T" in freezer._states(pid) for pid in freezer._others())
for _ in range(30):
    time.sleep(0.02)
    holder.freeze()
    assert holder.frozen
    holder.thaw()
    time.sleep(0.02)
    assert not stopped(), "A process was left frozen"
"""


def test_a_thaw_reaches_a_child_that_was_being_forked_at_the_freeze():
    command = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", sys.executable, "-c", PROGRAM]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
