"""Pinning the files that a command names or would run, and freezing the run so that they stay as approved."""

from apps.approvals.diffs.changes import describe
from apps.approvals.diffs.versions import FILE_MODE, Difference, Version
from apps.approvals.models import Approval, Evidence
from apps.approvals.shapes import Change, PinnedFiles
from apps.backends.catalog import KINDS, Place
from apps.backends.toolchains import toolchains_of
from apps.core.text import decode
from apps.egress.credentials import placeholders_by_variable
from apps.policy.actions import Action, ActionKind, Pin
from apps.vault.masking import known_secrets, own_secrets
from apps.worker.calls.variables import BASE_VARIABLES, path_for
from apps.worker.host.lease import Lease
from apps.worker.review.pinning.files import SandboxFiles
from apps.worker.review.pinning.pins import pins_of
from sandgate_sandbox.places import HOME, WORKSPACE

MAX_HASHED_BYTES = 64 * 2**20  # for one command. Past that, a file's inode, size and time stand for its content.
MAX_FETCHED_BYTES = 2**20  # the limit for files on another machine is lower, since the run is locked meanwhile


class WorkspaceInspector:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    def pin(self, action: Action, replaced: Approval | None = None) -> tuple[Action, PinnedFiles]:
        """Return the action with its pins, and the files to show. `replaced` is an earlier request to compare with."""
        run = self._lease.run
        if not action.script:
            return action, PinnedFiles()
        backend = self._lease.sandboxes.backend
        areas = {WORKSPACE: backend.workspace(run.id, run.environment.mounted).tree}
        if not action.escalated:  # an escalated command gets an empty home
            areas[HOME] = backend.areas(run.id)["home"]
        max_bytes = MAX_HASHED_BYTES if KINDS[run.backend].place is Place.WORKER else MAX_FETCHED_BYTES
        variables = BASE_VARIABLES | run.environment.variables | {"PATH": path_for(run.environment, toolchains_of(run))}
        # An owner names their own credentials' variables, and a placeholder can be a file's name as any value can.
        variables |= placeholders_by_variable(run)
        pins, texts = pins_of(action, SandboxFiles(areas, max_bytes), variables)
        secrets = known_secrets(run.project_id, run.owner_id)
        files = PinnedFiles(texts={path: decode(secrets.mask(text)) for path, text in texts.items()})
        own = own_secrets(run.project_id, run.owner_id)
        masked_paths = {path for path, text in texts.items() if own.mask(text) != text}
        pins = [pin.model_copy(update={"is_owner_masked": pin.path in masked_paths}) for pin in pins]
        if replaced:
            files.changes = _changes_since(replaced, pins, files)
        return action.model_copy(update={"pins": pins or None}), files

    def freeze(self, action: Action) -> None:
        """Freeze the run only for a command. Typed input needs its receiver running, and setup has no agent yet."""
        if action.kind is ActionKind.COMMAND:
            self._lease.sandboxes.freeze.begin(self._lease)


def _changes_since(replaced: Approval, pins: list[Pin], files: PinnedFiles) -> list[Change]:
    """Describe how the pinned files differ from those of the request that this one replaces."""
    evidence = Evidence.objects.filter(approval=replaced).first()
    old_pins = [pin for pin in replaced.action.pins or [] if not pin.gap]
    new_pins = [pin for pin in pins if not pin.gap]
    old = _versions_by_path(old_pins, evidence.files.texts if evidence else {})
    new = _versions_by_path(new_pins, files.texts)
    changed_paths = sorted({pin.path for pin in set(old_pins) ^ set(new_pins)})
    changes = describe(Difference(path, old.get(path), new.get(path)) for path in changed_paths)
    for change in changes:
        if not change.added_lines and not change.removed_lines:
            change.diff = ""
            change.note = "Its change can't be shown as text."
    return changes


def _versions_by_path(pins: list[Pin], texts: dict[str, str]) -> dict[str, Version]:
    versions = {}
    for pin in pins:
        content = texts[pin.path].encode() if pin.path in texts else None
        versions[pin.path] = Version(FILE_MODE, content)
    return versions
