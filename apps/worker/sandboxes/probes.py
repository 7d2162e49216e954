"""Finding out what works on this machine: which backends are available, and whether a real sandbox confines."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from apps.core.ids import new_id
from apps.core.text import decode
from apps.egress import certificates
from apps.environments.config_types import EnvironmentConfig
from apps.environments.toolchain_layouts import ToolchainLayout
from apps.policy.actions import Action, ActionKind
from apps.policy.document import SandboxMode
from apps.worker.calls.process import Process
from apps.worker.calls.variables import BASE_VARIABLES, variables_for
from apps.worker.sandboxes.protocol import Command, Sandbox, SandboxSpec, shell
from apps.worker.sandboxes.registry import backend_named
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.places import CA_BUNDLE, WORKSPACE

PROBE_SECONDS = 20
TRIAL_SECONDS = 60
TRIALS_AT_ONCE = 3
# It prints a line for each thing that is wrong.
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
class ProbeResult:
    problem: str = ""
    limits_by: str = ""


def probe_backend(name: str) -> list[object]:
    """Return whether the backend works on this machine, and with that its description or why it doesn't."""
    try:
        return [True, backend_named(name).check_available()]
    except SandboxError as error:
        return [False, str(error)]


def probe_sandbox(*, as_rehearsal: bool = False) -> ProbeResult:
    """Run `SCRIPT` in a bubblewrap, for `sandgate doctor`."""
    backend = backend_named()
    run_id = new_id("trial")
    host_network = str(Path("/proc/self/ns/net").readlink())
    variables = {**BASE_VARIABLES, "DATA": str(settings.DATA.runs), "NETWORK": host_network}
    command = Command(shell(SCRIPT), WORKSPACE, variables, PROBE_SECONDS, full_rate_bytes=4096)
    try:
        backend.create_workspace(run_id, ())
        backend.workspace(run_id, ()).tree.make_folder(".git")
        sandbox = backend.start(SandboxSpec(run_id, SandboxMode.WORKSPACE_WRITE, [".git"], is_rehearsal=as_rehearsal))
        sandbox.listener.close()
        process = _run(command, sandbox)
        sandbox.close()
        if as_rehearsal and backend.workspace(run_id, ()).tree.node("written"):
            return ProbeResult(problem="a rehearsal changed the real workspace")
    except SandboxError as error:
        return ProbeResult(problem=str(error))
    finally:
        backend.kill_all(run_id)
        backend.discard_rehearsal(run_id)
        backend.remove_workspace(run_id)
    output = decode(process.take_unread(4096)).strip()
    return ProbeResult(_problem_in(output), sandbox.limits_by)


def try_scripts(scripts: Sequence[str], toolchains: Sequence[ToolchainLayout]) -> list[tuple[bool, str]]:
    """Run the scripts in one bubblewrap without a network. Return whether each one worked, and its output."""
    backend = backend_named()
    run_id = new_id("trial")
    variables = variables_for(EnvironmentConfig(), toolchains, {})
    try:
        backend.create_workspace(run_id, ())
        files = {CA_BUNDLE: certificates.sandbox_bundle()}
        sandbox = backend.start(SandboxSpec(run_id, SandboxMode.WORKSPACE_WRITE, files=files, toolchains=toolchains))
        sandbox.listener.close()
        commands = [Command(shell(script), WORKSPACE, variables, TRIAL_SECONDS, 4096) for script in scripts]
        with ThreadPoolExecutor(TRIALS_AT_ONCE) as threads:
            processes = list(threads.map(lambda command: _run(command, sandbox), commands))
        sandbox.close()
    finally:
        backend.kill_all(run_id)
        backend.remove_workspace(run_id)
    return [(process.exit_code == 0, decode(process.take_unread(4096)).strip()) for process in processes]


def _run(command: Command, sandbox: Sandbox) -> Process:
    changed = threading.Condition()
    process = Process(call_id="", action=Action(kind=ActionKind.COMMAND), command=command, changed=changed)
    process.start_in(sandbox)
    with changed:
        changed.wait_for(lambda: process.has_ended, command.timeout_seconds)
    return process


def _problem_in(output: str) -> str:
    if output == "finished":
        return ""
    return output.removesuffix("finished").strip() or "a command did not run"
