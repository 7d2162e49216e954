"""Starting commands as ordinary child processes, on any operating system."""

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
from sandgate_sandbox.station import marked
from sandgate_sandbox.supervisor import READ_BYTES, SIGKILL, HandOut, System

Translate = Callable[[dict], dict[str, Any]]  # a host's request into `args`, `cwd` and `env`


class PlainSystem(System):
    def __init__(self, mark: str, translate: Translate) -> None:
        self._mark, self._translate = mark, translate
        self._leaders: dict[int, str] = {}  # the marks of the commands that haven't exited
        self._marks: dict[int, str] = {}
        self._exited: collections.deque[tuple[int, int]] = collections.deque()
        self._woken, self._waker = socket.socketpair()
        self.exits = self._woken.fileno()
        self.freezer, self.pauser = (marked.MarkedFreezer(mark, self._leaders) for _ in range(2))

    def spawn(self, request: dict, stdin: bytes, hand_out: HandOut) -> tuple[int, io.RawIOBase]:
        options, mark = self._translate(request), f"{self._mark}{request['id']}/"
        options["env"][marked.MARK], options["start_new_session"] = mark, True
        with marked.spawning:
            marked.bury_orphans()
            process, stream = _on_terminal(options) if request["tty"] else _on_pipes(options, request, stdin, hand_out)
            marked.awaited.add(process.pid)
        self._leaders[process.pid] = self._marks[process.pid] = mark
        _in_background(self._wait, process)
        return process.pid, stream

    def reap(self) -> Iterator[tuple[int, int]]:
        self._woken.recv(READ_BYTES)
        while self._exited:
            yield self._exited.popleft()

    def send_signal(self, leader: int, number: int) -> None:
        if number != SIGKILL and os.name == "posix":
            marked.send(-leader, number)
        else:
            marked.kill_all(self._marks[leader], {leader} & self._leaders.keys())

    def listing(self, handles: dict[int, int]) -> list[dict]:
        by_mark = {self._marks[pid]: handle for pid, handle in handles.items()}
        found = marked.find(self._mark, self._leaders)[: processes.MAX_LISTED]
        return [{**row, "handle": by_mark.get(row["mark"])} for row in found]

    def kill(self, pid: int, started: int) -> int:
        is_same = any((row["pid"], row["started"]) == (pid, started) for row in marked.find(self._mark, self._leaders))
        doomed = marked.find(self._leaders.get(pid, "no mark"), [pid]) if is_same else []
        for row in doomed:
            marked.send(row["pid"], SIGKILL)
        return len(doomed)

    def close(self) -> None:
        marked.kill_all(self._mark, self._leaders)
        self._woken.close()
        self._waker.close()

    def _wait(self, process: subprocess.Popen[bytes]) -> None:
        self._exited.append((process.pid, process.wait()))
        del self._leaders[process.pid]
        marked.awaited.discard(process.pid)
        self._waker.send(b".")


def _on_terminal(options: dict[str, Any]) -> tuple[subprocess.Popen[bytes], io.RawIOBase]:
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


def _on_pipes(
    options: dict[str, Any], request: dict, stdin: bytes, hand_out: HandOut
) -> tuple[subprocess.Popen[bytes], io.RawIOBase]:
    """Windows can wait only for sockets, so threads copy the pipes into them."""
    pipe = subprocess.PIPE
    if request.get("linked"):
        process = subprocess.Popen(**options, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)
        hosts, link = socket.socketpair()
        hand_out(hosts)
        _in_background(_copy, link.makefile("rb", 0), process.stdin)
        _in_background(_copy_out, process.stdout, link)
    else:
        with tempfile.TemporaryFile(buffering=0) as source:
            source.write(stdin)
            source.seek(0)
            process = subprocess.Popen(**options, stdin=source, stdout=pipe, stderr=subprocess.STDOUT, bufsize=0)
    ours, theirs = socket.socketpair()
    _in_background(_copy_out, process.stderr or process.stdout, theirs)
    with ours:
        ours.setblocking(False)
        return process, ours.makefile("rb", 0)


def _copy(source: IO[bytes], target: IO[bytes]) -> None:
    with source, target:
        while data := source.read(READ_BYTES):
            while data:
                data = data[target.write(data) :]


def _copy_out(source: IO[bytes], target: socket.socket) -> None:
    with source, target:
        while data := source.read(READ_BYTES):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def _in_background(job: Callable[..., None], *arguments: object) -> None:
    def run() -> None:
        with contextlib.suppress(OSError):  # the other side has closed
            job(*arguments)

    threading.Thread(target=run, daemon=True).start()
