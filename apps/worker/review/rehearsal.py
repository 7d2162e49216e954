"""Running a command that asks on a throwaway overlay, to show a reviewer what it would do."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import replace

from django.conf import settings

from apps.approvals.ranking import ChangedPath, counts_of, most_harmful
from apps.approvals.shapes import Change, Rehearsal
from apps.backends.catalog import KINDS, Control
from apps.core.masking import Secrets
from apps.core.paths import WORKSPACE
from apps.core.text import decode
from apps.egress.dead_end import DeadEnd
from apps.policy.actions import Action
from apps.policy.document import SandboxMode
from apps.runs.models import Run
from apps.worker.calls.context import CommandContext
from apps.worker.calls.process import Process
from apps.worker.review.overlays import Overlays
from apps.worker.sandboxes.protocol import Command, SandboxError, SandboxSpec, shell
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from apps.worker.workspace.changes import describe, masked

OUTPUT_BYTES = 16 * 1024
MAX_CHANGES = 500
MAX_DIFF_BYTES = 150_000
MAX_ALL_DIFF_BYTES = 3 * MAX_DIFF_BYTES
CHECK_SECONDS = 0.05


def rehearse(
    sandboxes: RunSandboxes, run: Run, action: Action, context: CommandContext, is_wanted: Callable[[], bool]
) -> Rehearsal:
    """Raises SandboxError if the backend can't make the overlay."""
    if not (kind := KINDS[run.backend]).enforces(Control.REHEARSAL):
        raise SandboxError(f"The backend {kind.name} can't make one.")
    backend, mounted, changed = sandboxes.backend, run.environment.mounted, threading.Condition()
    mode = SandboxMode.FULL_ACCESS if action.escalated else context.mode
    spec = SandboxSpec(
        run.id, mode, context.protected, mounted, size=run.size, is_sibling=action.escalated, is_rehearsal=True
    )
    variables = replace(context, placeholders={}).variables(run, is_setup=False, tty=bool(action.tty))
    seconds = settings.REHEARSAL_SECONDS
    command = Command(
        shell(action.script), action.workdir or WORKSPACE, variables, seconds, OUTPUT_BYTES, bool(action.tty)
    )
    process = Process(call_id="", action=action, command=command, changed=changed, secrets=lambda: context.secrets)
    with sandboxes.rehearsing(spec) as sandbox:
        network = DeadEnd(sandbox.listener, sandbox.ended)
        process.start_in(sandbox)
        with changed:
            while is_wanted() and not process.has_ended:
                changed.wait(CHECK_SECONDS)
        sandbox.close()
        overlays = Overlays(backend.workspace(run.id, mounted).tree, backend.rehearsal_layers(run.id, mounted))
        found = list(itertools.takewhile(lambda _: is_wanted(), overlays.changes()))
        changes = _described(overlays, most_harmful(found, MAX_CHANGES), context.secrets)
    partial = []
    if network.wanted:
        partial.append(f"It wanted the network ({network.summary}), which a rehearsal doesn't have.")
    if process.timed_out:
        partial.append(f"It was still running after {seconds} seconds, and was ended there.")
    if process.exit_code is None:
        partial.append("Its sandbox ended first.")
    if any(name in action.script for name in context.placeholders if not name.startswith("GIT_CONFIG")):
        partial.append("It names a credential, which a rehearsal doesn't get.")
    if overlays.has_closed_folders:
        partial.append("It changed a folder that is locked or too deep, so the files in there are not counted.")
    return Rehearsal(
        exit_code=None if process.timed_out else process.exit_code,
        output=decode(process.take_unread(OUTPUT_BYTES)),
        changes=changes,
        has_more_changes=len(found) > MAX_CHANGES,
        counts=counts_of(found),
        partial=partial,
    )


def _described(overlays: Overlays, listed: list[ChangedPath], secrets: Secrets) -> list[Change]:
    """Each kind of change has its own room for diffs, so that long deleted files don't crowd out an edit."""
    changes: list[Change] = []
    for _, group in itertools.groupby(listed, key=lambda each: each[1]):
        differences = itertools.starmap(overlays.difference, group)
        room = max(0, min(MAX_DIFF_BYTES, MAX_ALL_DIFF_BYTES - sum(len(each.diff) for each in changes)))
        changes += describe(masked(differences, secrets), room)
    return changes
