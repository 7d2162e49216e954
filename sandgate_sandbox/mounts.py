"""Which folders a sandbox gets, and which parts of them are read-only."""

import contextlib
import os
import stat
from dataclasses import replace
from pathlib import PurePosixPath

from sandgate_sandbox.bubblewrap import Mount
from sandgate_sandbox.errors import UnprotectablePath
from sandgate_sandbox.layout import Layout
from sandgate_sandbox.mount_tables import mark_of, mount_points
from sandgate_sandbox.places import HOME, INSTALLED, WORKSPACE
from sandgate_sandbox.plan import Plan
from sandgate_sandbox.untrusted_files import opened


def mounts_for(folder: Layout, plan: Plan, owner: str, handles: contextlib.ExitStack) -> list[Mount]:
    if plan.protected and not plan.is_rehearsal:
        folder.placeholders.make(folder.direct_sources, folder.user)
    own = [
        (folder.workspace, WORKSPACE, plan.may_write),
        (folder.installed, INSTALLED, plan.is_setup),
        (folder.installed, mark_of(owner), False),
    ]
    # In a shared home, the agent could plant a git hook or a shell profile for the escalated command.
    if not plan.is_sibling:
        own.append((folder.home, HOME, True))
    mounts = [
        Mount(handles.enter_context(opened(source, os.O_PATH)), target, is_open) for source, target, is_open in own
    ]
    mounts += workspace_mounts(folder, plan, handles)
    return _overlaid(folder, mounts) if plan.is_rehearsal else mounts


def _overlaid(folder: Layout, mounts: list[Mount]) -> list[Mount]:
    """No real folder stays writable. The parents of protected paths are mounts only to keep them in place."""
    folder.make_overlays()
    overlays = {
        HOME: "",
        **{str(PurePosixPath(WORKSPACE, place)): str(path) for place, path in folder.overlays.items()},
    }
    kept = (mount for mount in mounts if not mount.writable or mount.target in overlays)
    return [replace(mount, overlay=overlays[mount.target]) if mount.writable else mount for mount in kept]


def protected_among(mounts: list[Mount]) -> list[str]:
    inside = [mount for mount in mounts if mount.target.startswith(f"{WORKSPACE}/")]
    return [mount.target.removeprefix(f"{WORKSPACE}/") for mount in inside if not mount.writable]


def are_in_place(folder: Layout, plan: Plan, pid: int) -> bool:
    """Comparing inode numbers isn't enough: `rm -rf .git; git init` often gets the same one back."""
    try:
        with contextlib.ExitStack() as handles:
            needed, mounted = workspace_mounts(folder, plan, handles), mount_points(pid)
    except (OSError, UnprotectablePath):
        return False
    return all(mounted.get(mount.target) == mount.writable for mount in needed)


def workspace_mounts(folder: Layout, plan: Plan, handles: contextlib.ExitStack) -> list[Mount]:
    """The mounts below /workspace, parents first, for the workspace as it is now."""
    tree = folder.tree
    writable = {name: plan.may_write and each.is_writable for name, each in folder.grafts.items()}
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

    for path in sorted(plan.protected):
        closed = [other for other, is_open in writable.items() if not is_open]
        if not any(map(PurePosixPath(path).is_relative_to, closed)) and pin(path):
            # A mount point can't be renamed, which stops `mv repo old; cp -r old repo` from freeing repo/.git.
            writable |= {str(parent): True for parent in PurePosixPath(path).parents[:-1]} | {path: False}
    return [Mount(pins[path], f"{WORKSPACE}/{path}", writable[path]) for path in sorted(writable) if pin(path)]
