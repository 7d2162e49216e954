"""Tries a real sandbox from the outside, for `sandgate doctor`."""

import threading
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from apps.core.ids import new_id
from apps.core.paths import WORKSPACE
from apps.core.text import decode
from apps.policy.actions import Action, ActionKind
from apps.policy.document import SandboxMode
from apps.worker.calls.context import BASE_VARIABLES
from apps.worker.calls.process import Process
from apps.worker.sandboxes.protocol import Command, SandboxError, SandboxSpec, shell
from apps.worker.sandboxes.registry import backend_named

TRIAL_SECONDS = 20
SCRIPT = """
touch written || echo "the workspace can't be written"
touch .git/written 2>/dev/null && echo ".git can be written"
test -e "$DATA" && echo "the data folder is visible"
grep -q '^Seccomp:.2' /proc/self/status || echo "seccomp is off"
grep -q '^CapEff:.0*$' /proc/self/status || echo "capabilities are left"
test "$(readlink /proc/self/ns/net)" = "$NETWORK" && echo "the host's network is reachable"
echo finished
"""


@dataclass(frozen=True)
class Trial:
    problem: str = ""
    limits_by: str = ""


def offer_of(name: str) -> list[object]:
    """Whether a backend works on this machine, and as what or why not."""
    try:
        return [True, backend_named(name).offer()]
    except SandboxError as error:
        return [False, str(error)]


def try_sandbox(*, as_rehearsal: bool = False) -> Trial:
    backend, run_id = backend_named(), new_id("trial")
    host_network = str(Path("/proc/self/ns/net").readlink())
    variables = {**BASE_VARIABLES, "DATA": str(settings.DATA.runs), "NETWORK": host_network}
    command = Command(shell(SCRIPT), WORKSPACE, variables, TRIAL_SECONDS, full_rate_bytes=4096)
    changed = threading.Condition()
    process = Process(call_id="", action=Action(kind=ActionKind.COMMAND), command=command, changed=changed)
    try:
        backend.create_workspace(run_id, ())
        backend.workspace(run_id, ()).tree.make_folder(".git")
        sandbox = backend.start(SandboxSpec(run_id, SandboxMode.WORKSPACE_WRITE, [".git"], is_rehearsal=as_rehearsal))
        sandbox.listener.close()
        process.start_in(sandbox)
        with changed:
            changed.wait_for(lambda: process.has_ended, TRIAL_SECONDS)
        sandbox.close()
        if as_rehearsal and backend.workspace(run_id, ()).tree.node("written"):
            return Trial(problem="a rehearsal changed the real workspace")
    except SandboxError as error:
        return Trial(problem=str(error))
    finally:
        backend.kill_all(run_id)
        backend.discard_rehearsal(run_id)
        backend.remove_workspace(run_id)
    output = decode(process.take_unread(4096)).strip()
    problem = "" if output == "finished" else output.removesuffix("finished").strip() or "a command did not run"
    return Trial(problem, sandbox.limits_by)
