"""Which folders a sandbox gets, and which parts of them are read-only."""

import contextlib
import os
import stat
from dataclasses import replace
from pathlib import PurePosixPath

from sandgate_sandbox.bubblewrap import IN_MEMORY, Mount
from sandgate_sandbox.errors import UnprotectablePath
from sandgate_sandbox.folder_access import FolderAccess
from sandgate_sandbox.git_view import GIT_VIEWS, Bind
from sandgate_sandbox.layout import Layout
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.mount_tables import mount_points, owner_mount_point
from sandgate_sandbox.places import HOME, INSTALLED, WORKSPACE
from sandgate_sandbox.untrusted_files import opened


def mounts_for(layout: Layout, access: FolderAccess, owner: str, handles: contextlib.ExitStack) -> list[Mount]:
    """Return the mounts of a new sandbox. Their sources stay open until `handles` is closed."""
    if access.protected and not access.is_rehearsal:
        layout.stubs.make(layout.direct_sources, layout.user)
    if layout.git_views:
        _make_git_mount_point(layout)
    run_folders = [
        (layout.workspace, WORKSPACE, access.may_write),
        (layout.installed, INSTALLED, access.is_setup),
        (layout.installed, owner_mount_point(owner), False),
    ]
    # In a shared home, the agent could plant a git hook or a shell profile for the escalated command.
    if not access.is_sibling:
        run_folders.append((layout.home, HOME, True))
    mounts = []
    for source, target, is_writable in run_folders:
        source_fd = handles.enter_context(opened(source, os.O_PATH))
        mounts.append(Mount(source_fd, target, is_writable))
    mounts += workspace_mounts(layout, access, handles)
    return _with_overlays(layout, mounts) if access.is_rehearsal else mounts


def _make_git_mount_point(layout: Layout) -> None:
    if layout.project:  # a person's own folder is left as it was
        layout.stubs.make([layout.project], layout.user, [GIT_VIEWS])
    LocalTree(layout.workspace, layout.user).make_folder(GIT_VIEWS)


def _with_overlays(layout: Layout, mounts: list[Mount]) -> list[Mount]:
    """Return a rehearsal's mounts, in which no real folder stays writable.

    Any other writable mount is the parent of a protected path, mounted only to keep it in place, and is left out.
    """
    layout.make_overlays()
    overlays = {HOME: IN_MEMORY}
    for place, folder in layout.overlays.items():
        overlays[str(PurePosixPath(WORKSPACE, place))] = str(folder)
    kept = []
    for mount in mounts:
        if not mount.writable:
            kept.append(mount)
        elif mount.target in overlays:
            kept.append(replace(mount, overlay=overlays[mount.target]))
    return kept


def protected_among(mounts: list[Mount]) -> list[str]:
    """Return the read-only paths in the workspace, relative to it."""
    inside = [mount for mount in mounts if mount.target.startswith(f"{WORKSPACE}/")]
    paths = [mount.target.removeprefix(f"{WORKSPACE}/") for mount in inside if not mount.writable]
    return [path for path in paths if not path.startswith(f"{GIT_VIEWS}/")]


def are_in_place(layout: Layout, access: FolderAccess, pid: int) -> bool:
    """Return whether the process has every mount that the workspace needs now.

    Comparing inode numbers isn't enough: `rm -rf .git; git init` often gets the same one back.
    """
    try:
        with contextlib.ExitStack() as handles:
            needed = workspace_mounts(layout, access, handles)
            mounted = mount_points(pid)
    except (OSError, UnprotectablePath):
        return False
    return all(mounted.get(mount.target) == mount.writable for mount in needed)


def workspace_mounts(layout: Layout, access: FolderAccess, handles: contextlib.ExitStack) -> list[Mount]:
    """Return the mounts below /workspace, parents first, for the workspace as it is now."""
    tree = layout.tree
    is_writable = {name: access.may_write and each.is_writable for name, each in layout.host_folders.items()}
    source_fds: dict[str, int] = {}

    def open_source(path: str) -> bool:
        """Add the path to `source_fds`. Return False if it doesn't exist."""
        if path in source_fds:
            return True
        fd = tree.open_handle(path)
        if fd is None:
            return False
        handles.callback(os.close, fd)
        if stat.S_ISLNK(os.fstat(fd).st_mode):
            raise UnprotectablePath(
                f"{WORKSPACE}/{path} is a symbolic link or behind one, so it can't be protected. Only escalated "
                "commands can run until one of them replaces or removes the link."
            )
        source_fds[path] = fd
        return True

    for path in sorted(access.protected):
        read_only = [other for other in is_writable if not is_writable[other]]
        is_covered = any(PurePosixPath(path).is_relative_to(other) for other in read_only)
        if is_covered or not open_source(path):
            continue
        # A mount point can't be renamed, which stops `mv repo old; cp -r old repo` from freeing repo/.git.
        for parent in PurePosixPath(path).parents[:-1]:
            is_writable[str(parent)] = True
        is_writable[path] = False

    for path, bind in _git_binds(layout, access).items():
        fd = LocalTree(bind.source.parent).open_handle(bind.source.name)
        if fd is None:  # git has just removed it
            continue
        handles.callback(os.close, fd)
        if stat.S_ISLNK(os.fstat(fd).st_mode):
            raise UnprotectablePath(f"{WORKSPACE}/{path} was replaced by a symbolic link.")
        source_fds[path] = fd
        is_writable[path] = bind.is_writable

    mounts = []
    for path in sorted(is_writable):
        if open_source(path):
            mounts.append(Mount(source_fds[path], f"{WORKSPACE}/{path}", is_writable[path]))
    return mounts


def _git_binds(layout: Layout, access: FolderAccess) -> dict[str, Bind]:
    """A linked git folder is writable when a `.git` folder in the link's place would be, but never in setup.

    An admin has listed only the checkout, and whoever starts a run writes its setup, which no reviewer sees.
    """
    binds = {}
    for view in layout.git_views:
        is_direct = view.place == "." or layout.host_folders[view.place].is_writable
        is_protected = str(PurePosixPath(view.place, ".git")) in access.protected
        is_writable = access.may_write and is_direct and not is_protected and not access.is_setup
        binds.update(view.binds(is_writable=is_writable))
    return binds
