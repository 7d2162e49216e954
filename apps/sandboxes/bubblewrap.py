"""The default backend: a long-lived bubblewrap on the worker's own machine."""

import contextlib
import json
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

from django.conf import settings

from apps.core import programs
from apps.core.paths import WORKSPACE
from apps.core.text import decode
from apps.environments.shapes import Folder
from apps.policy.document import SandboxMode
from apps.sandboxes import mount_tables
from apps.sandboxes.mounts import mounts_for, workspace_mounts
from apps.sandboxes.protocol import (
    Command,
    CommandListener,
    OutputFile,
    Sandbox,
    SandboxError,
    SandboxSpec,
    UnprotectablePath,
    Workspace,
)
from apps.sandboxes.run_folder import RunFolder
from apps.sandboxes.supervised import SupervisorLink, host_thread
from apps.sandboxes.tree import Tree
from apps.sandboxes.untrusted_files import remove_tree
from sandgate_sandbox import bubblewrap
from sandgate_sandbox.bubblewrap import Launched, LaunchError, Mount, User
from sandgate_sandbox.cgroups import Cgroup

SCRATCH_BYTES = 512 * 2**20
MAX_FILE_BYTES = 8 * 2**30
START_SECONDS = 20
KILL_SECONDS = 5
REHEARSAL_FILE_BYTES = 256 * 2**20


class BubblewrapSandbox:
    def __init__(self, spec: SandboxSpec, mounts: list[Mount], user: User | None) -> None:
        self._spec = spec
        inside = [mount for mount in mounts if mount.target.startswith(f"{WORKSPACE}/")]
        self.protected = [mount.target.removeprefix(f"{WORKSPACE}/") for mount in inside if not mount.writable]
        self._pid = 0  # of the supervisor, once it is ready
        self._gone = threading.Event()
        self.ended: Future[None] = Future()
        self._complaint = ""
        self._link = SupervisorLink(
            heartbeat_seconds=settings.LEASE_SECONDS / 4,
            single_command=spec.is_sibling or spec.is_rehearsal,
            on_lost=self._end,
        )
        launched = host_thread.submit(self._launch(mounts, user)).result()
        with open(launched.info_fd, "rb") as info, launched.handout:
            if not self._link.settled.wait(START_SECONDS) or not self._link.is_alive:
                self.close()
                raise SandboxError(f"bubblewrap could not start: {self._complaint or 'it gave no reason'}")
            self._pid = json.loads(os.read(info.fileno(), 65536))["child-pid"]
            self.listener = socket.socket(fileno=socket.recv_fds(launched.handout, 1, 1)[1][0])
            self.listener.set_inheritable(False)
        self._apply_limits()

    @property
    def is_alive(self) -> bool:
        return self._link.is_alive

    def start(self, command: Command, listener: CommandListener) -> int:
        return self._link.start(command, self._rlimits, listener)

    def write(self, handle: int, data: bytes) -> None:
        self._link.send({"op": "input", "id": handle}, data)

    def signal(self, handle: int, number: int) -> None:
        self._link.send({"op": "signal", "id": handle, "signal": number})

    def freeze(self) -> int:
        try:
            return self._link.freeze().result(KILL_SECONDS) if self.is_alive else 0
        except TimeoutError:
            self.close()
            return 0

    def thaw(self) -> None:
        self._link.send({"op": "thaw"})

    def protects_its_paths(self) -> bool:
        # Comparing inode numbers isn't enough: `rm -rf .git; git init` often gets the same one back.
        try:
            with contextlib.ExitStack() as handles:
                needed, mounted = workspace_mounts(self._spec, handles), mount_tables.mount_points(self._pid)
        except (OSError, UnprotectablePath):
            return False
        return all(mounted.get(mount.target) == mount.writable for mount in needed)

    def close(self) -> None:
        self._kill()
        self._gone.wait(KILL_SECONDS)

    async def _launch(self, mounts: list[Mount], user: User | None) -> Launched:
        program = programs.bubblewrap()
        if program is None:
            raise SandboxError("bubblewrap is not installed, or is too old; `sandgate doctor` names the fix")
        launched = bubblewrap.launch(
            program=program,
            mounts=mounts,
            files=self._spec.files,
            user=user,
            scratch_bytes=SCRATCH_BYTES,
            silence_limit=settings.LEASE_SECONDS,
        )
        self._process = launched.process
        await host_thread.loop.create_unix_connection(lambda: self._link, sock=launched.channel)
        return launched

    def _apply_limits(self) -> None:
        """No command has started yet, so each will inherit these."""
        memory, processes = settings.SANDBOX_MEMORY_BYTES, settings.SANDBOX_PROCESSES
        self._rlimits = {
            "RLIMIT_CORE": 0,
            "RLIMIT_FSIZE": REHEARSAL_FILE_BYTES if self._spec.is_rehearsal else MAX_FILE_BYTES,
            "RLIMIT_NPROC": processes,
        }
        cgroup = _cgroup(self._spec.run_id, self._spec.is_rehearsal)
        self.limits_by = "rlimit"
        with contextlib.suppress(OSError):
            if cgroup.create(memory_bytes=memory, processes=processes):
                cgroup.add(self._pid)
                self.limits_by = "cgroup"
        if self.limits_by == "rlimit":
            self._rlimits["RLIMIT_DATA"] = memory  # RLIMIT_AS would crash Node

    def _kill(self) -> None:
        # Killing the first process makes the kernel kill the rest, and lets bubblewrap reap it.
        with contextlib.suppress(ProcessLookupError):
            if not self._pid:
                self._process.kill()
            elif self._process.poll() is None:  # or the id is no longer the supervisor's
                os.kill(self._pid, signal.SIGKILL)

    def _end(self) -> None:
        self._kill()
        self.ended.set_result(None)
        threading.Thread(target=self._reap, name="reaper", daemon=True).start()

    def _reap(self) -> None:
        self._complaint = decode(self._process.communicate()[1]).strip()[-500:]
        self._gone.set()


class BubblewrapBackend:
    def shell(self, script: str) -> list[str]:
        return ["/bin/bash" if Path("/bin/bash").exists() else "/bin/sh", "-c", "--", script]

    def patcher(self, *, follow_links: bool) -> list[str]:
        with _as_sandbox_error():
            return [*bubblewrap.python_command("apply_patch"), *([] if follow_links else ["--no-links"])]

    def create_workspace(self, run_id: str, mounted: Sequence[Folder]) -> None:
        with _as_sandbox_error():
            RunFolder(run_id, mounted).create()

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
        _cgroup(run_id, is_rehearsal=True).remove()
        with _as_sandbox_error():
            remove_tree(RunFolder(run_id).rehearsal)

    def outputs(self, run_id: str) -> Iterator[OutputFile]:
        with _as_sandbox_error():
            yield from RunFolder(run_id).outputs()

    def kill_all(self, run_id: str) -> int:
        deadline = time.monotonic() + KILL_SECONDS
        while (left := mount_tables.processes_of(run_id)) and time.monotonic() < deadline:
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.02)
        _release(run_id)
        return len(left)

    def release_leftovers(self) -> None:
        for folder in settings.DATA.runs.glob("run_*"):
            _release(folder.name)

    def remove_workspace(self, run_id: str) -> None:
        with _as_sandbox_error():
            RunFolder(run_id).remove()


def _release(run_id: str) -> None:
    _cgroup(run_id).remove()
    _cgroup(run_id, is_rehearsal=True).remove()
    RunFolder(run_id).placeholders.remove()


def _cgroup(run_id: str, is_rehearsal: bool = False) -> Cgroup:
    """A rehearsal has its own, so that it can't starve the agent's processes."""
    return Cgroup(f"sandgate-{run_id}" + "-rehearsal" * is_rehearsal)


@contextlib.contextmanager
def _as_sandbox_error() -> Iterator[None]:
    try:
        yield
    except (LaunchError, OSError) as error:
        raise SandboxError(str(error)) from error
