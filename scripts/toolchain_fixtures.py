"""Installs the toolchains that the slow tests build projects with. It needs Debian or a relative, and conda-forge."""

import shutil
import sys
from pathlib import Path

from apps.core import programs
from scripts import system_packages

PLUGINS = "/usr/share/maven-repo/org/apache/maven/plugins"
# Each package, by a path that it installs. The tests serve /usr/share/maven-repo as their Maven registry.
SYSTEM_PACKAGES = {
    "/usr/bin/javac": "default-jdk-headless",
    "/usr/bin/mvn": "maven",
    "/usr/bin/cc": "gcc",
    "/usr/bin/fc-match": "fontconfig",
    f"{PLUGINS}/maven-compiler-plugin": "libmaven-compiler-plugin-java",
    f"{PLUGINS}/maven-resources-plugin": "libmaven-resources-plugin-java",
    f"{PLUGINS}/maven-surefire-plugin": "libsurefire-java",
    "/usr/share/maven-repo/junit/junit": "junit4",
}
# Each package, by its program. They are installed without their dependencies, and use the system's Java, Node and C.
CONDA_PACKAGES = {"gradle": "gradle", "go": "go", "uv": "uv", "pnpm": "pnpm<11"}
PREFIX = programs.tools_prefix().with_name("sandgate-toolchains")
RUST_PREFIX = programs.tools_prefix().with_name("sandgate-rust")  # only for a machine without rustup


def _missing_from_system() -> list[str]:
    return [package for path, package in SYSTEM_PACKAGES.items() if not Path(path).exists()]


def _missing_from_conda() -> list[str]:
    return [package for program, package in CONDA_PACKAGES.items() if not (PREFIX / "bin" / program).exists()]


def _has_rust() -> bool:
    return bool(shutil.which("rustup")) or (RUST_PREFIX / "bin/cargo").exists()


def main() -> None:
    if missing := _missing_from_system():
        system_packages.install_from_system(missing)
    if missing := _missing_from_conda():
        system_packages.install_from_conda(missing, prefix=PREFIX, with_dependencies=False)
    if not _has_rust():
        system_packages.install_from_conda(["rust"], prefix=RUST_PREFIX)
    missing = _missing_from_system() + _missing_from_conda()
    if not _has_rust():
        missing.append("rust")
    if missing:
        sys.exit(f"Could not install: {', '.join(missing)}. This needs apt-get as root, and micromamba on PATH.")


if __name__ == "__main__":
    main()
