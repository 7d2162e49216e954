"""Keeping a connection to the server. The station and its commands go on while there is none."""

import contextlib
import json
import platform
import threading
import time
from collections.abc import Callable
from typing import Any

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from sandgate_client.executor import keychain
from sandgate_client.executor.site import Site
from sandgate_sandbox.line import KEEPALIVE_SECONDS, SILENCE_SECONDS
from sandgate_sandbox.station.service import Station

LONGEST_PAUSE_SECONDS = 10
REVOKED = "The server doesn't accept this credential: it is wrong, was revoked, or is for another environment."


class Ended(Exception):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Dialer:
    def __init__(self, url: str, credential: str, site: Site, tell: Callable[[str], None]) -> None:
        self._url, self._credential, self._site, self._tell = url, credential, site, tell
        self._station: Station | None = None
        self._pause, self._has_complained = 0.0, False

    def run(self) -> None:
        """Until it raises Ended. However it leaves, it leaves no command running."""
        try:
            while True:
                self._try_once()
                time.sleep(self._pause)
                self._pause = min(self._pause * 2 + 0.25, LONGEST_PAUSE_SECONDS)
        finally:
            self._halt()

    def _try_once(self) -> None:
        headers = {"Authorization": f"Bearer {self._credential}"}
        try:
            with connect(self._url, additional_headers=headers, compression=None, close_timeout=2) as socket:
                self._visit(socket)
        except InvalidStatus as error:
            if error.response.status_code == 403:
                keychain.forget(self._url, self._credential)
                raise Ended(REVOKED, 1) from None
            cause = str(error)
        except (OSError, WebSocketException) as error:
            cause = str(error) or type(error).__name__
        else:
            cause = "a packet was lost"
        if not self._has_complained:
            self._tell(f"Not connected ({cause}). Trying again; commands go on meanwhile.")
        self._has_complained = True

    def _visit(self, socket: ClientConnection) -> None:
        is_over, sender = threading.Event(), None
        try:
            while True:
                if isinstance(message := socket.recv(SILENCE_SECONDS), bytes):
                    if not (self._station and self._station.incoming(message)):
                        return
                elif self._obey(socket, json.loads(message)):
                    (sender := threading.Thread(target=self._send, args=[socket, is_over], daemon=True)).start()
        except KeyboardInterrupt:
            self._part(socket, is_quiet=not self._halt())
            raise
        finally:
            is_over.set()
            socket.close()
            if sender and self._station:
                self._station.wake_sender()
                sender.join()

    def _obey(self, socket: ClientConnection, order: dict[str, Any]) -> bool:
        """Returns True once the line may flow."""
        site = self._site
        if order["op"] == "welcome":
            site.enter(order["workspace_directory"])
            self._station = self._station or Station(site.confinement, order["patience"])
            facts = {"backend": site.confinement.name, "has_project_folder": bool(site.confinement.project)}
            machine = f"{platform.node()} ({platform.system()})"[:200]
            _say(socket, op="hello", version=1, workspace_id=site.workspace_id, machine=machine, **facts)
        elif order["op"] == "ready":
            is_kept = keychain.keep(self._url, self._credential)
            where = "The credential is in the keychain." if is_kept else "There is no keychain to keep the credential."
            self._tell(f"Connected. The workspace is {site.confinement.workspace}. {where}")
            self._pause, self._has_complained = 0, False
        elif order["op"] == "refused":
            raise Ended(order["reason"], 1)
        elif order["op"] == "leave":
            self._part(socket, is_quiet=not self._halt())
            keychain.forget(self._url, self._credential)
            raise Ended(REVOKED, 1)
        elif order["op"] == "erase":
            self._halt()
            workspace_id, is_gone = site.workspace_id, site.erase()
            self._part(socket, is_quiet=is_gone, has_erased=is_gone, workspace_id=workspace_id)
            if not is_gone:
                raise Ended(
                    f"The run was erased or has expired, but {site.confinement.folder} could not be deleted.", 1
                )
            keychain.forget(self._url, self._credential)
            raise Ended("The run was erased or has expired, and its own files here are deleted.", 0)
        return order["op"] == "ready"

    def _send(self, socket: ClientConnection, is_over: threading.Event) -> None:
        assert self._station is not None
        self._station.line.rewind()
        with contextlib.suppress(OSError, WebSocketException):
            while not is_over.is_set() and not (line := self._station.line).is_closed:
                socket.send(line.outgoing(KEEPALIVE_SECONDS))

    def _halt(self) -> int:
        return self._station.close() if self._station else self._site.confinement.kill_all()

    def _part(
        self, socket: ClientConnection, *, is_quiet: bool, has_erased: bool = False, workspace_id: str = ""
    ) -> None:
        """The server closes the connection once it has stored this."""
        facts = {
            "is_quiet": is_quiet,
            "has_erased": has_erased,
            "workspace_id": workspace_id or self._site.workspace_id,
        }
        with contextlib.suppress(OSError, WebSocketException):
            _say(socket, op="parting", **facts)
            while socket.recv(KEEPALIVE_SECONDS):
                continue


def _say(socket: ClientConnection, **message: object) -> None:
    socket.send(json.dumps(message))
