"""Sets up a checkout: the venv from a lock file, and the programs that are missing. Standard library only."""

import argparse
import hashlib
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

from scripts import system_packages

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def is_up_to_date(stamp: Path, wanted: str) -> bool:
    """Return whether a step can be skipped. Its stamp holds a hash of the inputs with which it last ran."""
    return stamp.exists() and stamp.read_text() == wanted


def install_python_packages(group: str) -> None:
    lock = ROOT / "requirements" / f"{group}.lock"
    stamp = VENV / f"installed-{group}"
    inputs = (lock, ROOT / "pyproject.toml", ROOT / "client" / "pyproject.toml")
    contents = b"".join(path.read_bytes() for path in inputs)
    wanted = hashlib.sha256(contents + bytes(ROOT)).hexdigest()
    if PYTHON.exists() and is_up_to_date(stamp, wanted):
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


def install_node_packages() -> None:
    """Install what only the tests use: OpenAI's Node SDK, and an MCP server."""
    source = ROOT / "requirements" / "node"
    target = VENV / "node"
    stamp = target / "installed"
    wanted = hashlib.sha256((source / "package-lock.json").read_bytes()).hexdigest()
    if is_up_to_date(stamp, wanted):
        return
    print("Installing the Node packages that the tests use", flush=True)
    shutil.copytree(source, target, dirs_exist_ok=True)
    command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    subprocess.run(command, cwd=target, check=True)
    stamp.write_text(wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=["run", "test"])
    parser.add_argument("--python-only", action="store_true")
    arguments = parser.parse_args()
    try:
        install_python_packages(arguments.group)
        if not arguments.python_only:
            system_packages.install_missing(for_tests=arguments.group == "test", python=PYTHON)
        if arguments.group == "test" and not arguments.python_only:
            install_node_packages()
    except subprocess.CalledProcessError as error:
        sys.exit(f"Set-up stopped, because this failed: {' '.join(map(str, error.cmd))}")


if __name__ == "__main__":
    main()
