"""Installs missing programs from the system's package manager, or else from conda-forge."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from apps.core import programs

INSTALL_COMMANDS = {
    "apt-get": ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "--no-install-recommends"],
    "dnf": ["dnf", "install", "--assumeyes"],
    "zypper": ["zypper", "--non-interactive", "install"],
    "pacman": ["pacman", "--sync", "--needed", "--noconfirm"],
}


@dataclass(frozen=True)
class Need:
    """A program that must be installed: how to look for it, and the packages that have it."""

    is_met: Callable[[], object]
    package: str
    conda_package: str | None = None
    other_names: dict[str, str] = field(default_factory=dict)  # by package manager


def _in_usr(name: str) -> Callable[[], object]:
    """Return a search for the program in /usr. A sandbox sees only /usr, so a copy elsewhere doesn't count."""
    return lambda: shutil.which(name, path="/usr/bin:/usr/local/bin")


def _has_pip() -> bool:
    python = shutil.which("python3", path="/usr/local/bin:/usr/bin")
    if python is None:
        return False
    return subprocess.run([python, "-Ic", "import pip"], capture_output=True, check=False).returncode == 0


def _has_latin_model() -> bool:
    tesseract = TESSERACT.is_met()
    if tesseract is None:
        return False
    return b"Latin" in subprocess.run([str(tesseract), "--list-langs"], capture_output=True, check=False).stdout


def _has_postgres() -> bool:
    if os.environ.get("DATABASE_URL"):
        return True
    return max(programs.postgres_folders(), default=0) >= programs.OLDEST_POSTGRES


POSTGRES = Need(
    _has_postgres,
    "postgresql",
    conda_package="postgresql",
    other_names={"dnf": "postgresql-server", "zypper": "postgresql-server"},
)
REDIS = Need(
    lambda: os.environ.get("REDIS_URL") or programs.redis(),
    "redis",
    conda_package="redis-server",
    other_names={"apt-get": "redis-server", "pacman": "valkey"},
)
BUBBLEWRAP = Need(programs.bubblewrap, "bubblewrap", conda_package="bubblewrap")
NEWER_BUBBLEWRAP = Need(programs.bubblewrap_with_overlays, "bubblewrap 0.11")
SANDBOX_PYTHON = Need(_in_usr("python3"), "python3", other_names={"pacman": "python"})
GIT = Need(_in_usr("git"), "git")
PIP = Need(_has_pip, "python3-pip", other_names={"pacman": "python-pip"})
CURL = Need(_in_usr("curl"), "curl")
NPM = Need(_in_usr("npm"), "npm")
RIPGREP = Need(_in_usr("rg"), "ripgrep")
TESSERACT = Need(_in_usr("tesseract"), "tesseract", other_names={"apt-get": "tesseract-ocr", "zypper": "tesseract-ocr"})
# With only its model for English, Tesseract misreads many names that have accents.
LATIN_MODEL = Need(
    _has_latin_model,
    "Tesseract's model for the Latin script",
    other_names={"apt-get": "tesseract-ocr-script-latn", "dnf": "tesseract-script-latin"},
)
GITEA = Need(programs.gitea, "gitea")
PGBOUNCER = Need(programs.pgbouncer, "pgbouncer")
CHROMIUM = Need(programs.chromium, "chromium", other_names={"apt-get": "chromium-headless-shell"})


def install_missing(*, for_tests: bool, python: Path) -> None:
    required = [POSTGRES, REDIS, BUBBLEWRAP, SANDBOX_PYTHON, GIT]
    needs = [*required, PIP, CURL, RIPGREP, TESSERACT]  # agents and traces use these, but Sandgate starts without them
    if for_tests:
        needs.append(NPM)
    manager = _package_manager() or ""
    if manager in LATIN_MODEL.other_names:
        needs.append(LATIN_MODEL)
    if missing := _unmet(needs):
        install_from_system([need.other_names.get(manager, need.package) for need in missing])
    if from_conda := [need.conda_package for need in _unmet(needs) if need.conda_package]:
        install_from_conda(from_conda)
    _upgrade_bubblewrap(tried=python.parent.with_name("tried-newer-bubblewrap"))
    if for_tests:
        if _unmet([GITEA]):
            install_from_conda([GITEA.package], prefix=programs.gitea_prefix())
        if _unmet([PGBOUNCER]):
            _install_pgbouncer()
        required = [*needs, NEWER_BUBBLEWRAP, GITEA, PGBOUNCER]
    if missing := _unmet(required):
        sys.exit(
            f"Could not install: {', '.join(need.package for need in missing)}. Install them with your package "
            "manager, or put micromamba on PATH, and run this again."
        )
    if for_tests and _unmet([CHROMIUM]):
        install_from_system([CHROMIUM.other_names.get(manager, CHROMIUM.package)])
        if _unmet([CHROMIUM]):  # conda-forge has none
            print("Installing Playwright's build of Chromium", flush=True)
            subprocess.run([python, "-m", "playwright", "install", "chromium"], check=True)


def _upgrade_bubblewrap(*, tried: Path) -> None:
    """Try to get a bubblewrap with overlays, because an older one makes sandboxes but no rehearsals."""
    if os.environ.get("SANDGATE_BWRAP"):
        return
    if _unmet([NEWER_BUBBLEWRAP]) and not tried.exists():
        install_from_system([BUBBLEWRAP.package])
        tried.touch()  # where the system has no newer one, each start would otherwise ask for sudo's password
    if _unmet([NEWER_BUBBLEWRAP]):
        with contextlib.suppress(subprocess.CalledProcessError):  # `up` and `doctor` then say what is lost
            install_from_conda(["bubblewrap>=0.11"])


def _install_pgbouncer() -> None:
    """With apt, only unpack it and install its libraries, because its package would start a service."""
    if _package_manager() != "apt-get":
        install_from_system([PGBOUNCER.package])
        return
    _update_apt_lists()
    prefix = programs.pgbouncer_prefix()
    print(f"Unpacking into {prefix}: {PGBOUNCER.package}", flush=True)
    prefix.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        download = ["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", PGBOUNCER.package]
        subprocess.run(download, cwd=folder, check=True)
        [package] = Path(folder).glob("*.deb")
        subprocess.run(["dpkg-deb", "--extract", package, prefix], check=True)
        dependencies = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    libraries = re.findall(r"(?:^|, )(lib[^\s,:]+)", dependencies)
    # Naming one that is installed would upgrade it, and the C library is among them.
    if missing := [name for name in libraries if not _is_installed_by_apt(name)]:
        install_from_system(missing)


def _is_installed_by_apt(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ", package]
    return "installed" in subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()


def _update_apt_lists() -> None:
    as_root = _as_root()
    if as_root is not None:
        subprocess.run([*as_root, "apt-get", "update", "-qq"], check=False)


def install_from_system(packages: list[str]) -> None:
    """Install the packages, if there is a package manager that we may use. The caller checks the outcome."""
    manager = _package_manager()
    as_root = _as_root()
    if manager is None or as_root is None:
        return
    print(f"Installing with {' '.join([*as_root[:1], manager])}: {' '.join(packages)}", flush=True)
    if manager == "apt-get":
        _update_apt_lists()
    subprocess.run([*as_root, *INSTALL_COMMANDS[manager], *packages], check=False, stdout=subprocess.DEVNULL)


def install_from_conda(packages: list[str], *, prefix: Path | None = None, with_dependencies: bool = True) -> None:
    client = programs.find("micromamba", "mamba", "conda")
    if client is None:
        return
    prefix = prefix or programs.tools_prefix()
    print(f"Installing from conda-forge into {prefix}: {' '.join(packages)}", flush=True)
    verb = "install" if (prefix / "conda-meta").exists() else "create"
    options = ["--yes", "--quiet", "--prefix", str(prefix), "--override-channels", "--channel", "conda-forge"]
    if not with_dependencies:
        options.append("--no-deps")
    subprocess.run([client, verb, *options, *packages], check=True)


def _unmet(needs: list[Need]) -> list[Need]:
    programs.forget_versions()
    return [need for need in needs if not need.is_met()]


def _package_manager() -> str | None:
    return next((name for name in INSTALL_COMMANDS if shutil.which(name)), None)


def _as_root() -> list[str] | None:
    """Return the words that run a command as root, or None if there is no way to."""
    if os.geteuid() == 0:
        return []
    if not shutil.which("sudo"):
        return None
    # At a terminal sudo may ask for a password. Elsewhere it must not wait for one.
    return ["sudo"] if sys.stdin.isatty() else ["sudo", "--non-interactive"]
