"""One running bubblewrap, with its supervisor and its limits."""

import contextlib
import socket
import threading
from collections.abc import Sequence

from django.conf import settings

from apps.core import programs
from apps.core.text import decode
from apps.worker.sandboxes.protocol import SandboxSpec
from apps.worker.sandboxes.run_folder import RunFolder, worker_tag
from apps.worker.sandboxes.supervised_sandbox import KILL_SECONDS, SupervisedSandbox
from apps.worker.sandboxes.supervisor_connection import sandbox_thread
from sandgate_sandbox import bubblewrap
from sandgate_sandbox.bubblewrap import Launched, Mount, User
from sandgate_sandbox.cgroups import Cgroup
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.mount_tables import mount_points
from sandgate_sandbox.mounts import are_in_place, protected_among
from sandgate_sandbox.system_view import SystemView

START_SECONDS = 20


class BubblewrapSandbox(SupervisedSandbox):
    isolation = "bubblewrap, seccomp"

    def __init__(
        self, spec: SandboxSpec, system: SystemView, mounts: list[Mount], user: User | None, devices: Sequence[str]
    ) -> None:
        super().__init__(spec)
        self.protected = protected_among(mounts)
        self._pid = 0  # of the supervisor, once it is ready
        self._gone = threading.Event()
        self._errors = ""
        launched = sandbox_thread.submit(self._launch(system, mounts, user, devices)).result()
        with open(launched.info_fd, "rb"):
            if pid := bubblewrap.first_pid(launched.info_fd, START_SECONDS):
                self._apply_limits(pid)  # the kernel is slow to move a process, so this overlaps its start
            if not pid or not self._wait_until_ready():
                self.close()
                raise SandboxError(f"bubblewrap could not start: {self._errors or 'it gave no reason'}")
        self._pid = pid
        self._covered = self._mount_points() & system.covers.keys()
        self.listener = self._take_socket()

    def protects_its_paths(self) -> bool:
        return are_in_place(RunFolder(self._spec.run_id, self._spec.folders), self._spec.access, self._pid)

    def has_lost_a_cover(self) -> bool:
        return bool(self._covered and self._covered - self._mount_points())

    def close(self) -> None:
        self._kill()
        self._gone.wait(KILL_SECONDS)

    def _mount_points(self) -> set[str]:
        with contextlib.suppress(OSError):  # It has ended.
            return set(mount_points(self._pid))
        return set()

    def _wait_until_ready(self) -> bool:
        return self._supervisor.ready_or_lost.wait(START_SECONDS) and self._supervisor.is_alive

    def _take_socket(self) -> socket.socket:
        try:
            _, fds, _, _ = socket.recv_fds(self._handout, 1, 1)
            taken = socket.socket(fileno=fds[0])
        except (OSError, IndexError):
            self.close()  # otherwise a socket that came late would be taken for the next
            raise SandboxError("the sandbox ended, or handed over no socket") from None
        taken.set_inheritable(False)
        return taken

    async def _launch(
        self, system: SystemView, mounts: list[Mount], user: User | None, devices: Sequence[str]
    ) -> Launched:
        launched = bubblewrap.launch(
            program=bubblewrap_program(),
            system=system,
            mounts=mounts,
            files=self._spec.files,
            user=user,
            devices=devices,
            silence_limit=settings.LEASE_SECONDS,
        )
        self._process = launched.process
        self._handout = launched.handout
        self._handout.settimeout(self.answer_seconds)
        await self._attach(launched.channel)
        return launched

    def _apply_limits(self, pid: int) -> None:
        """Limit the supervisor. No command has started yet, so each will inherit its limits."""
        memory = self._spec.size.memory_bytes
        cgroup = cgroup_of(self._spec.run_id, self._spec.is_rehearsal)
        self.limits_by = "rlimit"
        with contextlib.suppress(OSError):
            if cgroup.create(memory_bytes=memory, processes=settings.SANDBOX_PROCESSES):
                cgroup.add(pid)
                self.limits_by = "cgroup" if cgroup.limit_cpu(self._spec.size.cpus, pid) else "cgroup without cpu"
        if self.limits_by == "rlimit":
            self._rlimits["RLIMIT_DATA"] = memory  # RLIMIT_AS would crash Node

    def _kill(self) -> None:
        bubblewrap.kill(self._process, self._pid)

    def _end(self) -> None:
        self._kill()
        self.ended.set_result(None)
        threading.Thread(target=self._reap, name="reaper", daemon=True).start()

    def _reap(self) -> None:
        _, stderr = self._process.communicate()
        self._errors = decode(stderr).strip()[-500:]
        self._gone.set()
        with self._handout_lock:
            self._handout.close()


def bubblewrap_program() -> str:
    program = programs.bubblewrap()
    if program is None:
        raise SandboxError("bubblewrap is not installed, or is too old; `sandgate doctor` names the fix")
    return program


def cgroup_of(run_id: str, is_rehearsal: bool = False) -> Cgroup:
    """A rehearsal has a cgroup of its own, so that it can't starve the agent's processes."""
    name = f"sandgate-{run_id}-{worker_tag()}"
    return Cgroup(f"{name}-rehearsal" if is_rehearsal else name)
