"""Many sockets over one stream of bytes, each with flow control of its own. The other end is not trusted.

Each socket is a numbered **stream**. The two ends exchange these frames about it:

- `open` starts it, with a request that says what it is for.
- `data` carries bytes. An end may have at most `WINDOW_BYTES` of them under way.
- `room` says how many more it may send, because that many have been passed on.
- `end` says that no more bytes will come from this end.
- `close` says that this end has dropped the stream.

One thread reads frames and queues them. Another one owns the streams, and does everything else.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import selectors
import socket
import threading
from collections.abc import Callable

from sandgate_sandbox import frames

PIECE_BYTES = 65536
WINDOW_BYTES = 2**18
MAX_STREAMS = 400
MAX_QUEUED_FRAMES = 256  # so that a flood of frames can't fill our memory

Receive = Callable[[], bytes]  # it blocks, and returns no bytes at the end
Send = Callable[[bytes], object]
OnStream = Callable[[dict, socket.socket], None]  # it is given the request and the socket, and must return at once


def refuse_stream(request: dict, stream: socket.socket) -> None:
    """The `OnStream` of an end that opens all streams itself."""
    stream.close()


class _Stream:
    def __init__(self, number: int, near: socket.socket) -> None:
        near.setblocking(False)
        self.number = number
        self.socket = near
        self.room = WINDOW_BYTES  # how many bytes we may still send
        self.unreported = 0  # how many we have written to the socket since our last `room` frame
        self.unwritten = bytearray()
        self.has_sent_end = False
        self.has_received_end = False
        self.is_closed_by_peer = False
        self.events = 0  # those that the selector watches for


class Mux:
    def __init__(self, receive: Receive, send: Send, on_stream: OnStream, *, is_worker: bool) -> None:
        self._receive = receive
        self._send = send
        self._on_stream = on_stream
        self._numbers = itertools.count(1 if is_worker else 2, 2)  # the worker's are odd, and the other end's even
        self._decoder = frames.Decoder(PIECE_BYTES if is_worker else frames.MAX_PART_BYTES)
        self._streams: dict[int, _Stream] = {}
        # A job is a frame that has arrived, or an `open` frame to send, with the socket that it is for.
        self._jobs: collections.deque[tuple[dict, bytes | socket.socket]] = collections.deque()
        self._free_slots = threading.Semaphore(MAX_QUEUED_FRAMES)
        self._selector = selectors.DefaultSelector()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._lock = threading.Lock()
        self.is_closed = False

    def start(self) -> None:
        for job in (self._read_frames, self._serve):
            threading.Thread(target=job, name="mux", daemon=True).start()

    def forward(self, request: dict, near: socket.socket) -> None:
        """Open a stream for a socket, which is the mux's to close from now on."""
        if not self._queue({"op": "open", "request": request}, near):
            near.close()

    def open(self, request: dict) -> socket.socket:
        """Open a stream, and return the caller's end of it."""
        near, far = socket.socketpair()
        self.forward(request, near)
        return far

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            self._wake()

    def _queue(self, header: dict, body: bytes | socket.socket) -> bool:
        """Return False if the mux is closed."""
        with self._lock:
            if self.is_closed:
                return False
            self._jobs.append((header, body))
            self._wake()
            return True

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            self._wakeup_writer.send(b".")

    def _read_frames(self) -> None:
        with contextlib.suppress(OSError, frames.FrameError):
            while not self.is_closed and (data := self._receive()):
                for header, body in self._decoder.feed(data):
                    while not self._free_slots.acquire(timeout=1) and not self.is_closed:
                        continue
                    self._queue(header, body)
        self.close()

    def _serve(self) -> None:
        self._selector.register(self._wakeup_reader, selectors.EVENT_READ)
        try:
            # A malformed frame raises one of these, and so ends every stream.
            with contextlib.suppress(OSError, KeyError, TypeError, ValueError, OverflowError):
                is_last_round = False
                while not is_last_round:
                    self._serve_ready_sockets()
                    is_last_round = self.is_closed  # read first, so that jobs queued before the close are done
                    self._do_jobs()
        finally:
            self.close()
            self._close_sockets()

    def _close_sockets(self) -> None:
        unopened = [body for _, body in self._jobs if isinstance(body, socket.socket)]
        opened = [stream.socket for stream in self._streams.values()]
        for each in (*unopened, *opened, self._wakeup_reader, self._wakeup_writer):
            each.close()
        self._selector.close()

    def _serve_ready_sockets(self) -> None:
        for key, events in self._selector.select():
            stream = key.data
            if stream is None:
                self._wakeup_reader.recv(4096)
            elif stream.number in self._streams:
                if events & selectors.EVENT_READ:
                    self._send_from_socket(stream)
                self._advance(stream)

    def _do_jobs(self) -> None:
        while self._jobs:
            header, body = self._jobs.popleft()
            if isinstance(body, socket.socket):
                stream = _Stream(next(self._numbers), body)
                self._streams[stream.number] = stream
                self._send_frame(stream, **header)
                self._advance(stream)
            else:
                self._free_slots.release()
                self._handle_frame(header, body)

    def _handle_frame(self, header: dict, body: bytes) -> None:
        operation = header["op"]
        number = header["id"]
        if operation == "open":
            self._accept_stream(number, header)
        stream = self._streams.get(number)
        if stream is None:
            return
        if operation == "data":
            stream.unwritten += body
            if len(stream.unwritten) > WINDOW_BYTES:
                raise ValueError("it sent more than it had room for")
        elif operation == "room":
            stream.room += int(header["bytes"])
        elif operation == "end":
            stream.has_received_end = True
        elif operation == "close":
            stream.has_received_end = True
            stream.is_closed_by_peer = True
        self._advance(stream)

    def _accept_stream(self, number: object, header: dict) -> None:
        if number in self._streams or not isinstance(number, int):
            raise ValueError("the stream is open already")
        if len(self._streams) >= MAX_STREAMS:
            self._send(frames.encode({"op": "close", "id": number}))
            return
        near, far = socket.socketpair()
        self._streams[number] = _Stream(number, near)
        self._on_stream(dict(header["request"]), far)

    def _send_from_socket(self, stream: _Stream) -> None:
        try:
            data = stream.socket.recv(min(PIECE_BYTES, stream.room))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        stream.room -= len(data)
        stream.has_sent_end = not data
        self._send_frame(stream, data, op="data" if data else "end")

    def _advance(self, stream: _Stream) -> None:
        """Pass on what has arrived for the stream, give the peer more room, and drop the stream once it is over."""
        self._write_to_socket(stream)
        if stream.unreported > WINDOW_BYTES // 4:
            self._send_frame(stream, op="room", bytes=stream.unreported)
            stream.unreported = 0
        is_done_sending = stream.has_sent_end or stream.is_closed_by_peer
        is_done_receiving = stream.has_received_end and not stream.unwritten
        events = 0
        if stream.room > 0 and not is_done_sending:
            events |= selectors.EVENT_READ
        if stream.unwritten:
            events |= selectors.EVENT_WRITE
        self._watch(stream, events)
        if is_done_sending and is_done_receiving:
            del self._streams[stream.number]
            stream.socket.close()
            if not stream.is_closed_by_peer:
                self._send_frame(stream, op="close")

    def _write_to_socket(self, stream: _Stream) -> None:
        try:
            if stream.unwritten:
                written = stream.socket.send(stream.unwritten)
                del stream.unwritten[:written]
                stream.unreported += written
            if stream.has_received_end and not stream.unwritten:
                stream.socket.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:  # nobody reads the socket any more, but it may still hold bytes for us to send
            stream.unwritten.clear()
            stream.has_received_end = True

    def _watch(self, stream: _Stream, events: int) -> None:
        if events == stream.events:
            return
        if stream.events:
            self._selector.unregister(stream.socket)
        if events:
            self._selector.register(stream.socket, events, stream)
        stream.events = events

    def _send_frame(self, stream: _Stream, body: bytes = b"", **header: object) -> None:
        self._send(frames.encode({**header, "id": stream.number}, body))
