"""`runs/<id>/` on a host: the only place where a run's content lies unsealed."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from django.conf import settings

from apps.core.paths import WORKSPACE
from apps.core.text import well_formed
from apps.sandboxes.protocol import OutputFile
from apps.sandboxes.untrusted_files import FOLDER, NO_LINKS, opened, pin, remove_tree, walk

# systemd leaves this range unassigned. It is wide enough that two runs drawing the same uid is remote.
SANDBOX_UIDS = range(1_879_048_192, 2_147_352_576)
REPOSITORY_DEPTH = 3
OUTPUT_DEPTH = 32


class RunFolder:
    def __init__(self, run_id: str) -> None:
        self.path: Path = settings.DATA.runs / run_id
        self.workspace = self.path / "workspace"
        self.home = self.path / "home"
        self.installed = self.path / "env"

    @property
    def uid(self) -> int | None:
        """The run's own user, or None if sandboxes run as the server's."""
        return self.path.stat().st_uid if os.geteuid() == 0 else None

    def create(self, files: Iterable[tuple[str, Iterable[bytes]]]) -> None:
        """No sandbox has seen the folder yet, so it holds no links."""
        self.remove()
        self.path.mkdir(mode=0o700)
        for folder in (self.workspace / "outputs", self.home, self.installed):
            folder.mkdir(parents=True)
        for path, chunks in files:
            target = self.workspace / PurePosixPath(path).relative_to(WORKSPACE)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as file:
                file.writelines(chunks)
        if os.geteuid() == 0:
            taken = {folder.stat().st_uid for folder in settings.DATA.runs.iterdir() if folder.exists()}
            while (uid := secrets.choice(SANDBOX_UIDS)) in taken:
                continue
            for made in (*self.path.rglob("*"), self.path):
                os.chown(made, uid, uid)

    def remove(self) -> None:
        remove_tree(self.path)

    def repositories(self) -> list[str]:
        """The folders below the workspace's top that hold a `.git`, relative to it."""
        found: set[str] = set()
        with opened(self.path, FOLDER) as top:
            for depth in range(2, REPOSITORY_DEPTH + 2):
                paths = (path for path, _, name in walk(top, "workspace", depth) if name == ".git")
                found.update(str(PurePosixPath(path).parent.relative_to("workspace")) for path in paths)
        return sorted(path for path in found - {"."} if well_formed(path) == path)

    @contextlib.contextmanager
    def pinned(self, paths: Iterable[str]) -> Iterator[dict[str, int]]:
        """Open handles on those of the workspace's `paths` that exist."""
        with contextlib.ExitStack() as stack:
            handles = {}
            for path in paths:
                if (fd := pin(self.workspace, path)) is not None:
                    stack.callback(os.close, fd)
                    handles[path] = fd
            yield handles

    def outputs(self) -> Iterator[OutputFile]:
        with opened(self.workspace, os.O_PATH) as workspace:
            for relative, parent, name in walk(workspace, "outputs", OUTPUT_DEPTH):
                path = well_formed(f"{WORKSPACE}/{relative}")
                try:
                    # Without O_NONBLOCK, opening a named pipe would wait for ever.
                    fd = os.open(name, os.O_RDONLY | os.O_NONBLOCK | NO_LINKS, dir_fd=parent)
                except OSError:
                    yield OutputFile(path, 0, "", None)
                    continue
                status = os.fstat(fd)
                if not stat.S_ISREG(status.st_mode):
                    os.close(fd)
                    yield OutputFile(path, 0, "", None)
                    continue
                version = f"{status.st_ino}:{status.st_size}:{status.st_ctime_ns}"
                with open(fd, "rb") as content:
                    yield OutputFile(path, status.st_size, version, content)
