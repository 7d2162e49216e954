"""A station in a provider's sandbox, where a host can only run short commands. Each one posts or fetches a packet."""

from __future__ import annotations

import base64
import contextlib
import os
import socket
import sys
import threading
from pathlib import Path

from sandgate_sandbox.station.service import Station
from sandgate_sandbox.station.unconfined import Unconfined

WAIT_SECONDS = 15
FETCHED_BYTES = 2**19
POST, FETCH, FETCH_AGAIN = b"P", b"F", b"A"
# Its arguments are the mailbox's folder and the message.
COURIER = (
    "import os,socket,sys;os.chdir(sys.argv[1]);s=socket.socket(socket.AF_UNIX);s.connect('mailbox');"
    "s.sendall(sys.argv[2].encode());s.shutdown(1);sys.stdout.buffer.write(s.makefile('rb').read())"
)


def main() -> None:
    """Returns once it listens, and goes on in the background."""
    top = Path(sys.argv[1]).resolve()
    os.chdir(top)
    mailbox = socket.socket(socket.AF_UNIX)
    mailbox.bind("mailbox")
    mailbox.listen()
    if os.fork():
        return
    os.setsid()
    for fd in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    station = Station(Unconfined(top / "run", _usual_workspace()), patience=float(sys.argv[2]))
    while True:
        threading.Thread(target=_serve, args=[station, mailbox.accept()[0]], daemon=True).start()


def _usual_workspace() -> Path | None:
    with contextlib.suppress(OSError):
        (usual := Path("/workspace")).mkdir(exist_ok=True)
        return usual.resolve() if os.access(usual, os.W_OK) else None
    return None


def _serve(station: Station, courier: socket.socket) -> None:
    with courier, courier.makefile("rb") as reader, contextlib.suppress(OSError):
        kind, packet = reader.read(1), base64.b64decode(reader.read())
        if kind == POST:
            station.incoming(packet)
            return
        if kind == FETCH_AGAIN:
            station.line.rewind()
        courier.sendall(base64.b64encode(station.line.outgoing(WAIT_SECONDS, FETCHED_BYTES)))
