"""A stream of bytes that outlasts the connections which carry it.

The two ends exchange **packets**, over any connection that may lose or repeat them. Each end numbers its bytes, and
keeps them until the other end has confirmed them. Each end also has a random id, so that its peer notices a restart.

The stream's user calls `send` and `receive`. Whoever runs the connection calls `next_packet` and `accept_packet`, and
`rewind` for each new connection.
"""

from __future__ import annotations

import os
import struct
import threading
import time

# The sender's id, the addressee's id, how many bytes the sender has received, and the offset of the packet's own bytes
HEADER = struct.Struct("!8s8sQQ")
NOBODY = bytes(8)  # the id of a peer that has sent nothing yet
MAX_HELD_BYTES = 8 * 2**20
CONFIRM_BYTES = 2**20  # once more than this has arrived, it is confirmed even if there is nothing else to send
KEEPALIVE_SECONDS = 5  # a connection carries a packet at least this often
SILENCE_SECONDS = 20  # a connection that carries none for this long is given up


class PeerRestarted(Exception):
    """The other end has lost its half of the stream. The packet begins a new stream."""


class ReliableStream:
    def __init__(self, silence_limit: float) -> None:
        """The stream closes after `silence_limit` seconds without a packet."""
        self.silence_limit = silence_limit
        self.is_closed = False
        self._id = os.urandom(8)
        self._peer_id = NOBODY
        self._changed = threading.Condition()
        self._connection_number = 0
        self._owes_greeting = True  # a packet is due even without bytes, so that the peer learns our id
        self._last_packet_at = time.monotonic()

        # Sending. The counts are offsets from the start of the stream.
        self._unconfirmed = bytearray()  # the bytes from `_confirmed` on
        self._confirmed = 0
        self._sent = 0

        # Receiving
        self._unread = bytearray()
        self._received = 0
        self._reported = 0  # how much of that we have confirmed to the peer

    @property
    def has_peer(self) -> bool:
        return self._peer_id != NOBODY

    def send(self, data: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.is_closed or len(self._unconfirmed) < MAX_HELD_BYTES)
            if self.is_closed:
                raise BrokenPipeError
            self._unconfirmed += data
            self._changed.notify_all()

    def receive(self) -> bytes:
        """Wait for bytes, and return them. Return b"" once the stream is closed."""
        with self._changed:
            while not self._unread and not self.is_closed:
                was_notified = self._changed.wait(self.silence_limit - self._silent_seconds)
                if not was_notified and self._silent_seconds >= self.silence_limit:
                    self.close()
            data = b"" if self.is_closed else bytes(self._unread)
            self._unread = bytearray()
            return data

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def rewind(self) -> None:
        """Prepare for a new connection. All unconfirmed bytes are sent again, since the last one may have lost them."""
        with self._changed:
            self._sent = self._confirmed
            self._owes_greeting = True
            self._connection_number += 1
            self._changed.notify_all()

    def next_packet(self, seconds: float, most_bytes: int = 2**17) -> bytes:
        """Wait for something to send. Return a bare header after `seconds`, and no bytes at all after a rewind."""
        with self._changed:
            number = self._connection_number
            self._changed.wait_for(lambda: self._is_packet_due() or number != self._connection_number, seconds)
            if number != self._connection_number:
                return b""
            start = self._sent - self._confirmed
            data = self._unconfirmed[start : start + most_bytes]
            packet = HEADER.pack(self._id, self._peer_id, self._received, self._sent) + data
            self._sent += len(data)
            self._reported = self._received
            self._owes_greeting = False
            return packet

    def accept_packet(self, packet: bytes) -> bool:
        """Return False if the stream can't go on without a new connection, as after a lost packet."""
        if len(packet) < HEADER.size:
            return False
        sender, addressee, confirmed, offset = HEADER.unpack_from(packet)
        with self._changed:
            if addressee not in (NOBODY, self._id):
                self._owes_greeting = True  # the peer still speaks to the stream that this one replaced
                self._changed.notify_all()
                return True
            if self._peer_id not in (NOBODY, sender):
                raise PeerRestarted
            if not self.has_peer:
                self._owes_greeting = True
            self._peer_id = sender
            self._last_packet_at = time.monotonic()
            self._drop_confirmed(confirmed)
            is_accepted = offset <= self._received and len(self._unread) < 2 * MAX_HELD_BYTES
            if is_accepted:
                repeated = self._received - offset
                new_bytes = packet[HEADER.size + repeated :]
                self._unread += new_bytes
                self._received += len(new_bytes)
            self._changed.notify_all()
            return is_accepted

    @property
    def _silent_seconds(self) -> float:
        return time.monotonic() - self._last_packet_at

    def _drop_confirmed(self, confirmed: int) -> None:
        """The peer is not trusted, so its count is clamped to the bytes that we hold."""
        count = max(0, min(confirmed - self._confirmed, len(self._unconfirmed)))
        del self._unconfirmed[:count]
        self._confirmed += count
        self._sent = max(self._sent, self._confirmed)

    def _is_packet_due(self) -> bool:
        has_unsent_bytes = self._sent < self._confirmed + len(self._unconfirmed)
        owes_confirmation = self._received - self._reported > CONFIRM_BYTES
        return has_unsent_bytes or self.is_closed or self._owes_greeting or owes_confirmation
