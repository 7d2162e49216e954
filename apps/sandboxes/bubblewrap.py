"""The default backend: a long-lived bubblewrap on the worker's own machine."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from django.conf import settings

from apps.core.ids import new_id
from apps.environments.shapes import Folder
from apps.policy.document import SandboxMode
from apps.sandboxes import mount_tables
from apps.sandboxes.bubblewrap_sandbox import KILL_SECONDS, BubblewrapSandbox, cgroup_of
from apps.sandboxes.mounts import mounts_for
from apps.sandboxes.protocol import (
    OutputFile,
    Sandbox,
    SandboxError,
    SandboxSpec,
    Workspace,
)
from apps.sandboxes.run_folder import RunFolder
from apps.sandboxes.tree import Tree
from apps.sandboxes.untrusted_files import Unmeasurable, remove_tree
from sandgate_sandbox import bubblewrap
from sandgate_sandbox.bubblewrap import LaunchError


class BubblewrapBackend:
    def shell(self, script: str) -> list[str]:
        return ["/bin/bash" if Path("/bin/bash").exists() else "/bin/sh", "-c", "--", script]

    def patcher(self, *, follow_links: bool, is_single_change: bool = False) -> list[str]:
        module = "change_file" if is_single_change else "apply_patch"
        with _as_sandbox_error():
            return [*bubblewrap.python_command(module), *([] if follow_links else ["--no-links"])]

    def create_workspace(self, run_id: str, mounted: Sequence[Folder]) -> None:
        with _as_sandbox_error():
            RunFolder(run_id, mounted).create()

    def placement_of(self, run_id: str) -> int | None:
        return RunFolder(run_id).placement

    def mark_placed(self, run_id: str, placement: int) -> None:
        with _as_sandbox_error():
            RunFolder(run_id).mark_placed(placement)

    def areas(self, run_id: str) -> dict[str, Tree]:
        with _as_sandbox_error():
            return RunFolder(run_id).areas

    def disk_bytes(self, run_id: str) -> int | None:
        with contextlib.suppress(Unmeasurable):
            return RunFolder(run_id).disk_bytes()
        return None

    def workspace(self, run_id: str, mounted: Sequence[Folder]) -> Workspace:
        folder = RunFolder(run_id, mounted)
        with _as_sandbox_error():
            return Workspace(folder.tree, folder.baseline)

    def start(self, spec: SandboxSpec) -> Sandbox:
        for shared in bubblewrap.SYSTEM_FOLDERS:
            if settings.DATA.root.is_relative_to(shared):
                raise SandboxError(f"every sandbox can read {shared}, so the data folder can't be inside it")
        folder = RunFolder(spec.run_id)
        with _as_sandbox_error(), contextlib.ExitStack() as stack:
            if spec.mode is SandboxMode.WORKSPACE_WRITE and not spec.is_rehearsal:
                folder.placeholders.make(spec.folders, folder.user)
            return BubblewrapSandbox(spec, mounts_for(spec, stack), folder.user)

    def rehearsal_layers(self, run_id: str, mounted: Sequence[Folder]) -> dict[str, Tree]:
        return {place: Tree(path / "upper") for place, path in RunFolder(run_id, mounted).overlays.items()}

    def discard_rehearsal(self, run_id: str) -> None:
        cgroup_of(run_id, is_rehearsal=True).remove()
        with _as_sandbox_error():
            remove_tree(RunFolder(run_id).rehearsal)

    def outputs(self, run_id: str) -> Iterator[OutputFile]:
        with _as_sandbox_error():
            yield from RunFolder(run_id).outputs()

    def kill_all(self, run_id: str) -> int:
        deadline = time.monotonic() + KILL_SECONDS
        while (left := mount_tables.processes_by_run().get(run_id, [])) and time.monotonic() < deadline:
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.02)
        _release(run_id)
        return len(left)

    def release_leftovers(self) -> None:
        for folder in settings.DATA.runs.glob("run_*"):
            _release(folder.name)

    def present_runs(self) -> set[str]:
        names = {*(folder.name for folder in settings.DATA.runs.iterdir()), *mount_tables.processes_by_run()}
        return {name for name in names if name.startswith("run_")}

    def set_aside(self, run_id: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            RunFolder(run_id).path.rename(settings.DATA.runs / new_id("aside"))

    def remove_set_aside(self) -> None:
        for folder in settings.DATA.runs.glob("aside_*"):
            remove_tree(folder)

    def remove_workspace(self, run_id: str) -> None:
        with _as_sandbox_error():
            RunFolder(run_id).remove()


def _release(run_id: str) -> None:
    cgroup_of(run_id).remove()
    cgroup_of(run_id, is_rehearsal=True).remove()
    RunFolder(run_id).placeholders.remove()


@contextlib.contextmanager
def _as_sandbox_error() -> Iterator[None]:
    try:
        yield
    except (LaunchError, OSError) as error:
        raise SandboxError(str(error)) from error
