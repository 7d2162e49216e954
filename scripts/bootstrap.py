"""Sets up a checkout: the venv from a lock file, and the programs that are missing. Standard library only."""

import argparse
import hashlib
import importlib.util
import subprocess
import sys
from pathlib import Path

from scripts import system_packages

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def install_python_packages(group: str) -> None:
    lock = ROOT / "requirements" / f"{group}.lock"
    stamp = VENV / f"installed-{group}"
    wanted = hashlib.sha256(lock.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    if not (PYTHON.exists() and (VENV / "bin" / "pip").exists()):
        if importlib.util.find_spec("ensurepip") is None:  # Debian and Ubuntu ship it apart
            system_packages.install_from_system([f"python3.{sys.version_info.minor}-venv"])
        print(f"Making a virtual environment in {VENV}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", VENV], check=True)
    print(f"Installing the Python packages in {lock.relative_to(ROOT)}", flush=True)
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
    subprocess.run([*pip, "--requirement", lock], check=True)
    for project in (ROOT, ROOT / "client"):
        subprocess.run([*pip, "--no-build-isolation", "--editable", project], check=True)
    stamp.write_text(wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=["run", "test", "bench"])
    parser.add_argument("--python-only", action="store_true")
    arguments = parser.parse_args()
    try:
        install_python_packages(arguments.group)
        if not arguments.python_only:
            system_packages.install_missing(for_tests=arguments.group == "test", python=PYTHON)
    except subprocess.CalledProcessError as error:
        sys.exit(f"Set-up stopped, because this failed: {' '.join(map(str, error.cmd))}")


if __name__ == "__main__":
    main()
