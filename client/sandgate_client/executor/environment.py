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
from sandgate_sandbox.remote_agent.codex_confined import CodexConfined
from sandgate_sandbox.remote_agent.confinement import Confinement
from sandgate_sandbox.remote_agent.unconfined import Unconfined

SERVER_TOOLS = "/opt/sandgate-tools/bin"  # where a server's set-up puts a newer bubblewrap than the system's


def default_state() -> Path:
    if os.name != "posix":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home(), "sandgate-executor")
    if os.geteuid() == 0:  # its sandboxes run as another user, who can't enter root's home
        return Path("/var/lib/sandgate-executor")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "sandgate-executor")


class LocalEnvironment:
    def __init__(self, state: Path, run_id: str, folder: Path | None, sandbox: str) -> None:
        """The arguments come from the command line. `sandbox` is "bubblewrap", "codex" or "none"."""
        state.mkdir(mode=0o711, parents=True, exist_ok=True)
        self._run_folder = state.resolve() / run_id
        self._sandbox = sandbox
        self._allowed_folder = folder.resolve() if folder else None
        if self._allowed_folder and not self._allowed_folder.is_dir():
            raise SandboxError(f"{folder} is not a folder")
        if self._allowed_folder and self._run_folder.is_relative_to(self._allowed_folder):
            raise SandboxError(f"{folder} holds the executor's own files; choose one project's folder")
        self._id_path = self._run_folder.with_suffix(".id")
        self._lock_path = self._run_folder.with_suffix(".lock")
        self._lock_file = self._lock_path.open("w")
        self._project_lock_fd: int | None = None
        _lock(self._lock_file.fileno(), "serves this environment")
        self.confinement = self._confine(self._allowed_folder)

    @property
    def workspace_id(self) -> str:
        """This id tells the server whether the files here are those that the run had before."""
        if not self._id_path.exists():
            self._id_path.write_text(secrets.token_hex(16))
        path_digest = hashlib.sha256(os.fsencode(self.confinement.workspace)).hexdigest()
        return self._id_path.read_text() + path_digest[:32]

    def use_workspace(self, directory: str) -> None:
        """Work in the directory that the server names. Only `--folder` can allow one of this machine's own."""
        if directory != WORKSPACE:
            self._move_to(directory)
        project = self.confinement.project
        if project and sys.platform != "win32" and self._project_lock_fd is None:
            self._project_lock_fd = os.open(project, os.O_RDONLY)
            _lock(self._project_lock_fd, "works in this folder")

    def erase(self) -> bool:
        """Remove the run's own files, and return whether they are gone."""
        if not self.confinement.erase():
            return False
        self._lock_file.close()
        self._id_path.unlink(missing_ok=True)
        self._lock_path.unlink(missing_ok=True)
        return True

    def _move_to(self, directory: str) -> None:
        wanted = Path(directory).resolve()
        is_allowed = self._allowed_folder and wanted.is_relative_to(self._allowed_folder)
        if not is_allowed or not wanted.is_dir():
            raise SandboxError(
                f"the run asks for {directory}, which is not a folder inside the one that --folder names"
            )
        if wanted != self.confinement.workspace:
            self.confinement = self._confine(wanted)

    def _confine(self, project: Path | None) -> Confinement:
        if self._sandbox == "none":
            if os.name != "posix":
                raise SandboxError("--unconfined is only for Linux and macOS")
            return Unconfined(self._run_folder, project)
        if self._sandbox == "codex":
            return CodexConfined(self._run_folder, project, _codex_program())
        if sys.platform != "linux":
            raise SandboxError("bubblewrap needs Linux")
        from sandgate_sandbox.remote_agent.bubblewrapped import Bubblewrapped  # it loads only on Linux

        path = os.pathsep.join([SERVER_TOOLS, os.environ.get("PATH", os.defpath)])
        program = shutil.which(os.environ.get("SANDGATE_BWRAP") or "bwrap", path=path)
        if program is None:
            raise SandboxError("bubblewrap is not installed; install the package bubblewrap, 0.11 or later")
        return Bubblewrapped(self._run_folder, project, program)


def _codex_program() -> str:
    """Return the Codex of the optional extra, and not one on the PATH, because we know this version's options."""
    package = importlib.util.find_spec("codex_cli_bin")
    if package is None or not package.origin:
        raise SandboxError("Codex's sandbox needs the optional extra: pip install 'sandgate-client[codex]'")
    name = "codex.exe" if os.name == "nt" else "codex"
    return str(Path(package.origin).with_name("bin") / name)


def _lock(fd: int, purpose: str) -> None:
    """Lock the file against other executors. `purpose` completes the error if one of them holds it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        raise SandboxError(f"another executor on this machine {purpose}") from None
