"""Showing a bubblewrap this worker's programs: those in /usr, and a project's toolchains."""

import functools
import logging
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from django.conf import settings

from apps.environments.toolchain_layouts import ToolchainLayout
from apps.environments.toolchains import mount_problem
from apps.worker.sandboxes.programs import can_anyone_enter
from sandgate_sandbox import bubblewrap, etc_copy, host_scan
from sandgate_sandbox.host_scan import USR
from sandgate_sandbox.system_view import Bind, SystemView, system_view
from sandgate_sandbox.untrusted_files import remove_tree

logger = logging.getLogger(__name__)

MAX_COVERS = 200  # in one folder. Each is a mount, which every sandbox's start pays for


def view_with(toolchains: Sequence[ToolchainLayout] = ()) -> SystemView:
    """A toolchain that this worker can't show is left out, so that it doesn't stop the runs that don't need it."""
    folders = set()
    blanked = []
    for toolchain in toolchains:
        if problem := problem_with(toolchain):
            logger.warning("A sandbox starts without one of its toolchains. %s", problem)
        else:
            folders.update(toolchain.folders)
            blanked += toolchain.blanked
    binds: list[Bind] = []
    for folder in sorted(folders):
        if not any(Path(folder).is_relative_to(shown) for shown in (USR, *(bind.path for bind in binds))):
            stage = _own_folder(f"stage-{len(binds)}") if _needs_stage(folder) else None
            binds.append(Bind(folder, str(stage) if stage else None))
    return system_view(_own_folder(), binds, blanked)


def problem_with(toolchain: ToolchainLayout) -> str:
    """Return why this worker can't show the toolchain, with what to do about it, or ""."""
    for folder in toolchain.folders:
        if problem := mount_problem(folder):
            return problem
        if _needs_stage(folder) and not _can_stage():
            return (
                f"A run's user can't get to {folder}, and root may not mount it here. Move it to a place such as "
                "/opt, or run chmod o+x on each folder above it."
            )
        private = host_scan.scan(folder).private
        if len(private) > MAX_COVERS:
            return f"{len(private):,} paths in {folder} aren't readable by every user. Run: chmod -R o+rX {folder}"
    return ""


def renew_etc_copy() -> None:
    """Make the copy of /etc, and remove those of earlier workers. A worker calls this as it starts."""
    earlier = set(_own_folder().glob(f"{etc_copy.PREFIX}*"))
    for copy in earlier - {view_with().etc}:
        remove_tree(copy)


def _needs_stage(folder: str) -> bool:
    return os.geteuid() == 0 and not can_anyone_enter(Path(folder))


@functools.cache
def _can_stage() -> bool:
    """In a container, even root may lack the right to mount."""
    trial = [
        *bubblewrap.staging_prefix([Bind(USR, str(_own_folder("stage-0")))]),
        bubblewrap.SETPRIV,
        "--reuid=0",
        "true",
    ]
    try:
        return subprocess.run(trial, capture_output=True, env={}, check=False).returncode == 0
    except OSError:
        return False


def _own_folder(name: str = "") -> Path:
    """Return a folder of the worker's that a run's user can enter."""
    top = settings.DATA.root.resolve() / "programs"
    for folder in (top, top / name):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
    return top / name
