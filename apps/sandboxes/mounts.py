"""Which folders a bubblewrap sandbox gets, and which parts of them are read-only."""

import contextlib
import os
import stat
from dataclasses import replace
from pathlib import PurePosixPath

from apps.core.paths import INSTALLED, WORKSPACE, is_within, relative_path, workspace_path
from apps.policy.document import SandboxMode
from apps.sandboxes.mount_tables import worker_mark
from apps.sandboxes.programs import reachable
from apps.sandboxes.protocol import HARNESS, SandboxSpec, UnprotectablePath
from apps.sandboxes.run_folder import RunFolder
from apps.sandboxes.untrusted_files import opened
from sandgate_sandbox.bubblewrap import HOME, Mount


def mounts_for(spec: SandboxSpec, handles: contextlib.ExitStack) -> list[Mount]:
    folder = RunFolder(spec.run_id, spec.folders)
    if spec.harness:
        shared = {HARNESS: reachable(spec.harness), worker_mark(): folder.installed}
        return [Mount(handles.enter_context(opened(shared[each], os.O_PATH)), each, False) for each in shared]
    own = [
        (folder.workspace, WORKSPACE, spec.mode is not SandboxMode.READ_ONLY),
        (folder.installed, INSTALLED, spec.is_setup),
        (folder.installed, worker_mark(), False),
    ]
    # In a shared home, the agent could plant a git hook or a shell profile for the escalated command.
    if not spec.is_sibling:
        own.append((folder.home, HOME, True))
    mounts = [
        Mount(handles.enter_context(opened(source, os.O_PATH)), target, is_open) for source, target, is_open in own
    ]
    mounts += workspace_mounts(spec, handles)
    return _overlaid(folder, mounts) if spec.is_rehearsal else mounts


def _overlaid(folder: RunFolder, mounts: list[Mount]) -> list[Mount]:
    """No real folder stays writable. The parents of protected paths are mounts only to keep them in place."""
    folder.make_overlays()
    overlays = {HOME: "", **{workspace_path(place): str(path) for place, path in folder.overlays.items()}}
    kept = (mount for mount in mounts if not mount.writable or mount.target in overlays)
    return [replace(mount, overlay=overlays[mount.target]) if mount.writable else mount for mount in kept]


def workspace_mounts(spec: SandboxSpec, handles: contextlib.ExitStack) -> list[Mount]:
    """The mounts below /workspace, parents first, for the workspace as it is now."""
    tree = RunFolder(spec.run_id, spec.folders).tree
    may_write = spec.mode is not SandboxMode.READ_ONLY
    writable = {relative_path(each.path): may_write and each.mode == "direct" for each in spec.folders}
    pins: dict[str, int] = {}

    def pin(path: str) -> bool:
        if path not in pins and (fd := tree.pin(path)) is not None:
            handles.callback(os.close, fd)
            if stat.S_ISLNK(os.fstat(fd).st_mode):
                raise UnprotectablePath(
                    f"{WORKSPACE}/{path} is a symbolic link or behind one, so it can't be protected. Only escalated "
                    "commands can run until one of them replaces or removes the link."
                )
            pins[path] = fd
        return path in pins

    for path in sorted(spec.protected) if spec.mode is SandboxMode.WORKSPACE_WRITE else ():
        if not any(is_within(path, other) for other, is_open in writable.items() if not is_open) and pin(path):
            # A mount point can't be renamed, which stops `mv repo old; cp -r old repo` from freeing repo/.git.
            writable |= {str(parent): True for parent in PurePosixPath(path).parents[:-1]} | {path: False}
    return [Mount(pins[path], f"{WORKSPACE}/{path}", writable[path]) for path in sorted(writable) if pin(path)]
