"""Running a command that asks on a throwaway overlay, to show a reviewer what it would do."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import replace

from django.conf import settings

from apps.approvals.shapes import Rehearsal
from apps.backends.catalog import KINDS, Control
from apps.core.paths import WORKSPACE
from apps.core.text import decode
from apps.egress.dead_end import DeadEnd
from apps.execution.process import Process
from apps.execution.run_sandboxes import RunSandboxes
from apps.execution.terms import Terms
from apps.execution.workspace import overlays
from apps.execution.workspace.changes import describe, masked
from apps.policy.actions import Action
from apps.policy.document import SandboxMode
from apps.runs.models import Run
from apps.sandboxes.protocol import Command, SandboxError, SandboxSpec, shell

OUTPUT_BYTES = 16 * 1024
MAX_CHANGES = 500
MAX_DIFF_BYTES = 200_000
CHECK_SECONDS = 0.05


def rehearse(
    sandboxes: RunSandboxes, run: Run, action: Action, terms: Terms, is_wanted: Callable[[], bool]
) -> Rehearsal:
    """Raises SandboxError if the backend can't make the overlay."""
    if not (kind := KINDS[run.backend]).enforces(Control.REHEARSAL):
        raise SandboxError(f"The backend {kind.name} can't make one.")
    backend, mounted, changed = sandboxes.backend, run.environment.mounted, threading.Condition()
    mode = SandboxMode.FULL_ACCESS if action.escalated else terms.mode
    spec = SandboxSpec(
        run.id, mode, terms.protected, mounted, size=run.size, is_sibling=action.escalated, is_rehearsal=True
    )
    variables = replace(terms, placeholders={}).variables(run, is_setup=False, tty=bool(action.tty))
    seconds = settings.REHEARSAL_SECONDS
    command = Command(
        shell(action.script), action.workdir or WORKSPACE, variables, seconds, OUTPUT_BYTES, bool(action.tty)
    )
    process = Process(call_id="", action=action, command=command, changed=changed, secrets=lambda: terms.secrets)
    with sandboxes.rehearsing(spec) as sandbox:
        network = DeadEnd(sandbox.listener, sandbox.ended)
        process.start_in(sandbox)
        with changed:
            while is_wanted() and not process.has_ended:
                changed.wait(CHECK_SECONDS)
        sandbox.close()
        real, layers = backend.workspace(run.id, mounted).tree, backend.rehearsal_layers(run.id, mounted)
        found = (each for place, upper in layers.items() for each in overlays.differences(real, place, upper))
        wanted = itertools.takewhile(lambda _: is_wanted(), masked(found, terms.secrets))
        changes = describe(itertools.islice(wanted, MAX_CHANGES + 1), MAX_DIFF_BYTES)
    partial = [
        f"It wanted the network ({', '.join(network.wanted)}), which a rehearsal doesn't have." * bool(network.wanted),
        f"It was still running after {seconds} seconds, and was ended there." * process.timed_out,
        "Its sandbox ended first." * (process.exit_code is None),
        "It names a credential, which a rehearsal doesn't get."
        * any(name in action.script for name in terms.placeholders if not name.startswith("GIT_CONFIG")),
    ]
    return Rehearsal(
        exit_code=None if process.timed_out else process.exit_code,
        output=decode(process.take_unread(OUTPUT_BYTES)),
        changes=changes[:MAX_CHANGES],
        has_more_changes=len(changes) > MAX_CHANGES,
        partial=list(filter(None, partial)),
    )
