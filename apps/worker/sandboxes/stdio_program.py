"""A long-lived program in a sandbox, such as an MCP server, which the worker talks to on its input and output."""

import signal
import socket
from dataclasses import dataclass

from apps.core.text import decode
from apps.worker.sandboxes.protocol import Sandbox

LIFETIME_SECONDS = 366 * 86400  # in effect no limit: such a program ends with its sandbox
STDERR_TAIL_BYTES = 1000


@dataclass(frozen=True)
class StdioProgram:
    sandbox: Sandbox
    handle: int
    socket: socket.socket  # its standard input and output

    def kill(self) -> None:
        self.sandbox.signal(self.handle, signal.SIGKILL)


class StderrTail:
    """A listener that keeps the end of what the program writes to standard error."""

    def __init__(self) -> None:
        self.has_ended = False
        self._tail = b""

    def __str__(self) -> str:
        return decode(self._tail).strip()

    def on_output(self, data: bytes, skipped: int) -> None:
        self._tail = (self._tail + data)[-STDERR_TAIL_BYTES:]

    def on_exit(self, code: int, timed_out: bool) -> None:
        self.has_ended = True

    def on_closed(self) -> None:
        self.has_ended = True
