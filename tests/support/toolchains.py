"""Toolchains in a home folder that is closed to others, and stand-ins for the registries of Maven, cargo and Go."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

from scripts.toolchain_fixtures import PREFIX, RUST_PREFIX
from tests.support.installation import scratch_folder
from tests.support.upstream import tar_of, write_files, zip_of

MAVEN_REPOSITORY = Path("/usr/share/maven-repo")
SECRET = "the-hosts-own-secret"


def closed_home():
    home = scratch_folder() / "home"
    home.mkdir(mode=0o700)
    return home


def script(path, text):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{text}\n"})
    path.chmod(0o755)


def conda_tools():
    """The folder with Gradle, Go, uv and pnpm."""
    assert (PREFIX / "bin/gradle").exists(), "Run: make toolchain-fixtures"
    return PREFIX


def rust_in(home):
    """Return the folder to list: a copy of this machine's rustup, or without one of conda-forge's Rust."""
    rustup = shutil.which("rustup")
    if not rustup:
        return _copy(RUST_PREFIX, home / "rust")
    toolchain = Path(_output(rustup, "which", "cargo")).parent.parent
    _copy(Path(rustup).parent, home / ".cargo/bin")
    for part in ("bin", "lib"):
        _copy(toolchain / part, home / ".rustup/toolchains" / toolchain.name / part)
    write_files(home, {".rustup/settings.toml": f'version = "12"\ndefault_toolchain = "{toolchain.name}"\n'})
    return home / ".cargo"


def pyenv_or_its_layout(home):
    """Return the folder to list, and a version in it.

    pyenv's Pythons can't be moved, so this is the machine's own pyenv. Neither Debian 12 nor conda-forge has one to
    install, so a machine without it gets a shim and a Python in the same places.
    """
    if pyenv := shutil.which("pyenv"):
        root = Path(_output(pyenv, "root"))
        if pips := sorted(root.glob("versions/3.1?.*/bin/pip")):
            return root, pips[-1].parent.parent.name
    root = home / ".pyenv"
    venv = ["/usr/bin/python3", "-m", "venv", "--without-pip", "--system-site-packages"]
    subprocess.run([*venv, root / "versions/3"], check=True)
    script(root / "libexec/pyenv", 'shift 2; exec "$PYENV_ROOT/versions/$PYENV_VERSION/bin/python3" "$@"')
    script(root / "shims/python3", f'exec {root}/libexec/pyenv exec python3 "$@"')
    return root, "3"


def publish_packages(upstream):
    """Fill the stand-in registries, which are at /files/maven, /files/cargo and /files/go."""
    checksum = hashlib.sha256(CRATE).hexdigest()
    files = {
        "cargo/config.json": json.dumps({"dl": upstream.url("crates.test", "/files/cargo/{crate}.crate")}),
        "cargo/gr/ee/greeter": json.dumps(
            {"name": "greeter", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
        ),
        "cargo/greeter.crate": CRATE,
        "go/example.test/greeter/@v/list": "v1.0.0\n",
        "go/example.test/greeter/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
        "go/example.test/greeter/@v/v1.0.0.mod": "module example.test/greeter\n",
        "go/example.test/greeter/@v/v1.0.0.zip": GO_MODULE,
    }
    write_files(upstream.folder / "files", files)
    (upstream.folder / "files/maven").symlink_to(MAVEN_REPOSITORY)


def debians_version(artifact):
    """Return the newest version of an artifact, such as "junit/junit", in the stand-in for Maven's registry."""
    versions = [jar.parent.name for jar in (MAVEN_REPOSITORY / artifact).glob("*/*.jar")]
    numbered = [version for version in versions if version.replace(".", "").isdigit()]
    return max(numbered, key=lambda version: [int(part) for part in version.split(".")])


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    is_same_disk = source.stat().st_dev == target.parent.stat().st_dev
    subprocess.run(["cp", "-al" if is_same_disk else "-a", source, target], check=True)
    return target


def _output(*command):
    return subprocess.check_output(command, text=True, cwd="/").strip()


CRATE = tar_of(
    {
        "greeter-1.0.0/Cargo.toml": b'[package]\nname = "greeter"\nversion = "1.0.0"\nedition = "2021"\n',
        "greeter-1.0.0/src/lib.rs": b'pub const TEXT: &str = "hello from cargo";\n',
    }
)
GO_MODULE = zip_of(
    {
        "example.test/greeter@v1.0.0/go.mod": "module example.test/greeter\n",
        "example.test/greeter@v1.0.0/greeter.go": 'package greeter\n\nconst Text = "hello from go"\n',
    }
)
