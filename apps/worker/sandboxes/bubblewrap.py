"""The default backend: a long-lived bubblewrap on the worker's own machine."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from django.conf import settings

from apps.core.programs import bubblewrap_with_overlays
from apps.worker.sandboxes.bubblewrap_sandbox import BubblewrapSandbox, bubblewrap_program, cgroup_of
from apps.worker.sandboxes.folder_backend import FolderBackend, as_sandbox_error
from apps.worker.sandboxes.programs import reachable
from apps.worker.sandboxes.protocol import HARNESS, Sandbox, SandboxError, SandboxSpec
from apps.worker.sandboxes.run_folder import RunFolder, worker_tag
from sandgate_sandbox import bubblewrap, mount_tables
from sandgate_sandbox.bubblewrap import Mount
from sandgate_sandbox.mounts import mounts_for
from sandgate_sandbox.untrusted_files import opened


class BubblewrapBackend(FolderBackend):
    def offer(self) -> str:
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
        _release(run_id)


def launch(spec: SandboxSpec, programs: Mapping[str, Path], devices: Sequence[str] = ()) -> BubblewrapSandbox:
    """`programs` are folders of the server's own, by where they are mounted."""
    for shared in bubblewrap.SYSTEM_FOLDERS:
        if settings.DATA.root.is_relative_to(shared):
            raise SandboxError(f"every sandbox can read {shared}, so the data folder can't be inside it")
    folder = RunFolder(spec.run_id, spec.folders)
    with as_sandbox_error(), contextlib.ExitStack() as handles:
        read_only = {target: reachable(source) for target, source in programs.items()}
        if spec.harness:
            read_only[mount_tables.mark_of(worker_tag())] = folder.installed
        mounts = [] if spec.harness else mounts_for(folder, spec.plan, worker_tag(), handles)
        mounts += [Mount(handles.enter_context(opened(read_only[each], os.O_PATH)), each, False) for each in read_only]
        return BubblewrapSandbox(spec, mounts, folder.user, devices)


def kill_bubblewraps(run_id: str) -> int:
    """With any backend, a run can have one for its harness."""
    left = mount_tables.kill_all(worker_tag(), run_id)
    _release(run_id)
    return left


def _release(run_id: str) -> None:
    cgroup_of(run_id).remove()
    cgroup_of(run_id, is_rehearsal=True).remove()
    RunFolder(run_id).placeholders.remove()
