"""A remote agent in a provider's sandbox, where all that a worker can do is run short commands.

So the agent listens on a Unix socket there, and each command runs `CLIENT_SCRIPT` to post or fetch one packet of the
reliable stream. A **message** is one byte for its kind, and for a post then the packet. Packets travel in base64.
"""

from __future__ import annotations

import base64
import contextlib
import os
import socket
import sys
import threading
from pathlib import Path

from sandgate_sandbox.remote_agent.service import RemoteAgent
from sandgate_sandbox.remote_agent.unconfined import Unconfined

WAIT_SECONDS = 15
FETCHED_BYTES = 2**19
SOCKET_NAME = "mailbox"

# The kinds of message
POST = b"P"
FETCH = b"F"
FETCH_AGAIN = b"A"  # the last fetch failed, so its packet may be lost

# Its arguments are the server's folder and the message. It is one line, because it passes through providers' shells.
CLIENT_SCRIPT = (
    "import os, socket, sys; "
    "os.chdir(sys.argv[1]); "
    "server = socket.socket(socket.AF_UNIX); "
    f"server.connect('{SOCKET_NAME}'); "
    "server.sendall(sys.argv[2].encode()); "
    "server.shutdown(socket.SHUT_WR); "
    "sys.stdout.buffer.write(server.makefile('rb').read())"
)


def main() -> None:
    """Return once the server listens, and go on in the background. The arguments are a folder and a silence limit."""
    folder = Path(sys.argv[1]).resolve()
    os.chdir(folder)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(SOCKET_NAME)
    listener.listen()
    if os.fork():
        return
    os.setsid()
    for fd in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    agent = RemoteAgent(Unconfined(folder / "run", _usual_workspace()), silence_limit=float(sys.argv[2]))
    while True:
        client, _ = listener.accept()
        threading.Thread(target=_serve, args=[agent, client], daemon=True).start()


def _usual_workspace() -> Path | None:
    """Return /workspace, if this user can write there."""
    workspace = Path("/workspace")
    with contextlib.suppress(OSError):
        workspace.mkdir(exist_ok=True)
        if os.access(workspace, os.W_OK):
            return workspace.resolve()
    return None


def _serve(agent: RemoteAgent, client: socket.socket) -> None:
    with client, client.makefile("rb") as reader, contextlib.suppress(OSError):
        kind = reader.read(1)
        packet = base64.b64decode(reader.read())
        if kind == POST:
            agent.accept_packet(packet)
            return
        if kind == FETCH_AGAIN:
            agent.reliable_stream.rewind()
        client.sendall(base64.b64encode(agent.reliable_stream.next_packet(WAIT_SECONDS, FETCHED_BYTES)))
