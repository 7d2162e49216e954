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
from collections.abc import Iterable, Iterator

from sandgate_sandbox import command_lines, processes
from sandgate_sandbox.freezer import Freezer
from sandgate_sandbox.places import PROXY_ADDRESS
from sandgate_sandbox.supervisor import READ_BYTES, HandOut, ProcessControl, Supervisor

PR_SET_DUMPABLE = 4
TERMINAL_SIZE = struct.pack("HHHH", 40, 120, 0, 0)  # 40 rows of 120 columns


class FirstProcess(ProcessControl):
    def __init__(self) -> None:
        self.freezer = Freezer()
        self.pauser = Freezer()
        self.exit_fd, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)  # only a signal with a handler writes to the wakeup pipe

    def spawn(self, request: dict, stdin: bytes, hand_out: HandOut) -> tuple[int, io.RawIOBase]:
        ours, child_input, child_output = open_streams(request, stdin, hand_out)
        try:
            pid = os.fork()
            if pid == 0:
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
        os.read(self.exit_fd, READ_BYTES)
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                yield pid, os.waitstatus_to_exitcode(status)

    def send_signal(self, leader: int, number: int) -> None:
        """Signal the process group. SIGKILL also reaches what has left it, as `timeout` and job control do."""
        targets = [-leader]
        if number == signal.SIGKILL:
            targets.extend(processes.family_of(leader))
        _signal_each(targets, number)

    def listing(self, handles: dict[int, int]) -> list[dict]:
        return processes.listing(handles)

    def kill(self, pid: int, started: int) -> int:
        if not processes.is_same(pid, started):
            return 0
        family = processes.family_of(pid)
        _signal_each(family, signal.SIGKILL)
        return len(family)


def _signal_each(targets: Iterable[int], number: int) -> None:
    for target in targets:
        with contextlib.suppress(ProcessLookupError):
            os.kill(target, number)


def become_command(request: dict, stdin: int, output: int) -> None:
    """Turn the forked child into the command. This never returns."""
    try:
        os.setsid()
        stdout = stdin if request.get("linked") else output  # see `open_streams`
        os.dup2(stdin, 0)
        os.dup2(stdout, 1)
        os.dup2(output, 2)
        if request["tty"]:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would inherit that
            signal.signal(number, signal.SIG_DFL)
        _set_rlimits(request["rlimits"])
        os.chdir(request["cwd"])
        argv = command_lines.resolve(request["argv"])
        os.execve(argv[0], argv, request["env"])
    except BaseException as error:
        os.write(2, f"sandgate: could not start the command: {error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def _set_rlimits(rlimits: dict[str, int]) -> None:
    """The limits are named as in the `resource` module. None is raised above its present hard limit."""
    for name, value in rlimits.items():
        kind = getattr(resource, name)
        _, hard_limit = resource.getrlimit(kind)
        limit = value if hard_limit == resource.RLIM_INFINITY else min(value, hard_limit)
        resource.setrlimit(kind, (limit, limit))


def open_streams(request: dict, stdin: bytes, hand_out: HandOut) -> tuple[int, int, int]:
    """Return our end of the output, then the child's input and output."""
    if request.get("linked"):  # the worker talks to the command on a socket, and only its errors come through us
        worker_end, command_end = socket.socketpair()
        hand_out(worker_end)
        errors_reader, errors_writer = os.pipe()
        return errors_reader, command_end.detach(), errors_writer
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


def protect_from_commands() -> None:
    """Keep commands, which share our uid, out of our memory and our channel to the worker."""
    if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        sys.exit("the supervisor could not make itself non-dumpable")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the kernel gives a first process no signal without a handler


def proxy_listener() -> socket.socket:
    """Listen for connections to the proxy. The sandbox has no network but loopback, so this is the only way out."""
    return socket.create_server(PROXY_ADDRESS, backlog=1024)


def _pass_to_worker(connection: socket.socket) -> None:
    """Send the socket's file descriptor on standard output, which in a bubblewrap is a Unix socket."""
    with connection, socket.socket(fileno=os.dup(1)) as handout:
        socket.send_fds(handout, [b"."], [connection.fileno()])


def main() -> None:
    """Run as a bubblewrap's first process, with standard input as the channel."""
    protect_from_commands()
    _pass_to_worker(proxy_listener())
    channel = socket.socket(fileno=0)
    supervisor = Supervisor(channel, FirstProcess(), _pass_to_worker, silence_limit=float(sys.argv[1]))
    supervisor.serve()
