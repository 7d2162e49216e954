"""Starting commands as ordinary child processes, on any operating system. They are found again by their tags."""

from __future__ import annotations

import collections
import contextlib
import errno
import io
import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any

from sandgate_sandbox import processes
from sandgate_sandbox.remote_agent import tagged_processes
from sandgate_sandbox.remote_agent.codex_entry import TAG_VARIABLE
from sandgate_sandbox.supervisor import READ_BYTES, SIGKILL, HandOut, ProcessControl

Translate = Callable[[dict], dict[str, Any]]  # it turns a worker's request into Popen's `args`, `cwd` and `env`
NO_TAG = "no mark"  # no tag starts with this


class ChildProcesses(ProcessControl):
    def __init__(self, tag_prefix: str, translate: Translate) -> None:
        self._tag_prefix = tag_prefix
        self._translate = translate
        self._tags: dict[int, str] = {}  # each command's tag, by its first process
        self._leaders: dict[int, str] = {}  # the same, but only while that process lives
        self._exited: collections.deque[tuple[int, int]] = collections.deque()
        self._exit_reader, self._exit_writer = socket.socketpair()
        self.exit_fd = self._exit_reader.fileno()
        self.freezer = tagged_processes.TaggedFreezer(tag_prefix, self._leaders)
        self.pauser = tagged_processes.TaggedFreezer(tag_prefix, self._leaders)

    def spawn(self, request: dict, stdin: bytes, hand_out: HandOut) -> tuple[int, io.RawIOBase]:
        options = self._translate(request)
        tag = f"{self._tag_prefix}{request['id']}/"
        options["env"][TAG_VARIABLE] = tag
        options["start_new_session"] = True
        with tagged_processes.spawn_lock:
            tagged_processes.reap_orphans()
            if request["tty"]:
                process, stream = _start_on_terminal(options)
            elif request.get("linked"):
                process, stream = _start_on_socket(options, hand_out)
            else:
                process, stream = _start_on_pipe(options, stdin)
            tagged_processes.awaited_pids.add(process.pid)
        self._leaders[process.pid] = tag
        self._tags[process.pid] = tag
        _in_background(self._wait, process)
        return process.pid, stream

    def reap(self) -> Iterator[tuple[int, int]]:
        self._exit_reader.recv(READ_BYTES)
        while self._exited:
            yield self._exited.popleft()

    def send_signal(self, leader: int, number: int) -> None:
        if number != SIGKILL and os.name == "posix":
            tagged_processes.send_signal(-leader, number)
        else:
            live_leaders = [leader] if leader in self._leaders else []  # after its exit, the id may be another's
            tagged_processes.kill_all(self._tags[leader], live_leaders)

    def listing(self, handles: dict[int, int]) -> list[dict]:
        handles_by_tag = {self._tags[pid]: handle for pid, handle in handles.items()}
        rows = self._find_all()[: processes.MAX_LISTED]
        return [{**row, "handle": handles_by_tag.get(row["mark"])} for row in rows]

    def kill(self, pid: int, started: int) -> int:
        if not any(row["pid"] == pid and row["started"] == started for row in self._find_all()):
            return 0
        # A command's first process takes all that has the command's tag with it. Any other takes only its descendants.
        family = tagged_processes.find(self._leaders.get(pid, NO_TAG), [pid])
        for row in family:
            tagged_processes.send_signal(row["pid"], SIGKILL)
        return len(family)

    def close(self) -> None:
        tagged_processes.kill_all(self._tag_prefix, self._leaders)
        self._exit_reader.close()
        self._exit_writer.close()

    def _find_all(self) -> list[dict]:
        return tagged_processes.find(self._tag_prefix, self._leaders)

    def _wait(self, process: subprocess.Popen[bytes]) -> None:
        exit_code = process.wait()
        self._exited.append((process.pid, exit_code))
        del self._leaders[process.pid]
        tagged_processes.awaited_pids.discard(process.pid)
        self._exit_writer.send(b".")


def _start_on_terminal(options: dict[str, Any]) -> tuple[subprocess.Popen[bytes], io.RawIOBase]:
    if os.name != "posix":
        raise OSError(errno.ENOTTY, "This executor has no terminals; leave out `tty`")
    import fcntl
    import termios

    ours, theirs = os.openpty()
    stream = io.FileIO(ours, "r+")
    os.set_blocking(ours, False)
    with io.FileIO(theirs, "r+") as end:
        process = subprocess.Popen(
            **options, stdin=end, stdout=end, stderr=end, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        )
    return process, stream


def _start_on_socket(options: dict[str, Any], hand_out: HandOut) -> tuple[subprocess.Popen[bytes], io.RawIOBase]:
    """The worker gets a socket for the command's input and output. Only its errors come through the supervisor."""
    pipe = subprocess.PIPE
    process = subprocess.Popen(**options, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)
    worker_end, command_end = socket.socketpair()
    hand_out(worker_end)
    _in_background(_copy_to_pipe, command_end.makefile("rb", 0), process.stdin)
    _in_background(_copy_to_socket, process.stdout, command_end)
    return process, _selectable(process.stderr)


def _start_on_pipe(options: dict[str, Any], stdin: bytes) -> tuple[subprocess.Popen[bytes], io.RawIOBase]:
    with tempfile.TemporaryFile(buffering=0) as source:
        source.write(stdin)
        source.seek(0)
        process = subprocess.Popen(**options, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0)
    return process, _selectable(process.stdout)


def _selectable(pipe: IO[bytes] | None) -> io.RawIOBase:
    """Windows can wait only for sockets, so a thread copies the pipe into one."""
    reader, writer = socket.socketpair()
    _in_background(_copy_to_socket, pipe, writer)
    with reader:  # the socket stays open until the returned file is closed too
        reader.setblocking(False)
        return reader.makefile("rb", 0)


def _copy_to_pipe(source: IO[bytes], target: IO[bytes]) -> None:
    with source, target:
        while data := source.read(READ_BYTES):
            while data:
                written = target.write(data)
                data = data[written:]


def _copy_to_socket(source: IO[bytes], target: socket.socket) -> None:
    with source, target:
        while data := source.read(READ_BYTES):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def _in_background(job: Callable[..., None], *arguments: object) -> None:
    def run() -> None:
        with contextlib.suppress(OSError):  # the other side has closed
            job(*arguments)

    threading.Thread(target=run, daemon=True).start()
