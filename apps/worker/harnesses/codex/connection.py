"""The three ways in which Codex talks to us.

- As an **app server**, on its standard input and output. There we start its threads and turns.
- As the client of our **exec server**, through which it runs commands and opens files.
- By HTTP, to what it takes for its **model**.

The last two connect to the same port of its sandbox, and their first byte tells them apart. Nothing reads any of them
while no task drives the run, so Codex then simply waits.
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
from apps.worker.sandboxes.stdio_program import StderrTail, StdioProgram

Json = dict[str, Any]
MAX_MESSAGE_BYTES = 64 * 2**20
MAX_SOCKETS = 16
SEND_SECONDS = 30
READ_BYTES = 2**20
HTTP_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
HTTP_STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
# Error codes of JSON-RPC
UNKNOWN_METHOD = -32601
INTERNAL_ERROR = -32603


class CodexEnded(Exception):
    """Codex has exited, stopped answering or broken its protocol, so its session can't go on."""


class Channel:
    """A socket that carries JSON-RPC, with one message on each line."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self._buffer = bytearray()
        connected.settimeout(SEND_SECONDS)

    def feed(self, data: bytes) -> list[Json]:
        """Take received bytes, and return the messages that they complete."""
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

    def refuse(self, message: str, code: int = INTERNAL_ERROR) -> None:
        self.channel.send(id=self.id, error={"code": code, "message": message})


class ModelRequest:
    """An HTTP request from Codex, which waits on its socket for the model's reply."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.headers: dict[str, str] = {}
        self.is_for_the_model = False
        self._http = h11.Connection(h11.SERVER)
        self._body = bytearray()

    @property
    def body(self) -> Json:
        return json.loads(self._body)

    @property
    def is_compaction(self) -> bool:
        metadata = json.loads(self.headers.get("x-codex-turn-metadata", "{}"))
        return metadata.get("request_kind") == "compaction"

    def feed(self, data: bytes) -> bool:
        """Take received bytes, and return whether the request is whole."""
        self._http.receive_data(data)
        while (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                self.is_for_the_model = event.method == b"POST" and event.target == b"/responses"
                self.headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
            elif isinstance(event, h11.Data) and len(self._body) < MAX_MESSAGE_BYTES:
                self._body += event.data
            else:
                return True
        return False

    def answer(self, response: Json) -> None:
        """Send the model's whole response as the stream of events that Codex expects, and close the socket."""
        ending = {"id": response.get("id", ""), "usage": response.get("usage"), "end_turn": response.get("end_turn")}
        events = [
            {"type": "response.created", "response": {"id": response.get("id", "")}},
            *({"type": "response.output_item.done", "item": item} for item in response["output"]),
            {"type": "response.completed", "response": ending},
        ]
        stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        with contextlib.suppress(OSError), self.socket:  # if Codex has hung up, its app server says why
            self.socket.sendall(HTTP_STREAM_HEAD + stream.encode())


class Connection:
    """All the sockets of one Codex process. `listen` sorts what arrives into messages, replies and model requests."""

    def __init__(self, program: StdioProgram, stderr: StderrTail) -> None:
        self.app_server = Channel(program.socket)
        self.stderr = stderr
        self.messages: deque[Rpc] = deque()
        self.replies: dict[object, Json] = {}  # to our own requests, by id
        self.model_requests: deque[ModelRequest] = deque()
        self._sandbox = program.sandbox
        self._selector = selectors.PollSelector()  # a socket's data is its reader, or None before its first byte
        self._selector.register(program.socket, selectors.EVENT_READ, self.app_server)
        self._selector.register(program.sandbox.listener, selectors.EVENT_READ)

    @property
    def is_alive(self) -> bool:
        return self._sandbox.is_alive and not self.stderr.has_ended

    def listen(self, seconds: float) -> None:
        """Wait up to `seconds` for Codex to send something, and read what has come."""
        if not self.is_alive:
            raise CodexEnded
        try:
            for key, _ in self._selector.select(seconds):
                assert isinstance(key.fileobj, socket.socket)
                if key.fileobj is self._sandbox.listener:
                    self._accept(key.fileobj)
                else:
                    self._read(key.fileobj, key.data)
        except (OSError, ValueError, h11.ProtocolError):
            raise CodexEnded from None

    def close(self) -> None:
        self._sandbox.close()
        for key in self._selector.get_map().values():
            assert isinstance(key.fileobj, socket.socket)
            key.fileobj.close()
        for request in self.model_requests:
            request.socket.close()

    def _accept(self, listener: socket.socket) -> None:
        if len(self._selector.get_map()) + len(self.model_requests) > MAX_SOCKETS:
            raise CodexEnded
        accepted, _ = listener.accept()
        accepted.settimeout(SEND_SECONDS)
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._selector.register(accepted, selectors.EVENT_READ)

    def _read(self, source: socket.socket, reader: Channel | ModelRequest | None) -> None:
        data = source.recv(READ_BYTES)
        if reader is None:
            reader = Channel(source) if data.startswith(b"{") else ModelRequest(source)
            self._selector.modify(source, selectors.EVENT_READ, reader)
        if isinstance(reader, Channel):
            self._feed_channel(reader, data)
        else:
            self._feed_request(reader, data)

    def _feed_channel(self, channel: Channel, data: bytes) -> None:
        for message in channel.feed(data):
            if "method" in message:
                self.messages.append(Rpc(channel, message["method"], message.get("params") or {}, message.get("id")))
            else:
                self.replies[message.get("id")] = message

    def _feed_request(self, request: ModelRequest, data: bytes) -> None:
        is_whole = request.feed(data)
        if not is_whole:
            return
        self._selector.unregister(request.socket)
        if request.is_for_the_model:
            self.model_requests.append(request)
        else:
            with request.socket:
                request.socket.send(HTTP_NOT_FOUND)
