"""Starts a sandbox's commands and relays their output. It runs on the sandbox's own Python (3.9 or later)."""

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

HandOut = Callable[[socket.socket], None]  # it gives the host a socket
SIGKILL = 9
READ_BYTES = 65536
# A command's children may hold its output open. After it exits, they get this long to finish writing.
EXIT_GRACE_SECONDS = 0.25
# Past its allowance a command's output is sampled, so that `yes` can't flood the host.
SAMPLE_SECONDS = 0.1
SAMPLE_BYTES = 65536


class System(ABC):
    """How processes are started and found, which depends on the kind of sandbox."""

    exits: int  # readable once a process has exited
    freezer: Freezer
    pauser: Freezer  # it leaves frozen whatever the other one holds

    @abstractmethod
    def spawn(self, request: dict, stdin: bytes, hand_out: HandOut) -> tuple[int, io.RawIOBase]:
        """Returns its process, and its output, which never blocks."""

    @abstractmethod
    def reap(self) -> Iterator[tuple[int, int]]: ...

    @abstractmethod
    def send_signal(self, leader: int, number: int) -> None: ...

    @abstractmethod
    def listing(self, handles: dict[int, int]) -> list[dict]: ...

    @abstractmethod
    def kill(self, pid: int, started: int) -> int:
        """With its descendants. Returns how many they were."""


class Command:
    def __init__(self, request: dict, pid: int, stream: io.RawIOBase) -> None:
        self.id: int = request["id"]
        self.pid = pid
        self.stream: io.RawIOBase | None = stream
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


class Supervisor:
    def __init__(self, host: socket.socket, system: System, hand_out: HandOut, *, silence_limit: float) -> None:
        self.host, self.system, self.hand_out = host, system, hand_out
        self.ends_at = time.monotonic() + silence_limit  # each heartbeat sets it anew
        self.decoder = frames.Decoder()
        self.commands: dict[int, Command] = {}
        self.selector = selectors.DefaultSelector()
        self.freezer, self.pauser = system.freezer, system.pauser
        self.paused_at: float | None = None

    def serve(self) -> None:
        self.selector.register(self.host, selectors.EVENT_READ)
        self.selector.register(self.system.exits, selectors.EVENT_READ)
        self.send({"op": "ready"})
        while time.monotonic() < self.ends_at:
            for key, _ in self.selector.select(self.wait_seconds()):
                if key.fileobj is self.host:
                    self.hear_host()
                elif key.data is None:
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
            self.ends_at = 0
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
                    self.system.send_signal(command.pid, request["signal"])

    def answer(self, request: dict) -> object:
        if request["to"] == "freeze":
            self.freezer.freeze()
            if self.paused_at is not None:  # the end of the pause must now leave them frozen
                self.pauser.leave_to(self.freezer)
                self.pauser.freeze()
            return len(self.freezer.frozen)
        if request["to"] == "pause":
            self.paused_at = self.paused_at or time.monotonic()
            self.pauser.freeze()
            return len(self.pauser.frozen)
        if request["to"] == "connect":
            if connection := connect_to(request["port"]):
                self.hand_out(connection)
            return int(connection is not None)
        if request["to"] == "list":
            return self.system.listing({command.pid: command.id for command in self.commands.values()})
        return self.system.kill(request["pid"], request["started"])

    def unpause(self) -> None:
        self.pauser.thaw()
        for command in self.commands.values():
            command.deadline += time.monotonic() - (self.paused_at or time.monotonic())
        self.paused_at = None

    def start(self, request: dict, stdin: bytes) -> None:
        try:
            pid, stream = self.system.spawn(request, stdin, self.hand_out)
        except OSError as error:
            message = f"sandgate: could not start the command: {error}\n"
            self.send({"op": "output", "id": request["id"], "skipped": 0}, message.encode())
            self.send({"op": "exit", "id": request["id"], "code": 127, "timed_out": False})
            self.send({"op": "closed", "id": request["id"]})
            return
        self.commands[request["id"]] = command = Command(request, pid, stream)
        self.selector.register(stream, selectors.EVENT_READ, command)

    def reap(self) -> None:
        for pid, code in self.system.reap():
            for command in self.commands.values():
                if command.pid == pid and command.exit_code is None:
                    command.exit_code = min(code if code >= 0 else 128 - code, 255)
                    command.exit_due = time.monotonic() + EXIT_GRACE_SECONDS

    def read_output(self, command: Command) -> None:
        assert command.stream is not None
        try:
            if (data := command.stream.read(READ_BYTES)) is None:
                return
        except OSError:  # a terminal reports its end as EIO
            data = b""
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

    def tend(self, command: Command) -> None:
        now = time.monotonic()
        self.write_input(command)
        if now > command.deadline and not command.timed_out and self.paused_at is None:
            command.timed_out = True
            self.system.send_signal(command.pid, SIGKILL)
        exited = command.exit_code is not None and not command.exit_reported
        report_exit = exited and (command.stream is None or now > command.exit_due)
        if command.sample and (now > command.sample_due or report_exit or command.stream is None):
            self.send({"op": "output", "id": command.id, "skipped": command.skipped}, command.sample)
            command.sample, command.skipped, command.sample_due = b"", 0, now + SAMPLE_SECONDS
        if report_exit:
            command.exit_reported = True
            self.send({"op": "exit", "id": command.id, "code": command.exit_code, "timed_out": command.timed_out})
        if command.exit_reported and command.stream is None:
            del self.commands[command.id]
            self.send({"op": "closed", "id": command.id})

    def write_input(self, command: Command) -> None:
        if not command.unsent_input:
            return
        written = len(command.unsent_input)
        if command.tty and command.stream is not None:
            with contextlib.suppress(OSError):  # the terminal is closing, and nobody is left to read it
                written = command.stream.write(command.unsent_input) or 0
        command.unsent_input = command.unsent_input[written:]


def connect_to(port: int) -> socket.socket | None:
    """On loopback. A busy listener's connection is returned unfinished, since nothing here may wait."""
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with contextlib.suppress(OSError), socket.socket(family) as attempt:
            attempt.setblocking(False)
            if attempt.connect_ex((address, port)) in (0, errno.EINPROGRESS, errno.EWOULDBLOCK):
                select.select([], [attempt], [attempt], 0.1)
                if not attempt.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    return attempt.dup()
    return None
