"""A process that speaks to one provider for one sandbox, so that its SDK and its key stay out of the worker."""

import contextlib
import os
import socket
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any

from django.conf import settings

from apps.core.text import shorten
from apps.worker.sandboxes.remote.client import RemoteAgentClient
from sandgate_sandbox import frames
from sandgate_sandbox.errors import SandboxError

REPORT_SECONDS = 300
KEEPALIVE_SECONDS = 30
PACKET_BYTES = 45_000  # each packet travels as an argument of a command
CHECKOUT = Path(__file__).parents[4]
INHERITED = ("PATH", "LANG", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
# Our code goes last on the path, since that interpreter may have other releases of our libraries.
ENTRY = f"import sys; sys.path.append({str(CHECKOUT)!r}); from apps.worker.sandboxes.providers.main import main; main()"


class ProviderProcess:
    def __init__(self, module: str, key: str, options: dict[str, Any], **task: Any) -> None:
        """Start the process, with the adapter in `module`. `providers.main` says what a task can be."""
        self.client: RemoteAgentClient | None = None
        self.is_open = True
        self._key = key
        self._socket, theirs = socket.socketpair()
        self._home = tempfile.TemporaryDirectory(dir=settings.DATA.temporary)  # SDKs read settings files there
        variables = {name: os.environ[name] for name in INHERITED if name in os.environ}
        with theirs:
            self._process = subprocess.Popen(
                [settings.PROVIDERS_PYTHON, "-I", "-c", ENTRY],
                stdin=theirs.fileno(),
                cwd=self._home.name,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # an SDK's log can quote requests
                env={**variables, "HOME": self._home.name},
                start_new_session=True,
            )
        self._socket.sendall(frames.encode({"module": module, "key": key, "options": options, **task}))

    def next_report(self) -> dict[str, Any]:
        """Wait for the process to finish a step. Raise SandboxError if the step failed."""
        try:
            self._socket.settimeout(REPORT_SECONDS)
            header, _ = frames.read(self._socket)
        except (OSError, frames.FrameError):
            header = {"error": "it gave no answer"}
        if "error" in header or "exists" in header:  # the process exits after either
            self.close()
        if "error" in header:
            error = header["error"].replace(self._key, "…")
            raise SandboxError(f"the provider failed: {shorten(error, 400)}")
        return header

    def start_relaying(self) -> None:
        """Make `client`, and from now on relay packets between it and the remote agent."""
        self._socket.settimeout(None)
        client = RemoteAgentClient()
        self.client = client
        client.is_connected = True
        for job in (self._send_packets, self._receive_packets):
            threading.Thread(target=job, args=[client], name="provider", daemon=True).start()

    def close(self) -> None:
        """Hang up. The process then deletes its sandbox, as it would if the worker had died."""
        self.is_open = False
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        threading.Thread(target=self._reap, daemon=True).start()

    def _send_packets(self, client: RemoteAgentClient) -> None:
        reliable_stream = client.reliable_stream
        with contextlib.suppress(OSError):
            while not reliable_stream.is_closed:
                packet = reliable_stream.next_packet(KEEPALIVE_SECONDS, most_bytes=PACKET_BYTES)
                self._socket.sendall(frames.encode({}, packet))
        self.close()

    def _receive_packets(self, client: RemoteAgentClient) -> None:
        with contextlib.suppress(OSError, frames.FrameError):
            while True:
                _, packet = frames.read(self._socket)
                if packet and not client.accept_packet(packet):
                    break
        client.reset()
        self.close()

    def _reap(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(60)
        self._process.kill()
        self._process.wait()
        self._socket.close()
        self._home.cleanup()
