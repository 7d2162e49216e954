"""The default backend: a long-lived bubblewrap on the worker's own machine."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from django.conf import settings

from apps.core.programs import bubblewrap_with_overlays
from apps.worker.sandboxes.bubblewrap_sandbox import BubblewrapSandbox, bubblewrap_program, cgroup_of
from apps.worker.sandboxes.folder_backend import FolderBackend, as_sandbox_error
from apps.worker.sandboxes.host_programs import view_with
from apps.worker.sandboxes.programs import make_reachable
from apps.worker.sandboxes.protocol import HARNESS, Sandbox, SandboxSpec
from apps.worker.sandboxes.run_folder import RunFolder, worker_tag
from sandgate_sandbox import bubblewrap, mount_tables
from sandgate_sandbox.bubblewrap import Mount
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.mounts import mounts_for
from sandgate_sandbox.untrusted_files import opened


class BubblewrapBackend(FolderBackend):
    def check_available(self) -> str:
        bubblewrap_program()
        if not bubblewrap_with_overlays():
            return f"{BubblewrapSandbox.isolation}, but without rehearsals, which need bubblewrap 0.11"
        return BubblewrapSandbox.isolation

    def start(self, spec: SandboxSpec) -> Sandbox:
        return launch(spec, {HARNESS: spec.harness} if spec.harness else {})

    def discard_rehearsal(self, run_id: str) -> None:
        cgroup_of(run_id, is_rehearsal=True).remove()
        super().discard_rehearsal(run_id)

    def kill_all(self, run_id: str) -> int:
        return kill_bubblewraps(run_id)

    def release_leftovers(self, run_id: str) -> None:
        _release_cgroups_and_stubs(run_id)


def launch(spec: SandboxSpec, programs: Mapping[str, Path], devices: Sequence[str] = ()) -> BubblewrapSandbox:
    """Start a bubblewrap. `programs` are folders of the server's own, by the path where each is mounted read-only."""
    for shared in bubblewrap.SYSTEM_FOLDERS:
        if settings.DATA.root.is_relative_to(shared):
            raise SandboxError(f"every sandbox can read {shared}, so the data folder can't be inside it")
    folder = RunFolder(spec.run_id, spec.folders)
    with as_sandbox_error(), contextlib.ExitStack() as handles:
        read_only = {target: make_reachable(source) for target, source in programs.items()}
        if spec.harness:  # it gets none of the run's folders, but its processes must be found as the run's
            read_only[mount_tables.owner_mount_point(worker_tag())] = folder.installed
        mounts = [] if spec.harness else mounts_for(folder, spec.access, worker_tag(), handles)
        for target, source in read_only.items():
            source_fd = handles.enter_context(opened(source, os.O_PATH))
            mounts.append(Mount(source_fd, target, writable=False))
        return BubblewrapSandbox(spec, view_with(spec.toolchains), mounts, folder.user, devices)


def kill_bubblewraps(run_id: str) -> int:
    """Return how many processes are left. Every backend calls this, because a run's harness is in a bubblewrap."""
    left = mount_tables.kill_all(worker_tag(), run_id)
    _release_cgroups_and_stubs(run_id)
    return left


def _release_cgroups_and_stubs(run_id: str) -> None:
    cgroup_of(run_id).remove()
    cgroup_of(run_id, is_rehearsal=True).remove()
    RunFolder(run_id).stubs.remove()
