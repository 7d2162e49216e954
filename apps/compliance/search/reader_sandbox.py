"""The sandbox in which `sandgate_readers` parses files.

A parser may be taken over by the file that it reads. So the sandbox has no network and nothing of the server's, it is
never told what is searched for, and all that it answers is checked.
"""

import contextlib
import logging
import os
import platform
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from django.conf import settings

import sandgate_readers
import sandgate_sandbox
from apps.core import programs
from apps.core.ids import new_id
from apps.core.text import decode
from sandgate_sandbox import bubblewrap, frames, seccomp
from sandgate_sandbox.cgroups import Cgroup

logger = logging.getLogger(__name__)
MAX_SECONDS = 600  # of waiting for the reader, for one file with all that is in it
MAX_MEMORY_BYTES = 2**30
SCRATCH_BYTES = 2**30  # in memory too, for a file in a file, and for libraries that read only from a disk
MAX_PROCESSES = 64
START_SECONDS = 60
RECEIVE_BYTES = 2**18
CODE = "/code"
CREDENTIALS = struct.Struct("iII")  # a process, its user and its group

Frame = tuple[dict[str, Any], bytes]


class SandboxUnavailable(Exception):
    """The sandbox can't start on this machine. The text says why."""


class ReaderFailed(Exception):
    """The reader crashed, or answered nonsense."""


class ReaderTooSlow(Exception):
    pass


class ReaderSandbox:
    """One sandbox for many files. It starts when a file needs it, and dies with the thread that started it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._pid = 0  # of the reader, once it is ready
        self._is_reading = False
        self._errors = ""
        self._problem = ""
        self._cgroup = Cgroup(f"sandgate-{new_id('readers')}")

    def read(self, reader_name: str, name: str, content: bytes | IO[bytes]) -> Iterator[Frame | None]:
        """Yield the reader's frames, and None after each second without any. Call `finish` after the file's last."""
        if self._is_reading:  # the rest of an earlier file would be taken for this one
            self.close()
        self.start()
        self._is_reading = True
        try:
            self._send_file({"reader": reader_name, "name": name}, content)
            yield from self._receive()
        except (OSError, frames.FrameError) as error:
            raise ReaderFailed from error

    def finish(self) -> None:
        self._is_reading = False

    def start(self) -> None:
        if self._problem:
            raise SandboxUnavailable(self._problem)
        if self._process:
            return
        try:
            self._launch()
        except SandboxUnavailable as error:
            self._problem = str(error)  # trying again for each file would only take long
            logger.warning("A trace can't read documents: %s", error)
            raise

    def close(self) -> None:
        if self._process is None:
            return
        self._channel.close()
        bubblewrap.kill(self._process, self._pid)
        _, errors = self._process.communicate()
        self._errors = decode(errors).strip()[-500:]
        self._process = None
        self._pid = 0
        self._cgroup.remove()

    def _launch(self) -> None:
        program = programs.bubblewrap()
        if program is None or platform.machine() not in seccomp.MACHINES:
            raise SandboxUnavailable("bubblewrap is not installed, or is too old")
        if any(settings.DATA.root.resolve().is_relative_to(folder) for folder in bubblewrap.SYSTEM_FOLDERS):
            raise SandboxUnavailable("the data folder is in a system folder such as /usr, which a sandbox can read")
        self._channel, theirs = socket.socketpair()
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        with theirs, tempfile.TemporaryFile() as seccomp_file:
            os.pwrite(seccomp_file.fileno(), seccomp.program(platform.machine()), 0)
            self._process = subprocess.Popen(
                [program, "--seccomp", str(seccomp_file.fileno()), *_arguments()],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[seccomp_file.fileno()],
                cwd="/",
                env={},
            )
        if not self._wait_until_ready():
            self.close()
            raise SandboxUnavailable(self._errors or "bubblewrap gave no reason")
        # Root is exempt from the limit on processes that the reader sets itself, but can usually make a cgroup.
        with contextlib.suppress(OSError):
            if self._cgroup.create(memory_bytes=MAX_MEMORY_BYTES + SCRATCH_BYTES, processes=MAX_PROCESSES):
                self._cgroup.add(self._pid)

    def _wait_until_ready(self) -> bool:
        """The reader starts by sending one byte, to which the kernel adds its process id."""
        self._channel.settimeout(START_SECONDS)
        try:
            first_byte, notes, _, _ = self._channel.recvmsg(1, socket.CMSG_SPACE(CREDENTIALS.size))
        except OSError:
            return False
        if first_byte:
            self._pid = CREDENTIALS.unpack(notes[0][2])[0]
        return bool(first_byte)

    def _receive(self) -> Iterator[Frame | None]:
        seconds: float = MAX_SECONDS
        decoder = frames.Decoder()
        self._channel.settimeout(1)
        while seconds > 0:
            began = time.monotonic()
            try:
                data = self._channel.recv(RECEIVE_BYTES)
            except TimeoutError:
                data = None
            seconds -= time.monotonic() - began  # the time that the caller takes doesn't count
            if data is None:
                yield None
            elif data:
                yield from decoder.feed(data)
            else:
                raise ReaderFailed
        raise ReaderTooSlow

    def _send_file(self, header: dict[str, str], content: bytes | IO[bytes]) -> None:
        self._channel.settimeout(START_SECONDS)
        if isinstance(content, bytes):
            self._channel.sendall(b"\0" + frames.encode(header, content))
            return
        descriptor = os.open(f"/proc/self/fd/{content.fileno()}", os.O_RDONLY)  # the reader mustn't write to our disk
        try:
            socket.send_fds(self._channel, [b"\0"], [descriptor])
        finally:
            os.close(descriptor)
        self._channel.sendall(frames.encode(header))


def _arguments() -> list[str]:
    python = os.path.realpath(sys.executable)
    libraries = [folder for folder in sys.path if Path(folder).name in ("site-packages", "dist-packages")]
    arguments = [*bubblewrap.ISOLATION.split(), *bubblewrap.system_folder_mounts()]
    arguments += ["--dev", "/dev", "--size", str(SCRATCH_BYTES), "--tmpfs", "/tmp"]
    for path in (python, f"{sys.base_prefix}/lib", f"{sys.base_prefix}/lib64", *libraries, "/etc/ld.so.cache"):
        if not any(Path(path).is_relative_to(folder) for folder in bubblewrap.SYSTEM_FOLDERS):
            arguments += ["--ro-bind-try", path, path]
    for package in (sandgate_readers, sandgate_sandbox):
        arguments += ["--ro-bind", package.__path__[0], f"{CODE}/{package.__name__}"]
    arguments += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]
    variables = {
        "PATH": "/usr/bin:/usr/local/bin",
        "PYTHONHOME": sys.base_prefix,
        "PYTHONPATH": os.pathsep.join([CODE, *libraries]),
        "PYTHONUTF8": "1",
        "OMP_THREAD_LIMIT": "1",
        "ARROW_DEFAULT_MEMORY_POOL": "system",  # its own reserves more than the limit on memory
    }
    for name, value in variables.items():
        arguments += ["--setenv", name, value]
    return [*arguments, "--", python, "-S", "-m", "sandgate_readers", str(MAX_MEMORY_BYTES), str(MAX_PROCESSES)]
