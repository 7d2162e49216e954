"""`runs/<id>/` on a host: the only place where a run's content lies unsealed."""

import contextlib
import itertools
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from django.conf import settings

from apps.core.paths import INSTALLED, WORKSPACE, relative_path
from apps.core.text import well_formed
from apps.environments.shapes import Folder
from apps.sandboxes.host_folders import Placeholders, check_mountable, direct_owner
from apps.sandboxes.protocol import OutputFile
from apps.sandboxes.tree import Tree
from apps.sandboxes.untrusted_files import NO_LINKS, disk_bytes, opened, remove_tree, walk
from sandgate_sandbox.bubblewrap import User

# systemd leaves this range unassigned. It is wide enough that two runs drawing the same id is remote.
SANDBOX_IDS = range(1_879_048_192, 2_147_352_576)
OUTPUT_DEPTH = 32


class RunFolder:
    def __init__(self, run_id: str, mounted: Sequence[Folder] = ()) -> None:
        self.path: Path = settings.DATA.runs.resolve() / run_id
        self.workspace = self.path / "workspace"
        self.home = self.path / "home"
        self.installed = self.path / "env"
        self.baseline = self.path / "baseline"
        self.rehearsal = self.path / "rehearsal"
        self.placeholders = Placeholders(self.path / "placeholders")
        self._mounted = mounted

    @property
    def user(self) -> User | None:
        """None if sandboxes run as the server's user."""
        if os.geteuid() != 0:
            return None
        status = self.workspace.stat()
        return User(status.st_uid, status.st_gid, self.path.stat().st_gid)

    @property
    def tree(self) -> Tree:
        """The workspace as a sandbox sees it."""
        return Tree(self.workspace, self.user, {relative_path(each.path): Path(each.source) for each in self._mounted})

    @property
    def areas(self) -> dict[str, Tree]:
        theirs = {"workspace": self.workspace, "home": self.home, "env": self.installed}
        return {name: Tree(path, self.user) for name, path in theirs.items()} | {"baseline": Tree(self.baseline)}

    @property
    def placement(self) -> int | None:
        try:
            return int((self.path / "placement").read_text())
        except (FileNotFoundError, ValueError):
            return 0 if self.workspace.exists() else None

    def mark_placed(self, placement: int) -> None:
        (self.path / "placement").write_text(str(placement))

    def disk_bytes(self) -> int:
        return sum(disk_bytes(folder) for folder in (self.workspace, self.home, self.installed))

    def create(self) -> None:
        self.remove()
        self.path.mkdir(mode=0o700)
        self.baseline.mkdir(mode=0o700)
        shared = (self.workspace, self.home, self.installed)
        for folder in shared:
            folder.mkdir()
        if os.geteuid() == 0:
            run_gid = _unused_id()
            for folder in shared:
                os.chown(folder, *direct_owner(self._mounted) or (run_gid, run_gid))
            # A direct mount's owner is a person on this machine, so owning the files must not be enough to get in.
            os.chown(self.path, 0, run_gid)
            self.path.chmod(0o710)
        for each in self._mounted:
            check_mountable(each, self.user)
        _make_virtual_environment(Tree(self.installed, self.user))

    @property
    def overlays(self) -> dict[str, Path]:
        """A rehearsal's folder for each writable place in the workspace."""
        places = [".", *(relative_path(each.path) for each in self._mounted if each.mode == "direct")]
        return {place: self.rehearsal / str(number) for number, place in enumerate(places)}

    def make_overlays(self) -> None:
        remove_tree(self.rehearsal)
        self.rehearsal.mkdir()
        if user := self.user:
            os.chown(self.rehearsal, user.uid, user.gid)
        for folder, name in itertools.product(self.overlays.values(), ("upper", "work")):
            Tree(self.rehearsal, user).make_folder(f"{folder.name}/{name}")

    def remove(self) -> None:
        self.placeholders.remove()
        (self.path / "placement").unlink(missing_ok=True)
        remove_tree(self.path)

    def outputs(self) -> Iterator[OutputFile]:
        with opened(self.workspace, os.O_PATH) as workspace:
            for relative, parent, name in walk(workspace, "outputs", OUTPUT_DEPTH):
                path = well_formed(f"{WORKSPACE}/{relative}")
                try:
                    # Without O_NONBLOCK, opening a named pipe would wait for ever.
                    fd = os.open(name, os.O_RDONLY | os.O_NONBLOCK | NO_LINKS, dir_fd=parent)
                except OSError:
                    yield OutputFile(path, 0, "", 0, None)
                    continue
                status = os.fstat(fd)
                if not stat.S_ISREG(status.st_mode):
                    os.close(fd)
                    yield OutputFile(path, 0, "", 0, None)
                    continue
                version = f"{status.st_ino}:{status.st_size}:{status.st_ctime_ns}"
                with open(fd, "rb") as content:
                    yield OutputFile(path, status.st_size, version, status.st_mtime_ns, content)


def _unused_id() -> int:
    taken = set()
    for folder in settings.DATA.runs.iterdir():
        with contextlib.suppress(FileNotFoundError):
            taken.add(folder.stat().st_gid)
    while (chosen := secrets.choice(SANDBOX_IDS)) in taken:
        continue
    return chosen


def _make_virtual_environment(installed: Tree) -> None:
    """What `python -m venv --system-site-packages` would make, without starting a process."""
    python = shutil.which("python3", path="/usr/local/bin:/usr/bin") or "/usr/bin/python3"
    config = f"home = {PurePosixPath(python).parent}\ninclude-system-site-packages = true\n"
    installed.write("pyvenv.cfg", [config.encode()])
    for version in ("", "3"):
        installed.link(f"bin/python{version}", python)
        pip = f'#!/bin/sh\nexec {INSTALLED}/bin/python3 -m pip "$@"\n'
        installed.write(f"bin/pip{version}", [pip.encode()], is_executable=True)
