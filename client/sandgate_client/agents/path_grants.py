"""A manifest's `extra_path_grants`. A grant lets the SDK copy from this machine, or names a path in the sandbox."""

import os
import shlex
from pathlib import Path

from agents.sandbox import Manifest, SandboxPathGrant
from agents.sandbox.entries import LocalDir, LocalFile

SKILL_PATTERNS = ("*/SKILL.md", "*/*/SKILL.md")


def grants_in_sandbox(manifest: Manifest) -> list[SandboxPathGrant]:
    """Return the grants that serve no copying, and so must mean a path that commands use."""
    entries = [entry for _, entry in manifest.iter_entries() if isinstance(entry, LocalDir | LocalFile)]
    sources = [Path(os.path.abspath(entry.src)) for entry in entries if entry.src]
    return [grant for grant in manifest.extra_path_grants if not _holds_a_source(Path(grant.path), sources)]


def check_of(grant: SandboxPathGrant) -> str:
    """Return a command that succeeds if the sandbox gives the access that the grant names."""
    return shlex.join(["test", "-r" if grant.read_only else "-w", grant.path])


def refusal_of(grant: SandboxPathGrant) -> str:
    access = "readable" if grant.read_only else "writable"
    return (
        f"extra_path_grants names {grant.path}, which isn't {access} in the Sandgate sandbox. A grant mounts nothing "
        "from this machine: copy the files in with LocalDir, or ask an admin to add a toolchain."
    )


def _holds_a_source(folder: Path, sources: list[Path]) -> bool:
    if any(source.is_relative_to(folder) for source in sources):
        return True
    # The SDK loads lazy skills later, and its manifest doesn't name their folder.
    return any(any(folder.glob(pattern)) for pattern in SKILL_PATTERNS)
