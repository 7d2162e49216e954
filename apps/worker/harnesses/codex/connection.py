"""The three ways in which Codex talks to us: as an app server, as our exec server's client, and to its model.

Nothing reads them while no task drives the run, so Codex then simply waits.
"""

import contextlib
import json
import selectors
import socket
from collections import deque
from dataclasses import dataclass
from typing import Any

import h11

from apps.core.text import well_formed_json
from apps.worker.sandboxes.linked import Linked, StderrTail

Json = dict[str, Any]
MAX_MESSAGE_BYTES = 64 * 2**20
MAX_CALLERS = 16
SEND_SECONDS = 30
READ_BYTES = 2**20
NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"


class CodexEnded(Exception):
    pass


class Channel:
    """JSON-RPC, a message to a line."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket, self._buffer = connected, bytearray()
        connected.settimeout(SEND_SECONDS)

    def feed(self, data: bytes) -> list[Json]:
        self._buffer += data
        if not data or len(self._buffer) > MAX_MESSAGE_BYTES:
            raise CodexEnded
        if b"\n" not in data:
            return []
        *lines, self._buffer = self._buffer.split(b"\n")
        return [well_formed_json(json.loads(line)) for line in lines if line.strip()]

    def send(self, **message: Any) -> None:
        try:
            self.socket.sendall(json.dumps(message).encode() + b"\n")
        except OSError:
            raise CodexEnded from None


@dataclass(frozen=True)
class Rpc:
    """A message from Codex. One with an id wants an answer."""

    channel: Channel
    method: str
    params: Json
    id: object

    def answer(self, **result: Any) -> None:
        self.channel.send(id=self.id, result=result)

    def refuse(self, message: str, code: int = -32603) -> None:
        self.channel.send(id=self.id, error={"code": code, "message": message})


class ModelRequest:
    def __init__(self, connected: socket.socket) -> None:
        self.socket, self.headers = connected, dict[str, str]()
        self.is_for_the_model = False
        self._http, self._body = h11.Connection(h11.SERVER), bytearray()

    @property
    def body(self) -> Json:
        return json.loads(self._body)

    @property
    def is_compaction(self) -> bool:
        return json.loads(self.headers.get("x-codex-turn-metadata", "{}")).get("request_kind") == "compaction"

    def feed(self, data: bytes) -> bool:
        """Returns whether it is whole."""
        self._http.receive_data(data)
        while (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                self.is_for_the_model = (event.method, event.target) == (b"POST", b"/responses")
                self.headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
            elif isinstance(event, h11.Data) and len(self._body) < MAX_MESSAGE_BYTES:
                self._body += event.data
            else:
                return True
        return False

    def answer(self, response: Json) -> None:
        events = [
            {"type": "response.created", "response": {"id": response.get("id", "")}},
            *({"type": "response.output_item.done", "item": item} for item in response["output"]),
            {"type": "response.completed", "response": {"id": response.get("id", ""), "usage": response.get("usage")}},
        ]
        with contextlib.suppress(OSError), self.socket:  # if it has hung up, the app server says why
            self.socket.sendall(STREAM_HEAD + "".join(f"data: {json.dumps(each)}\n\n" for each in events).encode())


class Connection:
    def __init__(self, program: Linked, complaints: StderrTail) -> None:
        self.app, self.complaints = Channel(program.socket), complaints
        self.messages: deque[Rpc] = deque()
        self.replies: dict[object, Json] = {}  # to our own requests, by id
        self.model_requests: deque[ModelRequest] = deque()
        self._sandbox, self._sockets = program.sandbox, selectors.PollSelector()
        self._sockets.register(program.socket, selectors.EVENT_READ, self.app)
        self._sockets.register(program.sandbox.listener, selectors.EVENT_READ)

    @property
    def is_alive(self) -> bool:
        return self._sandbox.is_alive and not self.complaints.has_ended

    def listen(self, seconds: float) -> None:
        if not self.is_alive:
            raise CodexEnded
        try:
            for key, _ in self._sockets.select(seconds):
                assert isinstance(key.fileobj, socket.socket)
                self._hear(key.fileobj, key.data)
        except (OSError, ValueError, h11.ProtocolError):
            raise CodexEnded from None

    def close(self) -> None:
        self._sandbox.close()
        for each in [
            *(key.fileobj for key in self._sockets.get_map().values()),
            *(each.socket for each in self.model_requests),
        ]:
            assert isinstance(each, socket.socket)
            each.close()

    def _hear(self, source: socket.socket, reader: Channel | ModelRequest | None) -> None:
        if source is self._sandbox.listener:
            if len(self._sockets.get_map()) + len(self.model_requests) > MAX_CALLERS:
                raise CodexEnded
            (caller := source.accept()[0]).settimeout(SEND_SECONDS)
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.register(caller, selectors.EVENT_READ)
            return
        data = source.recv(READ_BYTES)
        if reader is None:
            reader = Channel(source) if data.startswith(b"{") else ModelRequest(source)
            self._sockets.modify(source, selectors.EVENT_READ, reader)
        if isinstance(reader, Channel):
            for message in reader.feed(data):
                if "method" in message:
                    self.messages.append(Rpc(reader, message["method"], message.get("params") or {}, message.get("id")))
                else:
                    self.replies[message.get("id")] = message
        elif reader.feed(data):
            self._sockets.unregister(source)
            if reader.is_for_the_model:
                self.model_requests.append(reader)
            else:
                with source:
                    source.send(NOT_FOUND)
