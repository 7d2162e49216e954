"""A stream of bytes that outlasts the connections which carry it. Each end keeps what the other hasn't confirmed."""

from __future__ import annotations

import os
import struct
import threading
import time

HEADER = struct.Struct("!8s8sQQ")  # who sends, to whom, how much it has received, and where its bytes belong
NOBODY = bytes(8)
MAX_HELD_BYTES = 8 * 2**20
CONFIRM_BYTES = 2**20
KEEPALIVE_SECONDS, SILENCE_SECONDS = 5, 20  # on a connection


class Restarted(Exception):
    """The other end has lost its half of the stream. The packet begins a new one."""


class Line:
    def __init__(self, patience: float) -> None:
        """It closes after `patience` seconds without a packet."""
        self.patience = patience
        self.is_closed = False
        self._id, self._peer = os.urandom(8), NOBODY
        self._changed = threading.Condition()
        self._unconfirmed, self._unread = bytearray(), bytearray()
        self._confirmed = self._sent = self._received = self._reported = self._connection = 0
        self._owes_greeting = True
        self._heard_at = time.monotonic()

    @property
    def silence(self) -> float:
        return time.monotonic() - self._heard_at

    @property
    def has_peer(self) -> bool:
        return self._peer != NOBODY

    def send(self, data: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.is_closed or len(self._unconfirmed) < MAX_HELD_BYTES)
            if self.is_closed:
                raise BrokenPipeError
            self._unconfirmed += data
            self._changed.notify_all()

    def receive(self) -> bytes:
        with self._changed:
            while not self._unread and not self.is_closed:
                if not self._changed.wait(self.patience - self.silence) and self.silence >= self.patience:
                    self.close()
            data, self._unread = b"" if self.is_closed else bytes(self._unread), bytearray()
            return data

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def rewind(self) -> None:
        """For a new connection: what the last one took may never have arrived."""
        with self._changed:
            self._sent, self._owes_greeting, self._connection = self._confirmed, True, self._connection + 1
            self._changed.notify_all()

    def outgoing(self, seconds: float, most_bytes: int = 2**17) -> bytes:
        """The next packet. After `seconds` it is a bare header, and after a rewind nothing at all."""
        with self._changed:
            connection = self._connection
            self._changed.wait_for(lambda: self._has_news() or connection != self._connection, seconds)
            if connection != self._connection:
                return b""
            start = self._sent - self._confirmed
            data = self._unconfirmed[start : start + most_bytes]
            packet = HEADER.pack(self._id, self._peer, self._received, self._sent) + data
            self._sent, self._reported, self._owes_greeting = self._sent + len(data), self._received, False
            return packet

    def incoming(self, packet: bytes) -> bool:
        """Returns False if bytes before it are missing, which a new connection repairs."""
        if len(packet) < HEADER.size:
            return False
        sender, addressee, confirmed, offset = HEADER.unpack_from(packet)
        with self._changed:
            if addressee not in (NOBODY, self._id):
                self._owes_greeting = True  # it speaks to our predecessor
                self._changed.notify_all()
                return True
            if self._peer not in (NOBODY, sender):
                raise Restarted
            self._owes_greeting |= self._peer == NOBODY
            self._peer, self._heard_at = sender, time.monotonic()
            newly = max(0, min(confirmed - self._confirmed, len(self._unconfirmed)))
            del self._unconfirmed[:newly]
            self._confirmed += newly
            self._sent = max(self._sent, self._confirmed)
            if is_in_order := offset <= self._received and len(self._unread) < 2 * MAX_HELD_BYTES:
                fresh = packet[HEADER.size + self._received - offset :]
                self._unread += fresh
                self._received += len(fresh)
            self._changed.notify_all()
            return is_in_order

    def _has_news(self) -> bool:
        has_bytes = self._sent < self._confirmed + len(self._unconfirmed)
        return has_bytes or self.is_closed or self._owes_greeting or self._received - self._reported > CONFIRM_BYTES
