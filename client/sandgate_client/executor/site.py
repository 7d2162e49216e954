"""This machine's side of one environment: its folders, and what confines its commands."""

import hashlib
import importlib.util
import os
import secrets
import shutil
import sys
from pathlib import Path

from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.places import WORKSPACE
from sandgate_sandbox.station.codex_confined import CodexConfined
from sandgate_sandbox.station.confinement import Confinement
from sandgate_sandbox.station.unconfined import Unconfined

ROOTS_TOOLS = "/opt/sandgate-tools/bin"  # where a server's set-up puts a newer bubblewrap than the system's


def default_state() -> Path:
    if os.name != "posix":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home(), "sandgate-executor")
    if os.geteuid() == 0:  # its sandboxes run as another user, who can't enter root's home
        return Path("/var/lib/sandgate-executor")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "sandgate-executor")


class Site:
    def __init__(self, state: Path, run_id: str, folder: Path | None, sandbox: str) -> None:
        state.mkdir(mode=0o711, parents=True, exist_ok=True)
        self._own, self._sandbox = state.resolve() / run_id, sandbox
        self._folder = folder and folder.resolve()
        if self._folder and not self._folder.is_dir():
            raise SandboxError(f"{folder} is not a folder")
        if self._folder and self._own.is_relative_to(self._folder):
            raise SandboxError(f"{folder} holds the executor's own files; choose one project's folder")
        self._record = self._own.with_suffix(".id")
        self._lock = self._own.with_suffix(".lock").open("w")
        self._project_lock: int | None = None
        _hold(self._lock.fileno(), "serves this environment")
        self.confinement = self._confine(self._folder)

    @property
    def workspace_id(self) -> str:
        """It tells the server whether these are the files that the run had before."""
        if not self._record.exists():
            self._record.write_text(secrets.token_hex(16))
        return self._record.read_text() + hashlib.sha256(os.fsencode(self.confinement.workspace)).hexdigest()[:32]

    def enter(self, directory: str) -> None:
        """The server names the workspace, but only `--folder` can open one of this machine's."""
        if directory != WORKSPACE:
            self._move_to(directory)
        if (project := self.confinement.project) and sys.platform != "win32" and self._project_lock is None:
            self._project_lock = os.open(project, os.O_RDONLY)
            _hold(self._project_lock, "works in this folder")

    def _move_to(self, directory: str) -> None:
        wanted = Path(directory).resolve()
        if not (self._folder and wanted.is_relative_to(self._folder) and wanted.is_dir()):
            raise SandboxError(
                f"the run asks for {directory}, which is not a folder inside the one that --folder names"
            )
        if wanted != self.confinement.workspace:
            self.confinement = self._confine(wanted)

    def erase(self) -> bool:
        if is_gone := self.confinement.erase():
            self._lock.close()
            for file in (self._record, self._own.with_suffix(".lock")):
                file.unlink(missing_ok=True)
        return is_gone

    def _confine(self, project: Path | None) -> Confinement:
        if self._sandbox == "none":
            if os.name != "posix":
                raise SandboxError("--unconfined is only for Linux and macOS")
            return Unconfined(self._own, project)
        if self._sandbox == "codex":
            return CodexConfined(self._own, project, _codex())
        if sys.platform != "linux":
            raise SandboxError("bubblewrap needs Linux")
        from sandgate_sandbox.station.bubblewrapped import Bubblewrapped

        path = os.pathsep.join([ROOTS_TOOLS, os.environ.get("PATH", os.defpath)])
        if (program := shutil.which(os.environ.get("SANDGATE_BWRAP") or "bwrap", path=path)) is None:
            raise SandboxError("bubblewrap is not installed; install the package bubblewrap, 0.11 or later")
        return Bubblewrapped(self._own, project, program)


def _codex() -> str:
    """The one whose options we know."""
    if (package := importlib.util.find_spec("codex_cli_bin")) is None or not package.origin:
        raise SandboxError("Codex's sandbox needs the optional extra: pip install 'sandgate-client[codex]'")
    return str(Path(package.origin).with_name("bin") / ("codex.exe" if os.name == "nt" else "codex"))


def _hold(fd: int, purpose: str) -> None:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        raise SandboxError(f"another executor on this machine {purpose}") from None
