"""Pinning the files that a command names, and holding the run still from their last check until it has run."""

import contextlib
import hashlib
import posixpath

from apps.approvals.models import Approval, Evidence
from apps.approvals.shapes import Change, PinnedFiles
from apps.backends.catalog import KINDS, Place
from apps.core.paths import WORKSPACE, is_within
from apps.core.text import decode, well_formed
from apps.execution.lease import Lease
from apps.execution.workspace.baseline import FILE, Difference, Version
from apps.execution.workspace.changes import describe
from apps.policy.actions import Action, ActionKind, Pin
from apps.policy.shell.named_files import named_paths
from apps.vault.selectors import known_secrets
from sandgate_sandbox.tree import Node, Tree

MAX_HASHED_BYTES = 64 * 2**20  # for one command. Past that, a file's inode, size and time stand for its content.
MAX_FETCHED_BYTES = 2**20  # the same from another machine, since the run is locked meanwhile
MAX_TEXT_BYTES, MAX_ALL_TEXT_BYTES = 200_000, 500_000
MAX_LINK_HOPS = 40


class WorkspaceInspector:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    def pin(self, action: Action, replaced: Approval | None = None) -> tuple[Action, PinnedFiles]:
        run = self._lease.run
        if not action.script:
            return action, PinnedFiles()
        room = MAX_HASHED_BYTES if KINDS[run.backend].place is Place.WORKER else MAX_FETCHED_BYTES
        reader = _Reader(self._lease.sandboxes.backend.workspace(run.id, run.environment.mounted).tree, room)
        pins = list(filter(None, map(reader.pin, named_paths(action.script, action.workdir or WORKSPACE))))
        mask = known_secrets(run.project_id).mask
        files = PinnedFiles(texts={path: decode(mask(text)) for path, text in reader.texts.items()})
        if replaced:
            files.changes = _changes_since(replaced, pins, files)
        return action.model_copy(update={"pins": pins or None}), files

    def freeze(self, action: Action) -> None:
        """Typed input needs its receiver running, and during setup there is no agent yet."""
        if action.kind is ActionKind.COMMAND:
            self._lease.sandboxes.freeze(self._lease)


class _Reader:
    def __init__(self, tree: Tree, hash_room: int) -> None:
        self.texts: dict[str, bytes] = {}
        self._tree = tree
        self._hash_room, self._text_room = hash_room, MAX_ALL_TEXT_BYTES

    def pin(self, path: str) -> Pin | None:
        target, node = self._resolve(path)
        if "/../" in f"/{path}" and target == posixpath.normpath(posixpath.join(WORKSPACE, path)):
            return None  # no link is involved, so its plain name stands for it
        if not is_within(target, WORKSPACE):
            return Pin(path=path, fingerprint="a link out of the workspace", target=well_formed(target))
        if node is None or node.is_folder:
            return None
        status = node.status
        fingerprint = f"unread:{status.st_ino}:{status.st_size}:{status.st_ctime_ns}"
        if status.st_size <= self._hash_room:
            with contextlib.suppress(OSError), self._tree.reading(node.path) as file:
                content = file.read(status.st_size + 1)
                self._hash_room -= len(content)
                fingerprint = f"sha256:{hashlib.sha256(content).hexdigest()}"
                if len(content) <= min(MAX_TEXT_BYTES, self._text_room) and b"\0" not in content:
                    self.texts[path], self._text_room = content, self._text_room - len(content)
        return Pin(
            path=path,
            fingerprint=fingerprint,
            size=status.st_size,
            target="" if node.path == path else well_formed(target),
        )

    def _resolve(self, path: str) -> tuple[str, Node | None]:
        """Follows links as the sandbox would, by their text, and only as far as they stay in the workspace."""
        here, ahead, hops, node = WORKSPACE, path.split("/")[::-1], 0, None
        while ahead and hops <= MAX_LINK_HOPS:
            here, node = posixpath.normpath(posixpath.join(here, ahead.pop())), None
            if here in ("/", WORKSPACE):
                continue
            if not is_within(here, WORKSPACE):
                return posixpath.normpath(posixpath.join(here, *ahead[::-1])), None
            if (node := self._tree.node(here.removeprefix(f"{WORKSPACE}/"))) is None:
                break
            with contextlib.suppress(OSError):
                if node.is_link:
                    target = self._tree.target_of(node.path)
                    here, hops = "/" if target.startswith("/") else posixpath.dirname(here), hops + 1
                    ahead += filter(None, target.split("/")[::-1])
                    node = None
        return (here, node) if here != "/" else (WORKSPACE, None)


def _changes_since(replaced: Approval, pins: list[Pin], files: PinnedFiles) -> list[Change]:
    evidence = Evidence.objects.filter(approval=replaced).first()
    sides = [(replaced.action.pins or [], evidence.files.texts if evidence else {}), (pins, files.texts)]
    old, new = (
        {pin.path: Version(FILE, texts[pin.path].encode() if pin.path in texts else None) for pin in each}
        for each, texts in sides
    )
    paths = sorted({pin.path for pin in set(pins) ^ set(replaced.action.pins or [])})
    changes = describe(Difference(path, old.get(path), new.get(path)) for path in paths)
    return [
        each
        if each.added_lines or each.removed_lines
        else each.model_copy(update={"diff": "", "note": "Its change can't be shown as text."})
        for each in changes
    ]
