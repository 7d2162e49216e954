"""Answering a host. Each request is a stream of its own, which starts with the reply."""

from __future__ import annotations

import collections
import contextlib
import errno
import json
import socket
import threading
from collections.abc import Callable, Iterator
from functools import partial

from sandgate_sandbox import frames
from sandgate_sandbox.errors import SandboxError, UnprotectablePath
from sandgate_sandbox.line import Line, Restarted
from sandgate_sandbox.mux import PIECE_BYTES, Mux
from sandgate_sandbox.plan import Plan
from sandgate_sandbox.porter import Porter
from sandgate_sandbox.station.confinement import Confinement
from sandgate_sandbox.tree import Node, Status

PLAIN_CALLS = ("target_of", "make_folder", "set_status", "link", "is_opaque", "repositories")


class Station:
    def __init__(self, confinement: Confinement, patience: float) -> None:
        """Its sandboxes end once no host has been heard for `patience` seconds."""
        self._confinement, self._patience = confinement, patience
        self._checks: dict[str, Callable[[], bool]] = {}
        self._lock, self._is_closed = threading.Lock(), False
        self._line = self._begin()

    @property
    def line(self) -> Line:
        with self._lock:
            if self._line.is_closed and not self._is_closed:
                self._line = self._begin()
            return self._line

    def incoming(self, packet: bytes) -> bool:
        try:
            return (line := self.line).incoming(packet)
        except Restarted:
            line.close()
            return self.line.incoming(packet)

    def wake_sender(self) -> None:
        self._line.rewind()

    def close(self) -> int:
        """Returns how many processes are left."""
        self._is_closed = True
        self._line.close()
        return self._confinement.kill_all()

    def _begin(self) -> Line:
        self._confinement.kill_all()  # no host knows of them any more
        line = Line(self._patience)
        Mux(line.receive, line.send, self._accept, is_host=False).start()
        return line

    def _accept(self, request: dict, stream: socket.socket) -> None:
        threading.Thread(target=self._answer, args=[request, stream], daemon=True).start()

    def _answer(self, request: dict, stream: socket.socket) -> None:
        with stream, contextlib.suppress(OSError, frames.FrameError):
            try:
                if request["op"] == "sandbox":
                    self._run_sandbox(request, stream)
                elif request["op"] == "tree":
                    self._use_tree(request, stream)
                else:
                    _reply(stream, self._do(request))
            except SandboxError as error:
                header = {"error": str(error), "is_unprotectable": isinstance(error, UnprotectablePath)}
                stream.sendall(frames.encode(header))
            except OSError as error:  # by name, since the numbers differ between systems
                stream.sendall(frames.encode({"errno": errno.errorcode.get(error.errno or 0, "EIO")}))

    def _do(self, request: dict) -> object:
        began = self._confinement.folder / "began"
        if request["op"] == "prepare":
            if request["afresh"]:
                self._confinement.erase()
            self._confinement.prepare()
            if not began.exists():
                began.touch()
        elif request["op"] == "began":
            return began.stat().st_mtime_ns if self._confinement.project else 0
        elif request["op"] == "discard_rehearsal":
            self._confinement.remove(self._confinement.folder / "rehearsal")
        elif request["op"] == "protects":
            return self._checks.get(request["key"], bool)()
        elif request["op"] == "kill_all":
            return self._confinement.kill_all()
        return None

    def _run_sandbox(self, request: dict, stream: socket.socket) -> None:
        def announce(protected: list[str], check: Callable[[], bool]) -> Porter:
            self._checks[request["key"]] = check
            ending.callback(self._checks.pop, request["key"])
            _reply(stream, protected)
            ending.callback(stream.shutdown, socket.SHUT_RDWR)
            porter = Porter(partial(stream.recv, PIECE_BYTES), stream.sendall)
            ending.callback(porter.close)
            return porter

        files = {path: text.encode() for path, text in request["files"].items()}
        with contextlib.ExitStack() as ending:
            self._confinement.run(Plan(**request["plan"]), files, self._patience, announce)

    def _use_tree(self, request: dict, stream: socket.socket) -> None:
        tree, call, arguments = self._confinement.tree(request["area"]), request["call"], request["arguments"]
        if call == "children":
            _reply(stream, [_plain(node) for node in tree.children(*arguments)])
        elif call == "node":
            _reply(stream, (node := tree.node(*arguments)) and _plain(node))
        elif call == "reading":
            with tree.reading(*arguments) as file:
                while piece := file.read(PIECE_BYTES):
                    stream.sendall(frames.encode({"piece": True}, piece))
            _reply(stream, None)
        elif call == "write":
            pieces = _pieces(stream)
            try:
                tree.write(arguments[0], pieces, is_executable=arguments[1])
            finally:
                collections.deque(pieces, 0)  # the host reads no error until it has sent them all
            _reply(stream, None)
        elif call in PLAIN_CALLS:
            _reply(stream, getattr(tree, call)(*arguments))


def _reply(stream: socket.socket, value: object) -> None:
    stream.sendall(frames.encode({}, json.dumps(value).encode()))


def _pieces(stream: socket.socket) -> Iterator[bytes]:
    """Up to an empty one, so that a stream which breaks off doesn't pass for a whole file."""
    while piece := frames.read(stream)[1]:
        yield piece


def _plain(node: Node) -> list[object]:
    return [node.path, [getattr(node.status, name) for name in Status._fields]]
