"""Pinning the files that a command names or would run, and holding the run still until it has run."""

from apps.approvals.models import Approval, Evidence
from apps.approvals.shapes import Change, PinnedFiles
from apps.backends.catalog import KINDS, Place
from apps.core.paths import WORKSPACE
from apps.core.text import decode
from apps.policy.actions import Action, ActionKind, Pin
from apps.vault.selectors import known_secrets
from apps.worker.calls.context import BASE_VARIABLES
from apps.worker.host.lease import Lease
from apps.worker.review.pinning.files import SandboxFiles
from apps.worker.review.pinning.pins import pins_of
from apps.worker.workspace.baseline import FILE, Difference, Version
from apps.worker.workspace.changes import describe
from sandgate_sandbox.places import HOME

MAX_HASHED_BYTES = 64 * 2**20  # for one command. Past that, a file's inode, size and time stand for its content.
MAX_FETCHED_BYTES = 2**20  # the same from another machine, since the run is locked meanwhile


class WorkspaceInspector:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    def pin(self, action: Action, replaced: Approval | None = None) -> tuple[Action, PinnedFiles]:
        run = self._lease.run
        if not action.script:
            return action, PinnedFiles()
        backend = self._lease.sandboxes.backend
        areas = {WORKSPACE: backend.workspace(run.id, run.environment.mounted).tree}
        if not action.escalated:  # an escalated command gets an empty home
            areas[HOME] = backend.areas(run.id)["home"]
        room = MAX_HASHED_BYTES if KINDS[run.backend].place is Place.WORKER else MAX_FETCHED_BYTES
        pins, texts = pins_of(action, SandboxFiles(areas, room), BASE_VARIABLES | run.environment.variables)
        mask = known_secrets(run.project_id).mask
        files = PinnedFiles(texts={path: decode(mask(text)) for path, text in texts.items()})
        if replaced:
            files.changes = _changes_since(replaced, pins, files)
        return action.model_copy(update={"pins": pins or None}), files

    def freeze(self, action: Action) -> None:
        """Typed input needs its receiver running, and during setup there is no agent yet."""
        if action.kind is ActionKind.COMMAND:
            self._lease.sandboxes.freeze.begin(self._lease)


def _changes_since(replaced: Approval, pins: list[Pin], files: PinnedFiles) -> list[Change]:
    evidence = Evidence.objects.filter(approval=replaced).first()
    before = [pin for pin in replaced.action.pins or [] if not pin.gap]
    after = [pin for pin in pins if not pin.gap]
    sides = [(before, evidence.files.texts if evidence else {}), (after, files.texts)]
    old, new = (
        {pin.path: Version(FILE, texts[pin.path].encode() if pin.path in texts else None) for pin in each}
        for each, texts in sides
    )
    paths = sorted({pin.path for pin in set(before) ^ set(after)})
    changes = describe(Difference(path, old.get(path), new.get(path)) for path in paths)
    return [
        each
        if each.added_lines or each.removed_lines
        else each.model_copy(update={"diff": "", "note": "Its change can't be shown as text."})
        for each in changes
    ]
