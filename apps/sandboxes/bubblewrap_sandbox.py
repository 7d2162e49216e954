"""One running bubblewrap, with its supervisor and its limits."""

import contextlib
import json
import os
import signal
import socket
import threading
from concurrent.futures import Future
from typing import TypeVar

from django.conf import settings
from pydantic import TypeAdapter, ValidationError

from apps.core import programs
from apps.core.paths import WORKSPACE
from apps.core.text import decode
from apps.sandboxes import mount_tables
from apps.sandboxes.mounts import workspace_mounts
from apps.sandboxes.protocol import (
    Command,
    CommandListener,
    LiveProcess,
    SandboxError,
    SandboxSpec,
    UnprotectablePath,
)
from apps.sandboxes.supervised import SupervisorLink, host_thread
from sandgate_sandbox import bubblewrap
from sandgate_sandbox.bubblewrap import Launched, Mount, User
from sandgate_sandbox.cgroups import Cgroup

SCRATCH_BYTES = 512 * 2**20
MAX_FILE_BYTES = 8 * 2**30
START_SECONDS = 20
KILL_SECONDS = ANSWER_SECONDS = 5
REHEARSAL_FILE_BYTES = 256 * 2**20
COUNT, LISTING = TypeAdapter(int), TypeAdapter(list[LiveProcess])
T = TypeVar("T")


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
            heartbeat_seconds=settings.LEASE_SECONDS / 8,
            single_command=spec.is_sibling or spec.is_rehearsal,
            on_lost=self._end,
        )
        self._handing = threading.Lock()
        launched = host_thread.submit(self._launch(mounts, user)).result()
        with open(launched.info_fd, "rb") as info:
            if not self._link.settled.wait(START_SECONDS) or not self._link.is_alive:
                self.close()
                raise SandboxError(f"bubblewrap could not start: {self._complaint or 'it gave no reason'}")
            self._pid = json.loads(os.read(info.fileno(), 65536))["child-pid"]
        self.listener = self._take_socket()
        self._apply_limits()

    @property
    def is_alive(self) -> bool:
        return self._link.is_alive

    def start(self, command: Command, listener: CommandListener) -> int:
        return self._link.start(command, self._rlimits, listener)

    def start_linked(self, command: Command, listener: CommandListener) -> tuple[int, socket.socket]:
        with self._handing:
            return self._link.start(command, self._rlimits, listener, is_linked=True), self._take_socket()

    def connect(self, port: int) -> socket.socket:
        """A socket stays in the network namespace where it was made, whoever connects it."""
        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            with self._handing:
                inside = self._take_socket() if self._ask("socket", COUNT, 0, family=family) else None
            if inside:
                inside.settimeout(ANSWER_SECONDS)
                if inside.connect_ex((address, port)) == 0:
                    return inside
                inside.close()
        raise ConnectionRefusedError

    def write(self, handle: int, data: bytes) -> None:
        self._link.send({"op": "input", "id": handle}, data)

    def signal(self, handle: int, number: int) -> None:
        self._link.send({"op": "signal", "id": handle, "signal": number})

    def freeze(self) -> int:
        return self._ask("freeze", COUNT, 0)

    def thaw(self) -> None:
        self._link.send({"op": "thaw"})

    def pause(self) -> int:
        return self._ask("pause", COUNT, 0)

    def unpause(self) -> None:
        self._link.send({"op": "unpause"})

    def processes(self) -> list[LiveProcess]:
        return self._ask("list", LISTING, [])

    def kill(self, process: LiveProcess) -> bool:
        return bool(self._ask("kill", COUNT, 0, pid=process.pid, started=process.started))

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

    def _take_socket(self) -> socket.socket:
        try:
            taken = socket.socket(fileno=socket.recv_fds(self._handout, 1, 1)[1][0])
        except (OSError, IndexError):
            self.close()  # or one that came late would be taken for the next
            raise SandboxError("the sandbox ended, or handed over no socket") from None
        taken.set_inheritable(False)
        return taken

    def _ask(self, to: str, shape: TypeAdapter[T], if_ended: T, **details: int) -> T:
        """A supervisor that gives no proper answer is ended."""
        try:
            return shape.validate_python(self._link.ask(to, **details).result(ANSWER_SECONDS))
        except (TimeoutError, ValidationError):
            self.close()
            return if_ended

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
        self._process, self._handout = launched.process, launched.handout
        self._handout.settimeout(ANSWER_SECONDS)
        await host_thread.loop.create_unix_connection(lambda: self._link, sock=launched.channel)
        return launched

    def _apply_limits(self) -> None:
        """No command has started yet, so each will inherit these."""
        memory, processes = self._spec.size.memory_bytes, settings.SANDBOX_PROCESSES
        self._rlimits = {
            "RLIMIT_CORE": 0,
            "RLIMIT_FSIZE": REHEARSAL_FILE_BYTES if self._spec.is_rehearsal else MAX_FILE_BYTES,
            "RLIMIT_NPROC": processes,
        }
        cgroup = cgroup_of(self._spec.run_id, self._spec.is_rehearsal)
        self.limits_by = "rlimit"
        with contextlib.suppress(OSError):
            if cgroup.create(memory_bytes=memory, processes=processes):
                cgroup.add(self._pid)
                self.limits_by = "cgroup" if cgroup.limit_cpu(self._spec.size.cpus, self._pid) else "cgroup without cpu"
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
        with self._handing:
            self._handout.close()


def cgroup_of(run_id: str, is_rehearsal: bool = False) -> Cgroup:
    """A rehearsal has its own, so that it can't starve the agent's processes."""
    return Cgroup(f"sandgate-{run_id}-{mount_tables.worker_tag()}" + "-rehearsal" * is_rehearsal)
