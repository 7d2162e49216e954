"""The supervisor, which starts a sandbox's commands for a worker and relays their output.

It exchanges frames with the worker on one socket, its **channel**. It exits when the channel closes or the worker's
heartbeats stop, and that ends the sandbox.

Two things can hold a sandbox's processes still, and they may overlap. A **freeze** lasts while an approved command
runs. A **pause** holds the whole run, and also stops the commands' time limits.
"""

from __future__ import annotations

import contextlib
import errno
import io
import select
import selectors
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from sandgate_sandbox import frames
from sandgate_sandbox.freezer import Freezer

HandOut = Callable[[socket.socket], None]  # it gives the worker a socket
SIGKILL = 9  # on Windows, the signal module lacks it
READ_BYTES = 65536
BUSY_POLL_SECONDS = 0.02
IDLE_POLL_SECONDS = 0.5
# A command's children may hold its output open. After it exits, they get this long to finish writing.
EXIT_GRACE_SECONDS = 0.25
# Past its allowance a command's output is sampled, so that `yes` can't flood the worker.
SAMPLE_SECONDS = 0.1
SAMPLE_BYTES = 65536


class ProcessControl(ABC):
    """How processes are started and found, which depends on the kind of sandbox."""

    exit_fd: int  # it is readable once a process has exited
    freezer: Freezer  # for freezes
    pauser: Freezer  # for pauses. It leaves frozen whatever the other one holds

    @abstractmethod
    def spawn(self, request: dict, stdin: bytes, hand_out: HandOut) -> tuple[int, io.RawIOBase]:
        """Start a command. Return its process id, and its output, which never blocks."""

    @abstractmethod
    def reap(self) -> Iterator[tuple[int, int]]:
        """Yield the id and the exit code of each process that has exited."""

    @abstractmethod
    def send_signal(self, leader: int, number: int) -> None:
        """Signal the command whose first process is `leader`."""

    @abstractmethod
    def listing(self, handles: dict[int, int]) -> list[dict]:
        """Describe the live processes. `handles` has each command's handle, by the id of its first process."""

    @abstractmethod
    def kill(self, pid: int, started: int) -> int:
        """Kill a process and its descendants, and return how many they were."""


class Command:
    def __init__(self, request: dict, pid: int, stream: io.RawIOBase) -> None:
        self.id: int = request["id"]
        self.pid = pid
        self.stream: io.RawIOBase | None = stream  # None once its output has ended
        self.tty: bool = request["tty"]
        self.allowance: int = request["full_rate_bytes"]  # how much more output is sent whole
        self.deadline = time.monotonic() + request["timeout"]
        self.timed_out = False
        self.exit_code: int | None = None
        self.exit_due = 0.0  # the exit is reported by then, even if the output is still open
        self.exit_reported = False
        self.sample = b""  # the latest output past the allowance
        self.sample_due = 0.0
        self.skipped = 0  # how many bytes were dropped before the sample
        self.unsent_input = b""

    @property
    def has_unreported_exit(self) -> bool:
        return self.exit_code is not None and not self.exit_reported


class Supervisor:
    def __init__(
        self, channel: socket.socket, control: ProcessControl, hand_out: HandOut, *, silence_limit: float
    ) -> None:
        self.channel = channel
        self.control = control
        self.hand_out = hand_out
        self.ends_at = time.monotonic() + silence_limit  # each heartbeat sets it anew
        self.decoder = frames.Decoder()
        self.commands: dict[int, Command] = {}
        self.selector = selectors.DefaultSelector()
        self.freezer = control.freezer
        self.pauser = control.pauser
        self.paused_at: float | None = None

    @property
    def is_paused(self) -> bool:
        return self.paused_at is not None

    def serve(self) -> None:
        self.selector.register(self.channel, selectors.EVENT_READ)
        self.selector.register(self.control.exit_fd, selectors.EVENT_READ)
        self.send({"op": "ready"})
        while time.monotonic() < self.ends_at:
            for key, _ in self.selector.select(self.wait_seconds()):
                if key.fileobj is self.channel:
                    self.read_requests()
                elif key.data is None:
                    self.reap()
                else:
                    self.read_output(key.data)
            for command in list(self.commands.values()):
                self.advance(command)
            self.freezer.enforce()
            self.pauser.enforce()

    def wait_seconds(self) -> float:
        for command in self.commands.values():
            if command.sample or command.unsent_input or command.has_unreported_exit:
                return BUSY_POLL_SECONDS
        if self.freezer.frozen and not self.is_paused:
            return BUSY_POLL_SECONDS
        return IDLE_POLL_SECONDS

    def send(self, header: dict, body: bytes = b"") -> None:
        self.channel.settimeout(max(self.ends_at - time.monotonic(), 0.01))  # a frozen worker reads nothing
        self.channel.sendall(frames.encode(header, body))

    # The worker's requests

    def read_requests(self) -> None:
        data = self.channel.recv(READ_BYTES)
        if not data:
            self.ends_at = 0
        for request, body in self.decoder.feed(data):
            self.handle_request(request, body)

    def handle_request(self, request: dict, body: bytes) -> None:
        operation = request["op"]
        if operation == "heartbeat":
            self.ends_at = time.monotonic() + request["seconds"]
        elif operation == "start":
            self.start(request, body)
        elif operation == "ask":
            self.send({"op": "answer", "id": request["id"], "value": self.answer(request)})
        elif operation == "thaw":
            self.thaw()
        elif operation == "unpause":
            self.unpause()
        elif command := self.commands.get(request.get("id", -1)):
            if operation == "input":
                command.unsent_input += body
            elif operation == "signal":
                self.control.send_signal(command.pid, request["signal"])

    def answer(self, request: dict) -> object:
        question = request["to"]
        if question == "freeze":
            return self.freeze()
        if question == "pause":
            return self.pause()
        if question == "connect":
            return self.connect(request["port"])
        if question == "list":
            return self.control.listing({command.pid: command.id for command in self.commands.values()})
        return self.control.kill(request["pid"], request["started"])

    def freeze(self) -> int:
        self.freezer.freeze()
        if self.is_paused:  # the end of the pause must now leave these processes frozen
            self.pauser.leave_to(self.freezer)
            self.pauser.freeze()
        return len(self.freezer.frozen)

    def thaw(self) -> None:
        if self.is_paused:
            self.freezer.leave_to(self.pauser)
        else:
            self.freezer.thaw()

    def pause(self) -> int:
        self.paused_at = self.paused_at or time.monotonic()
        self.pauser.freeze()
        return len(self.pauser.frozen)

    def unpause(self) -> None:
        self.pauser.thaw()
        if self.paused_at is not None:
            for command in self.commands.values():
                command.deadline += time.monotonic() - self.paused_at
        self.paused_at = None

    def connect(self, port: int) -> int:
        """Give the worker a connection to the port, and return 1. Return 0 if nothing listens there."""
        connection = connect_on_loopback(port)
        if connection is None:
            return 0
        self.hand_out(connection)
        return 1

    # Commands

    def start(self, request: dict, stdin: bytes) -> None:
        try:
            pid, stream = self.control.spawn(request, stdin, self.hand_out)
        except OSError as error:
            message = f"sandgate: could not start the command: {error}\n"
            self.send({"op": "output", "id": request["id"], "skipped": 0}, message.encode())
            self.send({"op": "exit", "id": request["id"], "code": 127, "timed_out": False})
            self.send({"op": "closed", "id": request["id"]})
            return
        command = Command(request, pid, stream)
        self.commands[command.id] = command
        self.selector.register(stream, selectors.EVENT_READ, command)

    def reap(self) -> None:
        for pid, code in self.control.reap():
            shell_code = code if code >= 0 else 128 - code  # a negative code is the signal that killed it
            for command in self.commands.values():
                if command.pid == pid and command.exit_code is None:
                    command.exit_code = min(shell_code, 255)
                    command.exit_due = time.monotonic() + EXIT_GRACE_SECONDS

    def read_output(self, command: Command) -> None:
        assert command.stream is not None
        try:
            data = command.stream.read(READ_BYTES)
        except OSError:  # a terminal reports its end as EIO
            data = b""
        if data is None:  # there is nothing to read yet
            return
        if not data:
            self.selector.unregister(command.stream)
            command.stream.close()
            command.stream = None
        elif command.allowance > 0:
            command.allowance -= len(data)
            self.send({"op": "output", "id": command.id, "skipped": 0}, data)
        else:
            combined = command.sample + data
            command.sample = combined[-SAMPLE_BYTES:]
            command.skipped += len(combined) - len(command.sample)

    def advance(self, command: Command) -> None:
        """Write the command's input, enforce its time limit, and send the worker whatever is due."""
        now = time.monotonic()
        self.write_input(command)
        if now > command.deadline and not command.timed_out and not self.is_paused:
            command.timed_out = True
            self.control.send_signal(command.pid, SIGKILL)
        has_output_ended = command.stream is None
        is_exit_due = command.has_unreported_exit and (has_output_ended or now > command.exit_due)
        if command.sample and (now > command.sample_due or is_exit_due or has_output_ended):
            self.send({"op": "output", "id": command.id, "skipped": command.skipped}, command.sample)
            command.sample = b""
            command.skipped = 0
            command.sample_due = now + SAMPLE_SECONDS
        if is_exit_due:
            command.exit_reported = True
            self.send({"op": "exit", "id": command.id, "code": command.exit_code, "timed_out": command.timed_out})
        if command.exit_reported and has_output_ended:
            del self.commands[command.id]
            self.send({"op": "closed", "id": command.id})

    def write_input(self, command: Command) -> None:
        """Only a command on a terminal takes input. For any other, the input is dropped."""
        if not command.unsent_input:
            return
        written = len(command.unsent_input)
        if command.tty and command.stream is not None:
            with contextlib.suppress(OSError):  # the terminal is closing, and nobody is left to read it
                written = command.stream.write(command.unsent_input) or 0
        command.unsent_input = command.unsent_input[written:]


def connect_on_loopback(port: int) -> socket.socket | None:
    """A connection to a busy listener is returned unfinished, since the supervisor must not wait."""
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with contextlib.suppress(OSError), socket.socket(family) as attempt:
            attempt.setblocking(False)
            if attempt.connect_ex((address, port)) in (0, errno.EINPROGRESS, errno.EWOULDBLOCK):
                select.select([], [attempt], [attempt], 0.1)
                if not attempt.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    return attempt.dup()
    return None
