"""The supervisor of a container or a virtual machine, which reaches its worker only by one stream of bytes."""

from __future__ import annotations

import os
import sys

from sandgate_sandbox import seccomp
from sandgate_sandbox.first_process import FirstProcess, protect_from_commands, proxy_listener
from sandgate_sandbox.mux import PIECE_BYTES
from sandgate_sandbox.socket_forwarder import SocketForwarder
from sandgate_sandbox.supervisor import Supervisor


def supervise(input_fd: int, output_fd: int, silence_limit: float) -> None:
    def receive() -> bytes:
        return os.read(input_fd, PIECE_BYTES)

    def send(data: bytes) -> None:
        while data:
            written = os.write(output_fd, data)
            data = data[written:]

    protect_from_commands()
    seccomp.install(os.uname().machine)
    forwarder = SocketForwarder(receive, send)
    forwarder.serve_proxy(proxy_listener())
    supervisor = Supervisor(forwarder.open_channel(), FirstProcess(), forwarder.hand_out, silence_limit=silence_limit)
    supervisor.serve()


def main() -> None:
    """Run as a container's first process, with standard input and output as the stream."""
    supervise(0, 1, silence_limit=float(sys.argv[1]))
