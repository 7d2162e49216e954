"""Finding the programs that Sandgate starts. Standard library only: set-up uses it before the venv exists."""

import functools
import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

OLDEST_POSTGRES = 14
POSTGRES_FOLDERS = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin")
BUBBLEWRAP_FLAGS = ("--disable-userns", "--ro-bind-fd")


def tools_prefix() -> Path:
    """Return where set-up puts programs from conda-forge. Under root, other users must be able to run them."""
    if os.geteuid() == 0:
        return Path("/opt/sandgate-tools")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "sandgate-tools"


def find(*names: str) -> str | None:
    path = os.pathsep.join([str(tools_prefix() / "bin"), os.environ.get("PATH", os.defpath)])
    for name in names:
        if program := shutil.which(name, path=path):
            return program
    return None


def redis() -> str | None:
    return find("redis-server", "valkey-server")


def chromium() -> str | None:
    """Find Chromium. The build without a window comes first, since it needs about half the processor time."""
    return find("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


def gitea_prefix() -> Path:
    """Return where set-up puts Gitea for the tests. It has its own folder, so that its git hides no other."""
    return tools_prefix().with_name("sandgate-gitea")


def gitea() -> str | None:
    return find(str(gitea_prefix() / "bin/gitea"), "gitea")


def pgbouncer_prefix() -> Path:
    """Return where set-up unpacks Debian's PgBouncer for the tests."""
    return tools_prefix().with_name("sandgate-pgbouncer")


def pgbouncer() -> str | None:
    """Find a PgBouncer that starts. An unpacked one may lack its libraries."""
    program = find("pgbouncer", "/usr/sbin/pgbouncer", str(pgbouncer_prefix() / "usr/sbin/pgbouncer"))
    if program and "PgBouncer" in _output(program, "--version"):
        return program
    return None


def bubblewrap() -> str | None:
    """Find bubblewrap, if it is a release that has the flags that we rely on."""
    program = find(os.environ.get("SANDGATE_BWRAP") or "bwrap")
    if program and all(flag in _output(program, "--help") for flag in BUBBLEWRAP_FLAGS):
        return program
    return None


def bubblewrap_with_overlays() -> str | None:
    """Find a bubblewrap that can make rehearsals. They need overlays, which came with release 0.11."""
    program = bubblewrap()
    if program and "--overlay-src" in _output(program, "--help"):
        return program
    return None


def is_in_container() -> bool:
    """Look for the file that Docker or Podman leaves in a container."""
    return any(Path(marker).exists() for marker in ("/.dockerenv", "/run/.containerenv"))


def postgres_folders() -> dict[int, Path]:
    """Return the folder of each installed Postgres server, by major version."""
    folders = [folder for pattern in POSTGRES_FOLDERS for folder in Path("/").glob(pattern)]
    if on_path := find("initdb"):
        folders.append(Path(on_path).resolve().parent)
    servers = [folder for folder in folders if (folder / "initdb").exists() and (folder / "postgres").exists()]
    return {_postgres_version(folder): folder for folder in servers}


def forget_versions() -> None:
    _output.cache_clear()


def _postgres_version(folder: Path) -> int:
    version = _output(str(folder / "postgres"), "--version").split()[2]
    return int(version[:2])


@functools.cache
def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def codex_folder() -> Path | None:
    """Return where the optional extra `codex` has put its programs, if it is installed."""
    package = importlib.util.find_spec("codex_cli_bin")
    return Path(package.origin).parent if package and package.origin else None
