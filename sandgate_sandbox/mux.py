"""Many sockets over one stream of bytes, each with flow control of its own. The other end is not trusted."""

from __future__ import annotations

import collections
import contextlib
import itertools
import selectors
import socket
import threading
from collections.abc import Callable

from sandgate_sandbox import frames

PIECE_BYTES, WINDOW_BYTES = 65536, 2**18
MAX_STREAMS = 400
Receive = Callable[[], bytes]  # it blocks, and an empty piece is the end
Send = Callable[[bytes], object]
OnStream = Callable[[dict, socket.socket], None]  # it is given the request and the socket, and must return at once


class _Stream:
    def __init__(self, number: int, near: socket.socket) -> None:
        near.setblocking(False)
        self.number, self.socket = number, near
        self.room, self.owed = WINDOW_BYTES, 0  # what we may send, and what we have passed on without saying so
        self.unwritten = bytearray()
        self.has_sent_end = self.has_heard_end = self.is_closing = False
        self.events = 0


class Mux:
    def __init__(self, receive: Receive, send: Send, on_stream: OnStream, *, is_host: bool) -> None:
        self._receive, self._send, self._on_stream = receive, send, on_stream
        self._numbers = itertools.count(1 if is_host else 2, 2)
        self._decoder = frames.Decoder(PIECE_BYTES if is_host else frames.MAX_PART_BYTES)
        self._streams: dict[int, _Stream] = {}
        self._jobs: collections.deque[tuple[dict, bytes | socket.socket]] = collections.deque()
        self._backlog = threading.Semaphore(256)  # so that a flood of frames can't fill our memory
        self._selector = selectors.DefaultSelector()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._lock = threading.Lock()
        self.is_closed = False

    def start(self) -> None:
        for job in (self._read, self._serve):
            threading.Thread(target=job, name="mux", daemon=True).start()

    def join(self, request: dict, near: socket.socket) -> None:
        """Makes a stream of a socket, which is the mux's to close from now on."""
        if not self._post({"op": "open", "request": request}, near):
            near.close()

    def open(self, request: dict) -> socket.socket:
        near, far = socket.socketpair()
        self.join(request, near)
        return far

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            self._wake()

    def _post(self, header: dict, body: bytes | socket.socket) -> bool:
        with self._lock:
            if not self.is_closed:
                self._jobs.append((header, body))
                self._wake()
            return not self.is_closed

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            self._waker.send(b".")

    def _read(self) -> None:
        with contextlib.suppress(OSError, frames.FrameError):
            while not self.is_closed and (data := self._receive()):
                for header, body in self._decoder.feed(data):
                    while not self._backlog.acquire(timeout=1) and not self.is_closed:
                        continue
                    self._post(header, body)
        self.close()

    def _serve(self) -> None:
        self._selector.register(self._woken, selectors.EVENT_READ)
        try:
            with contextlib.suppress(OSError, KeyError, TypeError, ValueError, OverflowError):
                while self._turn():
                    continue
        finally:
            self.close()
            unsent = [body for _, body in self._jobs if isinstance(body, socket.socket)]
            for each in (*unsent, *(each.socket for each in self._streams.values()), self._woken, self._waker):
                each.close()
            self._selector.close()

    def _turn(self) -> bool:
        for key, events in self._selector.select():
            if key.data is None:
                self._woken.recv(4096)
            elif events & selectors.EVENT_READ and key.data.number in self._streams:
                self._take(key.data)
            if key.data and key.data.number in self._streams:
                self._tend(key.data)
        is_last = self.is_closed
        while self._jobs:
            header, body = self._jobs.popleft()
            if isinstance(body, socket.socket):
                stream = _Stream(next(self._numbers), body)
                self._streams[stream.number] = stream
                self._tell(stream, **header)
                self._tend(stream)
            else:
                self._backlog.release()
                self._hear(header, body)
        return not is_last

    def _hear(self, header: dict, body: bytes) -> None:
        operation, number = header["op"], header["id"]
        if operation == "open":
            if number in self._streams or not isinstance(number, int):
                raise ValueError("the stream is open already")
            if len(self._streams) >= MAX_STREAMS:
                self._send(frames.encode({"op": "close", "id": number}))
                return
            near, far = socket.socketpair()
            self._streams[number] = _Stream(number, near)
            self._on_stream(dict(header["request"]), far)
        if (stream := self._streams.get(number)) is None:
            return
        if operation == "data":
            stream.unwritten += body
            if len(stream.unwritten) > WINDOW_BYTES:
                raise ValueError("it sent more than it had room for")
        elif operation == "room":
            stream.room += int(header["bytes"])
        stream.has_heard_end |= operation in ("end", "close")
        stream.is_closing |= operation == "close"
        self._tend(stream)

    def _take(self, stream: _Stream) -> None:
        try:
            data = stream.socket.recv(min(PIECE_BYTES, stream.room))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        stream.room, stream.has_sent_end = stream.room - len(data), not data
        self._tell(stream, data, op="data" if data else "end")

    def _tend(self, stream: _Stream) -> None:
        try:
            if stream.unwritten:
                written = stream.socket.send(stream.unwritten)
                del stream.unwritten[:written]
                stream.owed += written
            if stream.has_heard_end and not stream.unwritten:
                stream.socket.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:  # nobody reads it any more, but it may have had last words
            stream.unwritten.clear()
            stream.has_heard_end = True
        if stream.owed > WINDOW_BYTES // 4:
            self._tell(stream, op="room", bytes=stream.owed)
            stream.owed = 0
        is_over = stream.has_heard_end and not stream.unwritten and (stream.has_sent_end or stream.is_closing)
        may_read = stream.room > 0 and not (stream.has_sent_end or stream.is_closing)
        self._watch(stream, selectors.EVENT_READ * may_read | selectors.EVENT_WRITE * bool(stream.unwritten))
        if is_over:
            del self._streams[stream.number]
            stream.socket.close()
            if not stream.is_closing:
                self._tell(stream, op="close")

    def _watch(self, stream: _Stream, events: int) -> None:
        if events != stream.events:
            if stream.events:
                self._selector.unregister(stream.socket)
            if events:
                self._selector.register(stream.socket, events, stream)
            stream.events = events

    def _tell(self, stream: _Stream, body: bytes = b"", **header: object) -> None:
        self._send(frames.encode({**header, "id": stream.number}, body))
