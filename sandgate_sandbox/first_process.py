"""The supervisor as a Linux sandbox's first process. When it exits, the kernel kills the rest."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import io
import os
import resource
import signal
import socket
import struct
import sys
import termios
from collections.abc import Iterator

from sandgate_sandbox import processes, shipped
from sandgate_sandbox.freezer import Freezer
from sandgate_sandbox.places import PROXY_ADDRESS
from sandgate_sandbox.supervisor import READ_BYTES, HandOut, Supervisor, System

PR_SET_DUMPABLE = 4
TERMINAL_SIZE = struct.pack("HHHH", 40, 120, 0, 0)


class FirstProcess(System):
    def __init__(self) -> None:
        self.freezer, self.pauser = Freezer(), Freezer()
        self.exits, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def spawn(self, request: dict, stdin: bytes, hand_out: HandOut) -> tuple[int, io.RawIOBase]:
        ours, child_input, child_output = open_streams(request, stdin, hand_out)
        try:
            if (pid := os.fork()) == 0:
                become_command(request, child_input, child_output)
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(child_input)
            os.close(child_output)
        os.set_blocking(ours, False)
        return pid, io.FileIO(ours, "r+" if request["tty"] else "r")

    def reap(self) -> Iterator[tuple[int, int]]:
        os.read(self.exits, READ_BYTES)
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                yield reaped[0], os.waitstatus_to_exitcode(reaped[1])

    def send_signal(self, leader: int, number: int) -> None:
        """SIGKILL also reaches what has left the process group, as `timeout` and job control do."""
        _signal_each([-leader, *(processes.family_of(leader) if number == signal.SIGKILL else ())], number)

    def listing(self, handles: dict[int, int]) -> list[dict]:
        return processes.listing(handles)

    def kill(self, pid: int, started: int) -> int:
        doomed = processes.family_of(pid) if processes.is_same(pid, started) else set()
        _signal_each(list(doomed), signal.SIGKILL)
        return len(doomed)


def _signal_each(targets: list[int], number: int) -> None:
    for target in targets:
        with contextlib.suppress(ProcessLookupError):
            os.kill(target, number)


def become_command(request: dict, stdin: int, output: int) -> None:
    """Runs in the forked child, and never returns."""
    try:
        os.setsid()
        for source, target in ((stdin, 0), (stdin if request.get("linked") else output, 1), (output, 2)):
            os.dup2(source, target)
        if request["tty"]:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        for name, value in request["rlimits"].items():
            kind = getattr(resource, name)
            ceiling = resource.getrlimit(kind)[1]
            limit = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
            resource.setrlimit(kind, (limit, limit))
        os.chdir(request["cwd"])
        argv = shipped.resolve(request["argv"])
        os.execve(argv[0], argv, request["env"])
    except BaseException as error:
        os.write(2, f"sandgate: could not start the command: {error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def open_streams(request: dict, stdin: bytes, hand_out: HandOut) -> tuple[int, int, int]:
    """Return our end of the output, then the child's input and output."""
    if request.get("linked"):  # the host talks to it on a socket, and only its errors come through us
        hosts, its = socket.socketpair()
        hand_out(hosts)
        errors = os.pipe()
        return errors[0], its.detach(), errors[1]
    if request["tty"]:
        ours, theirs = os.openpty()
        fcntl.ioctl(ours, termios.TIOCSWINSZ, TERMINAL_SIZE)
        return ours, os.dup(theirs), theirs
    ours, theirs = os.pipe()
    if not stdin:
        return ours, os.open(os.devnull, os.O_RDONLY), theirs
    source = os.memfd_create("stdin")
    os.pwrite(source, stdin, 0)
    return ours, source, theirs


def shield() -> None:
    """Commands share our uid. Non-dumpable keeps them out of our memory and our link to the host."""
    if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        sys.exit("the supervisor could not make itself non-dumpable")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the kernel gives a first process no signal without a handler


def proxy_listener() -> socket.socket:
    """The sandbox has no network but loopback, so this is the only way out."""
    return socket.create_server(PROXY_ADDRESS, backlog=1024)


def _pass_to_host(ours: socket.socket) -> None:
    with ours, socket.socket(fileno=os.dup(1)) as host:
        socket.send_fds(host, [b"."], [ours.fileno()])


def main() -> None:
    shield()
    _pass_to_host(proxy_listener())
    Supervisor(socket.socket(fileno=0), FirstProcess(), _pass_to_host, silence_limit=float(sys.argv[1])).serve()
