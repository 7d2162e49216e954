"""Starting Codex. Its sandbox is its own: no network, none of the run's files, and a home that is only in memory."""

from collections.abc import Mapping

from apps.core.programs import codex_folder
from apps.policy.document import SandboxMode
from apps.worker.calls.context import SYSTEM_PATH
from apps.worker.host.lease import Lease
from apps.worker.sandboxes.linked import LIFETIME_SECONDS, Linked, StderrTail
from apps.worker.sandboxes.protocol import HARNESS, Command, SandboxError, SandboxSpec, shell
from sandgate_sandbox.places import HOME

SETTINGS = "/etc/codex-home"


def start(lease: Lease, settings: Mapping[str, str], complaints: StderrTail) -> Linked:
    """`settings` are the files that its home starts with."""
    if (programs := codex_folder()) is None:
        raise SandboxError("this worker lacks the optional extra codex")
    run, sandboxes = lease.run, lease.sandboxes
    files = {f"{SETTINGS}/{name}": text.encode() for name, text in settings.items()}
    spec = SandboxSpec(run.id, SandboxMode.READ_ONLY, files=files, size=run.size, harness=programs)
    command = Command(
        argv=shell(f"cp -r {SETTINGS} $CODEX_HOME && exec {HARNESS}/bin/codex app-server"),
        cwd=HOME,
        variables={"HOME": HOME, "CODEX_HOME": f"{HOME}/.codex", "PATH": SYSTEM_PATH, "NO_COLOR": "1"},
        timeout_seconds=LIFETIME_SECONDS,
        full_rate_bytes=2**16,
    )
    return sandboxes.start_harness(spec, command, complaints)
