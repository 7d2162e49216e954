"""The folders of one run on a machine that starts its sandboxes."""

from __future__ import annotations

import contextlib
import itertools
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sandgate_sandbox.bubblewrap import User
from sandgate_sandbox.host_folders import Placeholders, check_mountable, direct_owner
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.places import INSTALLED
from sandgate_sandbox.tree import Tree
from sandgate_sandbox.untrusted_files import remove_tree

# systemd leaves this range unassigned. It is wide enough that two runs drawing the same id is remote.
SANDBOX_IDS = range(1_879_048_192, 2_147_352_576)


@dataclass(frozen=True)
class Graft:
    """One of the machine's own folders, mounted in the workspace."""

    source: Path
    is_writable: bool


class Layout:
    def __init__(self, path: Path, grafts: Mapping[str, Graft], project: Path | None = None) -> None:
        """A `project` is someone's own folder, and serves as the whole workspace."""
        self.path, self.grafts, self.project = path, grafts, project
        self.workspace = project or path / "workspace"
        self.home = path / "home"
        self.installed = path / "env"
        self.rehearsal = path / "rehearsal"
        self.placeholders = Placeholders(path / "placeholders")

    @property
    def user(self) -> User | None:
        """None if sandboxes run as this process's user."""
        if os.geteuid() != 0:
            return None
        status = self.home.stat()
        return User(status.st_uid, status.st_gid, self.path.stat().st_gid)

    @property
    def tree(self) -> LocalTree:
        """The workspace as a sandbox sees it."""
        return LocalTree(self.workspace, self.user, {name: each.source for name, each in self.grafts.items()})

    @property
    def direct_sources(self) -> list[Path]:
        return [*filter(None, [self.project]), *(each.source for each in self.grafts.values() if each.is_writable)]

    @property
    def overlays(self) -> dict[str, Path]:
        """A rehearsal's folder for each writable place in the workspace."""
        places = [".", *(name for name, each in self.grafts.items() if each.is_writable)]
        return {place: self.rehearsal / str(number) for number, place in enumerate(places)}

    @property
    def upper_layers(self) -> dict[str, Tree]:
        return {place: LocalTree(path / "upper") for place, path in self.overlays.items()}

    def make(self, python: str) -> None:
        """`python` is the interpreter's path inside its sandboxes."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        shared = [self.home, self.installed, *[self.workspace] * (not self.project)]
        owner = direct_owner(self.direct_sources) if os.geteuid() == 0 else None
        for folder in shared:
            folder.mkdir()
        if os.geteuid() == 0:
            run_gid = _unused_id(self.path.parent)
            for folder in shared:
                os.chown(folder, *owner or (run_gid, run_gid))
            # A direct mount's owner is a person on this machine, so owning the files must not be enough to get in.
            os.chown(self.path, 0, run_gid)
            self.path.chmod(0o710)
        for source in (*filter(None, [self.project]), *(each.source for each in self.grafts.values())):
            check_mountable(source, self.user)
        make_virtual_environment(LocalTree(self.installed, self.user), python)

    def make_overlays(self) -> None:
        remove_tree(self.rehearsal)
        self.rehearsal.mkdir()
        if user := self.user:
            os.chown(self.rehearsal, user.uid, user.gid)
        for folder, name in itertools.product(self.overlays.values(), ("upper", "work")):
            LocalTree(self.rehearsal, user).make_folder(f"{folder.name}/{name}")


def _unused_id(parent: Path) -> int:
    taken = set()
    for folder in parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            taken.add(folder.stat().st_gid)
    while (chosen := secrets.choice(SANDBOX_IDS)) in taken:
        continue
    return chosen


def make_virtual_environment(installed: Tree, python: str, place: str = INSTALLED) -> None:
    """What `python -m venv --system-site-packages` would make, without starting a process."""
    config = f"home = {PurePosixPath(python).parent}\ninclude-system-site-packages = true\n"
    installed.write("pyvenv.cfg", [config.encode()])
    for version in ("", "3"):
        installed.link(f"bin/python{version}", python)
        pip = f'#!/bin/sh\nexec "{place}/bin/python3" -m pip "$@"\n'
        installed.write(f"bin/pip{version}", [pip.encode()], is_executable=True)
