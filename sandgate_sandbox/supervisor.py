"""A sandbox's first process: it starts commands, relays their output and reaps orphans.

It runs on the sandbox's own Python (3.9 or later). When it exits, the kernel kills the rest.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import resource
import selectors
import signal
import socket
import struct
import sys
import termios
import time

from sandgate_sandbox import frames, processes
from sandgate_sandbox.freezer import Freezer

PR_SET_DUMPABLE = 4
READ_BYTES = 65536
# A command's children may hold its output open. After it exits, they get this long to finish writing.
EXIT_GRACE_SECONDS = 0.25
# Past its allowance a command's output is sampled, so that `yes` can't flood the host.
SAMPLE_SECONDS = 0.1
SAMPLE_BYTES = 65536
PROXY_ADDRESS = ("127.0.0.1", 31280)
TERMINAL_SIZE = struct.pack("HHHH", 40, 120, 0, 0)


class Command:
    def __init__(self, request: dict, pid: int, fd: int) -> None:
        self.id: int = request["id"]
        self.pid = pid
        self.fd: int | None = fd
        self.tty: bool = request["tty"]
        self.allowance: int = request["full_rate_bytes"]
        self.deadline = time.monotonic() + request["timeout"]
        self.timed_out = False
        self.exit_code: int | None = None
        self.exit_due = 0.0
        self.exit_reported = False
        self.sample = b""
        self.sample_due = 0.0
        self.skipped = 0
        self.unsent_input = b""

    def send_signal(self, number: int) -> None:
        """SIGKILL also reaches what has left the process group, as `timeout` and job control do."""
        relatives = processes.family_of(self.pid) if number == signal.SIGKILL else set()
        for target in (-self.pid, *relatives):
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
        os.execve(request["argv"][0], request["argv"], request["env"])
    except BaseException as error:
        os.write(2, f"sandgate: could not start the command: {error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def open_streams(request: dict, stdin: bytes) -> tuple[int, int, int]:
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


class Supervisor:
    def __init__(self, host: socket.socket, silence_limit: float) -> None:
        self.host = host
        self.ends_at = time.monotonic() + silence_limit  # each heartbeat sets it anew
        self.decoder = frames.Decoder()
        self.commands: dict[int, Command] = {}
        self.selector = selectors.DefaultSelector()
        self.freezer = Freezer()
        self.pauser = Freezer()  # it leaves frozen whatever the other one holds
        self.paused_at: float | None = None

    def serve(self) -> None:
        child_signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.selector.register(self.host, selectors.EVENT_READ)
        self.selector.register(child_signals, selectors.EVENT_READ)
        self.send({"op": "ready"})
        while time.monotonic() < self.ends_at:
            for key, _ in self.selector.select(self.wait_seconds()):
                if key.fileobj is self.host:
                    self.hear_host()
                elif key.fd == child_signals:
                    os.read(child_signals, READ_BYTES)
                    self.reap()
                else:
                    self.read_output(key.data)
            for command in list(self.commands.values()):
                self.tend(command)
            self.freezer.enforce()
            self.pauser.enforce()

    def wait_seconds(self) -> float:
        for command in self.commands.values():
            exit_unreported = command.exit_code is not None and not command.exit_reported
            if command.sample or command.unsent_input or exit_unreported:
                return 0.02
        return 0.02 if self.freezer.frozen and self.paused_at is None else 0.5

    def send(self, header: dict, body: bytes = b"") -> None:
        self.host.settimeout(max(self.ends_at - time.monotonic(), 0.01))  # a frozen host reads nothing
        self.host.sendall(frames.encode(header, body))

    def hear_host(self) -> None:
        data = self.host.recv(READ_BYTES)
        if not data:
            sys.exit(0)
        for request, body in self.decoder.feed(data):
            if request["op"] == "heartbeat":
                self.ends_at = time.monotonic() + request["seconds"]
            elif request["op"] == "start":
                self.start(request, body)
            elif request["op"] == "ask":
                self.send({"op": "answer", "id": request["id"], "value": self.answer(request)})
            elif request["op"] == "thaw" and self.paused_at is not None:
                self.freezer.leave_to(self.pauser)
            elif request["op"] == "thaw":
                self.freezer.thaw()
            elif request["op"] == "unpause":
                self.unpause()
            elif command := self.commands.get(request.get("id", -1)):
                if request["op"] == "input":
                    command.unsent_input += body
                elif request["op"] == "signal":
                    command.send_signal(request["signal"])

    def answer(self, request: dict) -> object:
        if request["to"] == "freeze":
            self.freezer.freeze()
            return len(self.freezer.frozen)
        if request["to"] == "pause":
            self.paused_at = self.paused_at or time.monotonic()
            self.pauser.freeze()
            return len(self.pauser.frozen)
        if request["to"] == "socket":
            with contextlib.suppress(OSError):
                hand_out(socket.socket(request["family"]))
                return 1
            return 0
        if request["to"] == "list":
            return processes.listing({command.pid: command.id for command in self.commands.values()})
        doomed = processes.family_of(request["pid"]) if processes.is_same(request["pid"], request["started"]) else set()
        for pid in doomed:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return len(doomed)

    def unpause(self) -> None:
        self.pauser.thaw()
        for command in self.commands.values():
            command.deadline += time.monotonic() - (self.paused_at or time.monotonic())
        self.paused_at = None

    def start(self, request: dict, stdin: bytes) -> None:
        streams: tuple[int, ...] = ()
        try:
            streams = ours, child_input, child_output = open_streams(request, stdin)
            pid = os.fork()
        except OSError as error:
            for fd in streams:
                os.close(fd)
            message = f"sandgate: could not start the command: {error}\n"
            self.send({"op": "output", "id": request["id"], "skipped": 0}, message.encode())
            self.send({"op": "exit", "id": request["id"], "code": 127, "timed_out": False})
            self.send({"op": "closed", "id": request["id"]})
            return
        if pid == 0:
            become_command(request, child_input, child_output)
        os.close(child_input)
        os.close(child_output)
        os.set_blocking(ours, False)
        self.commands[request["id"]] = command = Command(request, pid, ours)
        self.selector.register(ours, selectors.EVENT_READ, command)

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                code = os.waitstatus_to_exitcode(reaped[1])
                for command in self.commands.values():
                    if command.pid == reaped[0] and command.exit_code is None:
                        command.exit_code = code if code >= 0 else 128 - code
                        command.exit_due = time.monotonic() + EXIT_GRACE_SECONDS

    def read_output(self, command: Command) -> None:
        assert command.fd is not None
        try:
            data = os.read(command.fd, READ_BYTES)
        except BlockingIOError:
            return
        except OSError:  # a terminal reports its end as EIO
            data = b""
        if not data:
            self.selector.unregister(command.fd)
            os.close(command.fd)
            command.fd = None
        elif command.allowance > 0:
            command.allowance -= len(data)
            self.send({"op": "output", "id": command.id, "skipped": 0}, data)
        else:
            combined = command.sample + data
            command.sample = combined[-SAMPLE_BYTES:]
            command.skipped += len(combined) - len(command.sample)

    def tend(self, command: Command) -> None:
        now = time.monotonic()
        self.write_input(command)
        if now > command.deadline and not command.timed_out and self.paused_at is None:
            command.timed_out = True
            command.send_signal(signal.SIGKILL)
        exited = command.exit_code is not None and not command.exit_reported
        report_exit = exited and (command.fd is None or now > command.exit_due)
        if command.sample and (now > command.sample_due or report_exit or command.fd is None):
            self.send({"op": "output", "id": command.id, "skipped": command.skipped}, command.sample)
            command.sample, command.skipped, command.sample_due = b"", 0, now + SAMPLE_SECONDS
        if report_exit:
            command.exit_reported = True
            self.send({"op": "exit", "id": command.id, "code": command.exit_code, "timed_out": command.timed_out})
        if command.exit_reported and command.fd is None:
            del self.commands[command.id]
            self.send({"op": "closed", "id": command.id})

    def write_input(self, command: Command) -> None:
        if not command.unsent_input:
            return
        written = len(command.unsent_input)
        if command.tty and command.fd is not None:
            try:
                written = os.write(command.fd, command.unsent_input)
            except BlockingIOError:
                written = 0
            except OSError:
                pass  # the terminal is closing, and nobody is left to read it
        command.unsent_input = command.unsent_input[written:]


def hand_out(ours: socket.socket) -> None:
    with ours, socket.socket(fileno=os.dup(1)) as host:
        socket.send_fds(host, [b"."], [ours.fileno()])


def main() -> None:
    # Commands share our uid. Non-dumpable keeps them out of our memory and our socket to the host,
    # and the kernel gives a first process no signal that it has no handler for.
    if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        sys.exit("the supervisor could not make itself non-dumpable")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The sandbox has no network but loopback. The host accepts on this socket, which is thus the only way out.
    hand_out(socket.create_server(PROXY_ADDRESS, backlog=1024))
    Supervisor(socket.socket(fileno=0), silence_limit=float(sys.argv[1])).serve()
