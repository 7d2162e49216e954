"""Prepares what the tests of the slow backends need, under .venv. It needs Debian or a relative."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts import system_packages
from scripts.bootstrap import ROOT, VENV, is_up_to_date

FIXTURES = VENV / "backends"
TOOLS = {"mmdebstrap": "mmdebstrap", "tar2sqfs": "squashfs-tools-ng", "qemu-system-x86_64": "qemu-system-x86"}
# These packages are only unpacked, because installing them would start an engine for the whole machine.
ENGINE = ("docker.io", "containerd", "runc", "runsc")


def build_guest(target: Path) -> None:
    variables = {**os.environ, "SANDGATE_DATA_DIR": str(FIXTURES / "data"), "SANDGATE_GUEST_DIR": str(target)}
    subprocess.run([VENV / "bin" / "sandgate", "build_guest", "--docker"], env=variables, check=True)


def unpack_engine(target: Path) -> None:
    subprocess.run(["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", *ENGINE], cwd=target, check=True)
    for package in list(target.glob("*.deb")):
        subprocess.run(["dpkg-deb", "--extract", package, target], check=True)
        package.unlink()


def install_providers(target: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", target], check=True)
    pip = [
        f"{VENV}/bin/pip",
        "--python",
        f"{target}/bin/python",
        "install",
        "--quiet",
        "--no-deps",
        "--no-compile",
    ]
    subprocess.run([*pip, "--disable-pip-version-check", "-r", ROOT / "requirements/providers.lock"], check=True)


def make(target: Path, maker: Callable[[Path], None], source: str) -> None:
    """Make the target, unless it was already made from this version of the file `source`."""
    stamp = target / "made"
    wanted = hashlib.sha256((ROOT / source).read_bytes()).hexdigest()
    if is_up_to_date(stamp, wanted):
        return
    print(f"Making {target.relative_to(ROOT)}", flush=True)
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    maker(target)
    stamp.write_text(wanted)


def main() -> None:
    if missing := [package for program, package in TOOLS.items() if not shutil.which(program)]:
        system_packages.install_from_system(missing)
    jobs = [
        (FIXTURES / "guest", build_guest, "apps/worker/sandboxes/microvm/guest_image.py"),
        (FIXTURES / "engine", unpack_engine, "scripts/backend_fixtures.py"),
        (VENV / "providers", install_providers, "requirements/providers.lock"),
    ]
    with ThreadPoolExecutor() as threads:
        for _ in threads.map(lambda job: make(*job), jobs):
            pass  # reading each result raises its job's error


if __name__ == "__main__":
    main()
