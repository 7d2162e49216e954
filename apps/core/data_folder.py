"""The layout of SANDGATE_DATA_DIR."""

import contextlib
import fcntl
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

# A Unix socket's path has about 100 bytes, and Postgres appends 23 to this folder's.
MAX_SOCKET_FOLDER_BYTES = 75
PRIVATE = 0o700
PASSABLE = 0o711  # other users can pass through the folder, but can't list it


@dataclass(frozen=True)
class DataFolder:
    root: Path

    @classmethod
    def open(cls, configured: str) -> "DataFolder":
        folder = cls(Path(configured or _default_root()).expanduser().resolve())
        try:
            folder._prepare()
        except OSError as error:
            raise ImproperlyConfigured(
                f"The data folder {folder.root} can't be used: {error}. Run this as the folder's owner, "
                "or set SANDGATE_DATA_DIR to another one."
            ) from error
        return folder

    @property
    def keys(self) -> Path:
        return self.root / "keys"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def temporary(self) -> Path:
        return self.root / "tmp"

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def postgres(self) -> Path:
        return self.root / "postgres"

    @property
    def sockets(self) -> Path:
        return (self.root / "sockets").resolve()

    @property
    def postgres_sockets(self) -> Path:
        return self.sockets / "postgres"

    @property
    def redis_socket(self) -> Path:
        return self.sockets / "redis" / "socket"

    def secret(self, name: str) -> str:
        """Return a random value that is made on first use and then kept."""
        path = self.state / name
        if not path.exists():
            with contextlib.suppress(FileExistsError):
                create_durably(path, secrets.token_hex(32).encode())
        return path.read_text()

    def mark_alive(self, role: str) -> None:
        """Record that the process in this role is alive. Health checks read the file's age."""
        (self.state / f"{role}.alive").touch()

    def served_url(self) -> str:
        path = self.state / "url"
        return path.read_text() if path.exists() else "http://127.0.0.1:8000"

    def record_served_url(self, url: str) -> None:
        replace_durably(self.state / "url", url.encode())  # a full disk must not leave it empty

    @contextlib.contextmanager
    def lock_for(self, role: str) -> Iterator[int | None]:
        """Lock the folder for one process in a role. Yield the lock's descriptor, or None if another has it."""
        with (self.state / f"{role}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                descriptor = lock.fileno()
            except BlockingIOError:
                descriptor = None
            yield descriptor

    def is_served(self) -> bool:
        """Return whether `sandgate up` or `sandgate web` is running from this folder."""
        with self.lock_for("up") as lock:
            return lock is None

    def closed_parent(self) -> Path | None:
        """Return a folder above this one that other users can't pass through, if there is one."""
        return next((path for path in self.root.parents if not path.stat().st_mode & stat.S_IXOTH), None)

    def _prepare(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        # Files that root made here would lock the folder's real user out.
        if self.state.exists() and self.state.stat().st_uid != os.geteuid():
            raise PermissionError("it belongs to another user")
        self._prepare_sockets()
        passable = (self.root, self.runs, self.sockets)
        private = (self.keys, self.logs, self.temporary, self.state, self.redis_socket.parent)
        for path in (*passable, *private):
            path.mkdir(mode=PRIVATE, exist_ok=True)
            path.chmod(PASSABLE if path in passable else PRIVATE)

    def _prepare_sockets(self) -> None:
        """Link `sockets` to a folder with a short path, if its own path is too long for a Unix socket."""
        link = self.root / "sockets"
        if link.is_symlink():
            # After a reboot the short folder is gone, and another user may have taken its name.
            is_still_ours = link.exists() and link.readlink().lstat().st_uid == os.geteuid()
            if not is_still_ours:
                link.unlink()
        if not link.exists() and len(bytes(link)) > MAX_SOCKET_FOLDER_BYTES:
            link.symlink_to(tempfile.mkdtemp(prefix="sandgate-sockets-", dir="/tmp"))


def create_durably(path: Path, content: bytes) -> None:
    """Create a private file that appears whole, survives a power cut, and replaces nothing."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".new-") as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)
    sync_folder(path.parent)


def replace_durably(path: Path, content: bytes) -> None:
    """Replace a private file in one step that survives a power cut. It must have only one writer at a time."""
    draft = path.with_name(f".new-{path.name}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _default_root() -> Path:
    # Postgres and the sandboxes run as other users under root, and they can't enter root's home.
    if os.geteuid() == 0:
        return Path("/var/lib/sandgate")
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "sandgate"
