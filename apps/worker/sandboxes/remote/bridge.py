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
from apps.worker.sandboxes.protocol import SandboxError
from apps.worker.sandboxes.remote.link import StationLink
from sandgate_sandbox import frames

STEP_SECONDS, KEEPALIVE_SECONDS = 300, 30
CHECKOUT = Path(__file__).parents[4]
INHERITED = ("PATH", "LANG", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
# Last on the path, since the interpreter may have other releases of our libraries.
ENTRY = (
    f"import sys; sys.path.append({str(CHECKOUT)!r}); from apps.worker.sandboxes.providers.process import main; main()"
)


class Bridge:
    def __init__(self, module: str, key: str, options: dict[str, Any], **task: Any) -> None:
        self.link: StationLink | None = None
        self.is_open, self._key = True, key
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

    def report(self) -> dict[str, Any]:
        try:
            self._socket.settimeout(STEP_SECONDS)
            header = frames.read(self._socket)[0]
        except (OSError, frames.FrameError):
            header = {"error": "it gave no answer"}
        if "error" in header or "exists" in header:
            self.close()
        if "error" in header:
            raise SandboxError(f"the provider failed: {shorten(header['error'].replace(self._key, '…'), 400)}")
        return header

    def carry(self) -> None:
        """From now on it moves the line's packets."""
        self._socket.settimeout(None)
        self.link = link = StationLink()
        link.is_present = True
        for job in (self._send, self._receive):
            threading.Thread(target=job, args=[link], name="bridge", daemon=True).start()

    def close(self) -> None:
        """It deletes its sandbox, as it would if the worker had died."""
        self.is_open = False
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        threading.Thread(target=self._reap, daemon=True).start()

    def _send(self, link: StationLink) -> None:
        line = link.line
        with contextlib.suppress(OSError):
            while not line.is_closed:
                self._socket.sendall(frames.encode({}, line.outgoing(KEEPALIVE_SECONDS, most_bytes=45_000)))
        self.close()

    def _receive(self, link: StationLink) -> None:
        with contextlib.suppress(OSError, frames.FrameError):
            while not (packet := frames.read(self._socket)[1]) or link.incoming(packet):
                continue
        link.reset()
        self.close()

    def _reap(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(60)
        self._process.kill()
        self._process.wait()
        self._socket.close()
        self._home.cleanup()
