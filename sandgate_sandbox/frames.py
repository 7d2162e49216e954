"""The wire format between a worker and a sandbox. A frame is two lengths, a JSON header and a binary body."""

from __future__ import annotations

import json
import socket
import struct
import time

LENGTHS = struct.Struct("!II")
MAX_PART_BYTES = 16 * 1024 * 1024


class FrameError(Exception):
    pass


def encode(header: dict, body: bytes = b"") -> bytes:
    text = json.dumps(header).encode()
    return LENGTHS.pack(len(text), len(body)) + text + body


class Decoder:
    def __init__(self, max_part_bytes: int = MAX_PART_BYTES) -> None:
        self._buffer = bytearray()
        self._max_part_bytes = max_part_bytes

    def feed(self, data: bytes) -> list[tuple[dict, bytes]]:
        """Return the frames that `data` completes."""
        self._buffer += data
        frames = []
        while len(self._buffer) >= LENGTHS.size:
            header_size, body_size = LENGTHS.unpack_from(self._buffer)
            if max(header_size, body_size) > self._max_part_bytes:
                raise FrameError("the frame is too large")
            body_start = LENGTHS.size + header_size
            end = body_start + body_size
            if len(self._buffer) < end:
                break
            header = _parse_header(self._buffer[LENGTHS.size : body_start])
            frames.append((header, bytes(self._buffer[body_start:end])))
            del self._buffer[:end]
        return frames


def _parse_header(text: bytearray) -> dict:
    try:
        header = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FrameError("the frame's header is not JSON") from error
    if not isinstance(header, dict):
        raise FrameError("the frame's header is not an object")
    return header


def read(source: socket.socket) -> tuple[dict, bytes]:
    """Read exactly one frame, and no byte after it. The socket's timeout applies to the whole frame."""
    timeout = source.gettimeout()
    began = time.monotonic()

    def read_exactly(size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            piece = source.recv(size - len(data))
            is_late = timeout and time.monotonic() - began > timeout
            if not piece or is_late:
                raise FrameError("the stream ended or stalled inside a frame")
            data += piece
        return data

    header_size, body_size = LENGTHS.unpack(read_exactly(LENGTHS.size))
    if max(header_size, body_size) > MAX_PART_BYTES:
        raise FrameError("the frame is too large")
    header = _parse_header(read_exactly(header_size))
    return header, bytes(read_exactly(body_size))
