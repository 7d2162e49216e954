"""A started command, and the output that it has written so far."""

import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from apps.core.disk import database_has_spare_room
from apps.core.masking import Masker, Secrets
from apps.core.text import omission_marker, whole_characters
from apps.policy.actions import Action
from apps.policy.commands import CTRL_C, unfinished_line
from apps.worker.sandboxes.protocol import Command, Sandbox

TAIL_BYTES = 64 * 1024
UNREAD_END_BYTES = 128 * 1024
HOLD_BACK_SECONDS = 2


class HeadAndTail:
    """Keeps the start and the end of a stream, and counts the rest."""

    def __init__(self, head_limit: int, tail_limit: int) -> None:
        self.head = bytearray()
        self.head_room = head_limit
        self.tail = b""
        self.total = 0
        self._tail_limit = tail_limit

    def add(self, data: bytes, skipped: int) -> None:
        if skipped:
            self.head_room = 0
            self.tail = b""
        taken = data[: self.head_room]
        self.head += taken
        self.head_room -= len(taken)
        self.tail = (self.tail + data[len(taken) :])[-self._tail_limit :]
        self.total += skipped + len(data)

    def within(self, limit: int) -> bytes:
        """Return about `limit` bytes at most, with a mark where the middle is cut out."""
        is_whole = len(self.head) + len(self.tail) == self.total
        kept = bytes(self.head) + self.tail
        if is_whole and len(kept) <= limit:
            return kept
        half = max(1, limit // 2)
        head = kept[:half] if is_whole else bytes(self.head[:half])
        tail = kept[-half:] if is_whole else self.tail[-half:]
        return head + omission_marker(omitted=self.total - len(head) - len(tail), total=self.total) + tail


@dataclass(frozen=True)
class Progress:
    new_head: bytes
    tail: bytes
    total: int
    exit_code: int | None
    timed_out: bool
    is_closed: bool


class Process:
    """The thread that speaks to the sandboxes feeds this. The call's task and the duty `output` read it."""

    def __init__(
        self,
        *,
        call_id: str,
        action: Action,
        command: Command,
        changed: threading.Condition,
        secrets: Callable[[], Secrets] = Secrets,
    ) -> None:
        self.call_id = call_id
        self.action = action
        self.command = command
        self.exit_code: int | None = None
        self.timed_out = False
        self.killed_by = ""  # an operator's name
        self.is_closed = False
        self.unrecorded_since: float | None = None
        self.typed = ""  # the line that isn't entered yet
        self._secrets = secrets
        self._masker = Masker(secrets)
        self._output_at = 0.0
        self._changed = changed
        self._kept = HeadAndTail(command.full_rate_bytes, TAIL_BYTES)
        self._head_offset = 0
        self._unread = HeadAndTail(UNREAD_END_BYTES, UNREAD_END_BYTES)

    @property
    def has_ended(self) -> bool:
        return self.exit_code is not None or self.is_closed

    def start_in(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.handle = sandbox.start(self.command, self)

    def type(self, chars: str) -> None:
        if self.command.tty:
            self.typed = unfinished_line(self.typed + chars)
            self.sandbox.write(self.handle, chars.encode())
        elif chars == CTRL_C:
            self.sandbox.signal(self.handle, signal.SIGINT)

    def kill(self) -> None:
        self.sandbox.signal(self.handle, signal.SIGKILL)

    def take_unread(self, limit: int) -> bytes:
        """Return the output that the model hasn't seen yet."""
        with self._changed:
            unread = self._unread
            self._unread = HeadAndTail(UNREAD_END_BYTES, UNREAD_END_BYTES)
        return unread.within(limit)

    def progress(self, stored: int) -> Progress:
        """Return what has happened beyond the first `stored` bytes of output.

        `stored` comes from Postgres, and only those bytes are dropped from memory, so a failed commit loses nothing.
        """
        with self._changed:
            del self._kept.head[: stored - self._head_offset]
            self._head_offset = stored
            self.unrecorded_since = None
            head = bytes(self._kept.head)
            total = self._kept.total
            if not self.has_ended and self._kept.head_room:
                # Each stored chunk decodes alone.
                head = whole_characters(head)
                total = stored + len(head)
            return Progress(head, self._kept.tail, total, self.exit_code, self.timed_out, self.is_closed)

    @property
    def rewrites_its_tail(self) -> bool:
        """Whether more output will only replace the end that is stored."""
        return not self.has_ended and not self._kept.head_room

    def mark_unrecorded(self) -> None:
        self.unrecorded_since = self.unrecorded_since or time.monotonic()

    def release_held_output(self) -> None:
        """Masking holds back a last word that could begin a secret. A prompt has no line end, so let it go in time."""
        if self._masker.held and time.monotonic() - self._output_at > HOLD_BACK_SECONDS:
            with self._changed:
                self._add(self._masker.flush())

    def on_output(self, data: bytes, skipped: int) -> None:
        with self._changed:
            self._output_at = time.monotonic()
            if skipped:  # a cut can split a secret, so the bytes at its two edges go with it
                skipped += len(self._masker.held)
                self._masker = Masker(self._secrets)
                masked = self._masker.feed(data)
                edge = self._secrets().max_held_bytes
                self._add(masked[edge:], skipped + len(masked[:edge]))
            else:
                self._add(self._masker.feed(data))

    def on_exit(self, code: int, timed_out: bool) -> None:
        with self._changed:
            self._add(self._masker.flush())
            self.exit_code = code
            self.timed_out = timed_out
            self.mark_unrecorded()
            self._changed.notify_all()

    def on_closed(self) -> None:
        with self._changed:
            self._add(self._masker.flush())
            if self.exit_code is None:
                self.mark_unrecorded()
            self.is_closed = True
            self._changed.notify_all()

    def _add(self, data: bytes, skipped: int = 0) -> None:
        if data or skipped:
            if self._kept.head_room and self._kept.total > TAIL_BYTES and not database_has_spare_room():
                self._kept.head_room = 0  # from here on only the end is kept, and the cut is marked
            self._kept.add(data, skipped)
            self._unread.add(data, skipped)
            self.mark_unrecorded()
