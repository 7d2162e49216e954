"""The folders of one run on a machine that starts its sandboxes."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sandgate_sandbox.bubblewrap import User
from sandgate_sandbox.git_view import GitView, usable_link
from sandgate_sandbox.host_folders import StubFolders, check_mountable, direct_owner
from sandgate_sandbox.linked_git import BrokenLink
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.places import INSTALLED
from sandgate_sandbox.tree import Tree
from sandgate_sandbox.untrusted_files import remove_tree

# systemd leaves this range unassigned. It is so wide that two runs are unlikely to draw the same id.
SANDBOX_IDS = range(1_879_048_192, 2_147_352_576)


@dataclass(frozen=True)
class HostFolder:
    """One of the machine's own folders, mounted in the workspace."""

    source: Path
    is_writable: bool


class Layout:
    def __init__(self, path: Path, host_folders: Mapping[str, HostFolder], project: Path | None = None) -> None:
        """`host_folders` are named by their place in the workspace.

        A `project` is someone's own folder, and serves as the whole workspace.
        """
        self.path = path
        self.host_folders = host_folders
        self.project = project
        self.workspace = project or path / "workspace"
        self.home = path / "home"
        self.installed = path / "env"
        self.rehearsal = path / "rehearsal"
        self.stubs = StubFolders(path / "placeholders")

    @property
    def user(self) -> User | None:
        """The user that the run's sandboxes run as, or None if that is this process's user."""
        if os.geteuid() != 0:
            return None
        status = self.home.stat()
        return User(status.st_uid, status.st_gid, self.path.stat().st_gid)

    @property
    def tree(self) -> LocalTree:
        """The workspace as a sandbox sees it."""
        return LocalTree(self.workspace, self.user, self.host_sources, self.git_sources)

    @property
    def git_views(self) -> list[GitView]:
        """An up-to-date view for each of the machine's folders that is a linked worktree or a submodule's checkout."""
        sources = {".": self.project} if self.project else self.host_sources
        views = []
        for number, (place, source) in enumerate(sources.items()):
            with contextlib.suppress(BrokenLink):
                if link := usable_link(source, self.user):
                    views.append(GitView(link, place, number, self.path / "git", self.user))
        for view in views:
            view.refresh()
        return views

    @property
    def git_sources(self) -> dict[str, Path]:
        """What an escalated command sees of linked git folders, by its path in the workspace."""
        return {path: bind.source for view in self.git_views for path, bind in view.binds(is_writable=True).items()}

    @property
    def host_sources(self) -> dict[str, Path]:
        return {name: each.source for name, each in self.host_folders.items()}

    @property
    def direct_sources(self) -> list[Path]:
        """The machine's own folders that a sandbox may write to."""
        sources = [self.project] if self.project else []
        return sources + [each.source for each in self.host_folders.values() if each.is_writable]

    @property
    def overlays(self) -> dict[str, Path]:
        """A rehearsal's folder for each writable place in the workspace."""
        places = [".", *(name for name, each in self.host_folders.items() if each.is_writable)]
        for view in self.git_views:
            if view.place in places:
                places += [path for path, bind in view.binds(is_writable=True).items() if bind.is_writable]
        return {place: self.rehearsal / str(number) for number, place in enumerate(places)}

    @property
    def upper_layers(self) -> dict[str, Tree]:
        return {place: LocalTree(path / "upper") for place, path in self.overlays.items()}

    def make(self, python: str) -> None:
        """Make the folders. `python` is the interpreter's path inside the run's sandboxes."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        shared = [self.home, self.installed]
        if not self.project:
            shared.append(self.workspace)
        is_root = os.geteuid() == 0
        owner = direct_owner(self.direct_sources) if is_root else None
        for folder in shared:
            folder.mkdir()
        if is_root:
            self._set_owners(shared, owner)
        if self.project:
            check_mountable(self.project, self.user)
        for source in self.host_sources.values():
            check_mountable(source, self.user)
        make_virtual_environment(LocalTree(self.installed, self.user), python)

    def make_overlays(self) -> None:
        remove_tree(self.rehearsal)
        self.rehearsal.mkdir()
        if user := self.user:
            os.chown(self.rehearsal, user.uid, user.gid)
        tree = LocalTree(self.rehearsal, user)
        for folder in self.overlays.values():
            tree.make_folder(f"{folder.name}/upper")
            tree.make_folder(f"{folder.name}/work")

    def _set_owners(self, shared: list[Path], owner: tuple[int, int] | None) -> None:
        """Give the folders that sandboxes write to a user of the run's own, or the owner of its direct mounts."""
        run_gid = _unused_id(self.path.parent)
        uid, gid = owner or (run_gid, run_gid)
        for folder in shared:
            os.chown(folder, uid, gid)
        # A direct mount's owner is a person on this machine, so owning the files must not be enough to get in.
        os.chown(self.path, 0, run_gid)
        self.path.chmod(0o710)


def _unused_id(parent: Path) -> int:
    taken = set()
    for folder in parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            taken.add(folder.stat().st_gid)
    while True:
        chosen = secrets.choice(SANDBOX_IDS)
        if chosen not in taken:
            return chosen


def make_virtual_environment(installed: Tree, python: str, place: str = INSTALLED) -> None:
    """Make what `python -m venv --system-site-packages` would make, without starting a process."""
    config = f"home = {PurePosixPath(python).parent}\ninclude-system-site-packages = true\n"
    installed.write("pyvenv.cfg", [config.encode()])
    for version in ("", "3"):
        installed.link(f"bin/python{version}", python)
        pip = f'#!/bin/sh\nexec "{place}/bin/python3" -m pip "$@"\n'
        installed.write(f"bin/pip{version}", [pip.encode()], is_executable=True)
