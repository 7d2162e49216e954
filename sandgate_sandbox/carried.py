"""The first process of a container or a virtual machine. Its standard input and output are its only link."""

from __future__ import annotations

import os
import sys

from sandgate_sandbox import seccomp
from sandgate_sandbox.first_process import FirstProcess, proxy_listener, shield
from sandgate_sandbox.mux import PIECE_BYTES
from sandgate_sandbox.porter import Porter
from sandgate_sandbox.supervisor import Supervisor


def supervise(reading: int, writing: int, silence_limit: float) -> None:
    def send(data: bytes) -> None:
        while data:
            data = data[os.write(writing, data) :]

    shield()
    seccomp.install(os.uname().machine)
    porter = Porter(lambda: os.read(reading, PIECE_BYTES), send)
    porter.serve_proxy(proxy_listener())
    Supervisor(porter.open_channel(), FirstProcess(), porter.hand_out, silence_limit=silence_limit).serve()


def main() -> None:
    supervise(0, 1, float(sys.argv[1]))
