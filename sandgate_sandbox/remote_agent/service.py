"""Answering a worker's requests.

They arrive through a mux, which runs on a reliable stream. Each request is a stream of the mux, on which the remote
agent sends a frame with its reply or its error.
"""

from __future__ import annotations

import contextlib
import errno
import json
import socket
import threading
from collections.abc import Callable, Iterator
from functools import partial

from sandgate_sandbox import frames
from sandgate_sandbox.errors import SandboxError, UnprotectablePath
from sandgate_sandbox.folder_access import FolderAccess
from sandgate_sandbox.mux import PIECE_BYTES, Mux
from sandgate_sandbox.reliable_stream import PeerRestarted, ReliableStream
from sandgate_sandbox.remote_agent.confinement import Confinement
from sandgate_sandbox.socket_forwarder import SocketForwarder
from sandgate_sandbox.tree import Node, Status, Tree


class RemoteAgent:
    def __init__(self, confinement: Confinement, silence_limit: float) -> None:
        """Its sandboxes end once no worker has been heard for `silence_limit` seconds."""
        self._confinement = confinement
        self._silence_limit = silence_limit
        self._protection_checks: dict[str, Callable[[], bool]] = {}  # by the key that the worker gave each sandbox
        self._lock = threading.Lock()
        self._is_closed = False
        self._reliable_stream = self._start_afresh()

    @property
    def reliable_stream(self) -> ReliableStream:
        """The stream to the worker. One that has closed is replaced, which ends all sandboxes."""
        with self._lock:
            if self._reliable_stream.is_closed and not self._is_closed:
                self._reliable_stream = self._start_afresh()
            return self._reliable_stream

    def accept_packet(self, packet: bytes) -> bool:
        """Return False if the connection must be made again."""
        reliable_stream = self.reliable_stream
        try:
            return reliable_stream.accept_packet(packet)
        except PeerRestarted:
            reliable_stream.close()
            return self.reliable_stream.accept_packet(packet)

    def wake_sender(self) -> None:
        """Free the thread that waits for the next packet to send."""
        self._reliable_stream.rewind()

    def close(self) -> int:
        """End all sandboxes, and return how many processes are left."""
        self._is_closed = True
        self._reliable_stream.close()
        return self._confinement.kill_all()

    def _start_afresh(self) -> ReliableStream:
        self._confinement.kill_all()  # no worker knows of those processes any more
        reliable_stream = ReliableStream(self._silence_limit)
        Mux(reliable_stream.receive, reliable_stream.send, self._answer_in_background, is_worker=False).start()
        return reliable_stream

    def _answer_in_background(self, request: dict, stream: socket.socket) -> None:
        threading.Thread(target=self._answer, args=[request, stream], daemon=True).start()

    def _answer(self, request: dict, stream: socket.socket) -> None:
        with stream, contextlib.suppress(OSError, frames.FrameError):
            try:
                if request["op"] == "sandbox":
                    self._run_sandbox(request, stream)
                elif request["op"] == "tree":
                    tree = self._confinement.tree(request["area"])
                    _call_tree(tree, request["call"], request["arguments"], stream)
                else:
                    _reply(stream, self._carry_out(request))
            except SandboxError as error:
                header = {"error": str(error), "is_unprotectable": isinstance(error, UnprotectablePath)}
                stream.sendall(frames.encode(header))
            except OSError as error:  # it is sent by name, since the numbers differ between systems
                stream.sendall(frames.encode({"errno": errno.errorcode.get(error.errno or 0, "EIO")}))

    def _carry_out(self, request: dict) -> object:
        """Carry out a request whose whole answer is one value."""
        confinement = self._confinement
        began = confinement.folder / "began"  # in a project, any file that is older than this one is not the run's
        if request["op"] == "prepare":
            if request["afresh"]:
                confinement.erase()
            confinement.prepare()
            if not began.exists():
                began.touch()
        elif request["op"] == "began":
            return began.stat().st_mtime_ns if confinement.project else 0
        elif request["op"] == "discard_rehearsal":
            confinement.remove(confinement.folder / "rehearsal")
        elif request["op"] == "protects":
            check = self._protection_checks.get(request["key"])
            return check is not None and check()
        elif request["op"] == "kill_all":
            return confinement.kill_all()
        return None

    def _run_sandbox(self, request: dict, stream: socket.socket) -> None:
        """After the reply, the stream carries a mux of its own, for the sandbox's sockets."""

        def on_ready(protected: list[str], check: Callable[[], bool]) -> SocketForwarder:
            self._protection_checks[request["key"]] = check
            cleanup.callback(self._protection_checks.pop, request["key"])
            _reply(stream, protected)
            cleanup.callback(stream.shutdown, socket.SHUT_RDWR)
            forwarder = SocketForwarder(partial(stream.recv, PIECE_BYTES), stream.sendall)
            cleanup.callback(forwarder.close)
            return forwarder

        files = {path: text.encode() for path, text in request["files"].items()}
        with contextlib.ExitStack() as cleanup:
            self._confinement.run(FolderAccess(**request["plan"]), files, self._silence_limit, on_ready)


def _call_tree(tree: Tree, call: str, arguments: list, stream: socket.socket) -> None:
    """An unknown call gets no reply."""
    simple_calls: dict[str, Callable[..., object]] = {
        "target_of": tree.target_of,
        "make_folder": tree.make_folder,
        "set_status": tree.set_status,
        "link": tree.link,
        "is_opaque": tree.is_opaque,
        "repositories": tree.repositories,
    }
    if call == "children":
        _reply(stream, [_as_json(node) for node in tree.children(*arguments)])
    elif call == "node":
        node = tree.node(*arguments)
        _reply(stream, _as_json(node) if node else None)
    elif call == "reading":
        with tree.reading(*arguments) as file:
            while piece := file.read(PIECE_BYTES):
                stream.sendall(frames.encode({"piece": True}, piece))
        _reply(stream, None)
    elif call == "write":
        _receive_file(tree, arguments[0], stream, is_executable=arguments[1])
        _reply(stream, None)
    elif call in simple_calls:
        _reply(stream, simple_calls[call](*arguments))


def _receive_file(tree: Tree, path: str, stream: socket.socket, *, is_executable: bool) -> None:
    pieces = _read_pieces(stream)
    try:
        tree.write(path, pieces, is_executable=is_executable)
    finally:
        for _ in pieces:  # the worker reads no error until it has sent them all
            continue


def _read_pieces(stream: socket.socket) -> Iterator[bytes]:
    """A file ends with an empty piece, so that a stream which breaks off doesn't pass for a whole file."""
    while True:
        _, piece = frames.read(stream)
        if not piece:
            return
        yield piece


def _reply(stream: socket.socket, value: object) -> None:
    stream.sendall(frames.encode({}, json.dumps(value).encode()))


def _as_json(node: Node) -> list[object]:
    status = node.status
    return [node.path, Status(status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)]
