"""Running a command that asks on a throwaway overlay, to show a reviewer what it would do."""

import itertools
import threading
from dataclasses import replace

from django.conf import settings

from apps.approvals.change_ranking import ChangedPath, counts_of, most_harmful
from apps.approvals.diffs.changes import describe, mask_differences
from apps.approvals.shapes import Change, Rehearsal
from apps.backends.catalog import KINDS, Control
from apps.core.masking import Secrets
from apps.core.text import decode
from apps.egress.refusing_proxy import RefusingProxy
from apps.policy.actions import Action
from apps.policy.document import SandboxMode
from apps.runs.models import Run
from apps.worker.calls.context import CommandContext
from apps.worker.calls.process import Process
from apps.worker.review.overlays import OverlayChanges
from apps.worker.sandboxes.protocol import Command, SandboxSpec, shell
from apps.worker.sandboxes.run_sandboxes import RunSandboxes, sandbox_files
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.places import WORKSPACE

OUTPUT_BYTES = 16 * 1024
MAX_CHANGES = 500
MAX_DIFF_BYTES = 150_000
MAX_ALL_DIFF_BYTES = 3 * MAX_DIFF_BYTES
CANCEL_POLL_SECONDS = 0.05


def rehearse(
    sandboxes: RunSandboxes, run: Run, action: Action, context: CommandContext, cancelled: threading.Event
) -> Rehearsal:
    """Run the command without the network or credentials. Raise SandboxError if the backend can't make the overlay."""
    kind = KINDS[run.backend]
    if not kind.enforces(Control.REHEARSAL):
        raise SandboxError(f"The backend {kind.name} can't make one.")
    backend = sandboxes.backend
    mounted = run.environment.mounted
    mode = SandboxMode.FULL_ACCESS if action.escalated else context.mode
    spec = SandboxSpec(
        run.id,
        mode,
        context.protected,
        mounted,
        size=run.size,
        is_sibling=action.escalated,
        is_rehearsal=True,
        toolchains=context.toolchains,
        files=sandbox_files(),
    )
    command = _command_without_credentials(run, action, context)
    changed = threading.Condition()
    process = Process(call_id="", action=action, command=command, changed=changed, secrets=lambda: context.secrets)

    with sandboxes.rehearsing(spec) as sandbox:
        network = RefusingProxy(sandbox.listener, sandbox.ended)
        process.start_in(sandbox)
        with changed:
            while not cancelled.is_set() and not process.has_ended:
                changed.wait(CANCEL_POLL_SECONDS)
        sandbox.close()
        overlays = OverlayChanges(backend.workspace(run.id, mounted).tree, backend.rehearsal_layers(run.id, mounted))
        changed_paths = list(itertools.takewhile(lambda _: not cancelled.is_set(), overlays.changed_paths()))
        changes = _describe_changes(overlays, most_harmful(changed_paths, MAX_CHANGES), context.secrets)

    caveats = _caveats(process, network, overlays, context)
    return Rehearsal(
        exit_code=None if process.timed_out else process.exit_code,
        output=decode(process.take_unread(OUTPUT_BYTES)),
        changes=changes,
        has_more_changes=len(changed_paths) > MAX_CHANGES,
        counts=counts_of(changed_paths),
        partial=caveats,
    )


def _command_without_credentials(run: Run, action: Action, context: CommandContext) -> Command:
    tty = bool(action.tty)
    variables = replace(context, placeholders={}).variables(run, is_setup=False, tty=tty)
    workdir = action.workdir or WORKSPACE
    return Command(shell(action.script), workdir, variables, settings.REHEARSAL_SECONDS, OUTPUT_BYTES, tty)


def _caveats(process: Process, network: RefusingProxy, overlays: OverlayChanges, context: CommandContext) -> list[str]:
    """Return each reason why the real command may do more than its rehearsal shows."""
    caveats = []
    if network.destinations:
        caveats.append(f"It wanted the network ({network.summary}), which a rehearsal doesn't have.")
    if process.timed_out:
        caveats.append(f"It was still running after {settings.REHEARSAL_SECONDS} seconds, and was ended there.")
    if process.exit_code is None:
        caveats.append("Its sandbox ended first.")
    credential_names = [name for name in context.placeholders if not name.startswith("GIT_CONFIG")]
    if any(name in process.action.script for name in credential_names):
        caveats.append("It names a credential, which a rehearsal doesn't get.")
    if overlays.has_unlisted_folders:
        caveats.append("It changed a folder that is locked or too deep, so the files in there are not counted.")
    return caveats


def _describe_changes(overlays: OverlayChanges, listed: list[ChangedPath], secrets: Secrets) -> list[Change]:
    """Give each kind of change its own room for diffs, so that long deleted files don't crowd out an edit."""
    changes: list[Change] = []
    for _, of_one_kind in itertools.groupby(listed, key=lambda path_and_kind: path_and_kind[1]):
        differences = (overlays.difference(path, kind) for path, kind in of_one_kind)
        bytes_left = MAX_ALL_DIFF_BYTES - sum(len(change.diff) for change in changes)
        room = max(0, min(MAX_DIFF_BYTES, bytes_left))
        changes += describe(mask_differences(differences, secrets), room)
    return changes
