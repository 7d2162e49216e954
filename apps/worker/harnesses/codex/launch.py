"""Starting Codex. Its sandbox is its own: no network, none of the run's files, and a home that is only in memory."""

from collections.abc import Mapping

from apps.core.programs import codex_folder
from apps.policy.document import SandboxMode
from apps.worker.host.lease import Lease
from apps.worker.sandboxes.protocol import HARNESS, Command, SandboxSpec, shell
from apps.worker.sandboxes.stdio_program import LIFETIME_SECONDS, StderrTail, StdioProgram
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.places import HOME, SYSTEM_PATH

HOME_TEMPLATE = "/opt/codex-home"


def start(lease: Lease, home_files: Mapping[str, str], stderr: StderrTail) -> StdioProgram:
    """Start Codex's app server, with `home_files` in its home folder."""
    programs = codex_folder()
    if programs is None:
        raise SandboxError("this worker lacks the optional extra codex")
    run = lease.run
    files = {f"{HOME_TEMPLATE}/{name}": text.encode() for name, text in home_files.items()}
    spec = SandboxSpec(run.id, SandboxMode.READ_ONLY, files=files, size=run.size, harness=programs)
    command = Command(
        argv=shell(f"cp -r {HOME_TEMPLATE} $CODEX_HOME && exec {HARNESS}/bin/codex app-server"),
        cwd=HOME,
        variables={"HOME": HOME, "CODEX_HOME": f"{HOME}/.codex", "PATH": SYSTEM_PATH, "NO_COLOR": "1"},
        timeout_seconds=LIFETIME_SECONDS,
        full_rate_bytes=2**16,
    )
    return lease.sandboxes.start_harness(spec, command, stderr)
