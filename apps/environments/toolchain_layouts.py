"""What it takes to use a toolchain's folder in a sandbox: what to mount, its PATH and its variables."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

# pyenv's pip rewrites the shims after each install, and would fail because they are read-only.
PYENV_REHASH_HOOK = "pyenv.d/exec/pip-rehash.bash"


@dataclass(frozen=True)
class ToolchainLayout:
    folders: list[str]  # to mount
    bin_folders: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    blanked: list[str] = field(default_factory=list)  # files that a sandbox sees as empty


def layout_of(path: str, bin_folders: Sequence[str] = ()) -> ToolchainLayout:
    """Recognise the folder by what it holds now. `bin_folders` replace those that are usual for its kind."""
    folder = Path(path)
    chosen = list(bin_folders)
    if _is_cargo_home(folder):
        return _rust(folder, folder.with_name(folder.name.replace("cargo", "rustup")), chosen)
    if _is_rustup_home(folder):
        return _rust(folder.with_name(folder.name.replace("rustup", "cargo")), folder, chosen)
    usual = [f"{path}/{name}" for name in ("shims", "bin") if os.path.isdir(folder / name)]
    if os.path.isfile(folder / "libexec/pyenv"):
        hooks = [str(folder / PYENV_REHASH_HOOK)] if os.path.isfile(folder / PYENV_REHASH_HOOK) else []
        return ToolchainLayout([path], chosen or usual, {"PYENV_ROOT": path}, hooks)
    is_jdk = os.path.isfile(folder / "release") and os.path.isfile(folder / "bin/java")
    return ToolchainLayout([path], chosen or usual, {"JAVA_HOME": path} if is_jdk else {})


def _rust(cargo_home: Path, rustup_home: Path, chosen: list[str]) -> ToolchainLayout:
    """Of cargo's home, only `bin` is mounted. The rest is its owner's: logins, settings and private crates."""
    programs = [str(cargo_home / "bin")] if _is_cargo_home(cargo_home) else []
    if not _is_rustup_home(rustup_home):
        return ToolchainLayout(programs, chosen or programs)
    variables = {"RUSTUP_HOME": str(rustup_home), "RUSTUP_AUTO_INSTALL": "0"}
    return ToolchainLayout([*programs, str(rustup_home)], chosen or programs, variables)


def _is_cargo_home(folder: Path) -> bool:
    has_only_proxies = os.path.exists(folder / "bin/rustup") and not os.path.exists(folder / "lib")
    return has_only_proxies or (folder.name == ".cargo" and os.path.isdir(folder / "bin"))


def _is_rustup_home(folder: Path) -> bool:
    return os.path.isdir(folder / "toolchains") and os.path.isfile(folder / "settings.toml")
