"""Keeping a WebSocket to the server. The remote agent and its commands go on while there is none.

A text message is an **order** from the server, or our answer to one. A binary message is a packet of the reliable
stream between the remote agent and the run's worker.
"""

import contextlib
import json
import platform
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from sandgate_client.executor import keychain
from sandgate_client.executor.environment import LocalEnvironment
from sandgate_sandbox.reliable_stream import KEEPALIVE_SECONDS, SILENCE_SECONDS
from sandgate_sandbox.remote_agent.service import RemoteAgent

LONGEST_RETRY_SECONDS = 10
REVOKED = "The server doesn't accept this credential: it is wrong, was revoked, or is for another environment."


class EndedByServer(Exception):
    """The server has refused this executor, or has no more use for it."""

    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class ServerConnection:
    def __init__(self, url: str, credential: str, environment: LocalEnvironment, tell: Callable[[str], None]) -> None:
        """`tell` shows a line to the executor's user."""
        self._url = url
        self._credential = credential
        self._environment = environment
        self._tell = tell
        self._agent: RemoteAgent | None = None
        self._retry_seconds = 0.0
        self._has_reported_outage = False

    def run(self) -> None:
        """Connect again and again, until EndedByServer is raised. However this ends, no command is left running."""
        try:
            while True:
                self._connect_once()
                time.sleep(self._retry_seconds)
                self._retry_seconds = min(self._retry_seconds * 2 + 0.25, LONGEST_RETRY_SECONDS)
        finally:
            self._kill_commands()

    def _connect_once(self) -> None:
        headers = {"Authorization": f"Bearer {self._credential}"}
        try:
            with connect(self._url, additional_headers=headers, compression=None, close_timeout=2) as socket:
                self._serve(socket)
        except InvalidStatus as error:
            if error.response.status_code == 403:
                keychain.forget(self._url, self._credential)
                raise EndedByServer(REVOKED, 1) from None
            cause = str(error)
        except (OSError, WebSocketException) as error:
            cause = str(error) or type(error).__name__
        else:
            cause = "a packet was lost"
        if not self._has_reported_outage:
            self._tell(f"Not connected ({cause}). Trying again; commands go on meanwhile.")
        self._has_reported_outage = True

    def _serve(self, socket: ClientConnection) -> None:
        """Return if a packet was lost, which only a new connection repairs."""
        is_over = threading.Event()
        sender = None
        try:
            while True:
                message = socket.recv(SILENCE_SECONDS)
                if isinstance(message, bytes):
                    if not self._agent or not self._agent.accept_packet(message):
                        return
                    continue
                order = json.loads(message)
                self._obey(socket, order)
                if order["op"] == "ready":
                    sender = threading.Thread(target=self._send_packets, args=[socket, is_over], daemon=True)
                    sender.start()
        except KeyboardInterrupt:
            self._leave(socket)
            raise
        finally:
            is_over.set()
            socket.close()
            if sender and self._agent:
                self._agent.wake_sender()
                sender.join()

    def _obey(self, socket: ClientConnection, order: dict[str, Any]) -> None:
        if order["op"] == "welcome":
            self._say_hello(socket, order)
        elif order["op"] == "ready":
            self._note_connected()
        elif order["op"] == "refused":
            raise EndedByServer(order["reason"], 1)
        elif order["op"] == "leave":
            self._leave(socket)
            keychain.forget(self._url, self._credential)
            raise EndedByServer(REVOKED, 1)
        elif order["op"] == "erase":
            self._erase(socket)

    def _say_hello(self, socket: ClientConnection, welcome: dict[str, Any]) -> None:
        environment = self._environment
        environment.use_workspace(welcome["workspace_directory"])
        if self._agent is None:
            self._agent = RemoteAgent(environment.confinement, silence_limit=welcome["patience"])
        _send_json(
            socket,
            op="hello",
            version=1,
            workspace_id=environment.workspace_id,
            machine=f"{platform.node()} ({platform.system()})"[:200],
            backend=environment.confinement.name,
            has_project_folder=bool(environment.confinement.project),
        )

    def _note_connected(self) -> None:
        is_kept = keychain.keep(self._url, self._credential)
        where = "The credential is in the keychain." if is_kept else "There is no keychain to keep the credential."
        self._tell(f"Connected. The workspace is {self._environment.confinement.workspace}. {where}")
        self._retry_seconds = 0
        self._has_reported_outage = False

    def _leave(self, socket: ClientConnection) -> None:
        processes_left = self._kill_commands()
        _say_goodbye(socket, self._environment.workspace_id, is_quiet=not processes_left, has_erased=False)

    def _erase(self, socket: ClientConnection) -> NoReturn:
        self._kill_commands()
        workspace_id = self._environment.workspace_id  # the erasure removes the file that it comes from
        is_gone = self._environment.erase()
        _say_goodbye(socket, workspace_id, is_quiet=is_gone, has_erased=is_gone)
        if not is_gone:
            folder = self._environment.confinement.folder
            raise EndedByServer(f"The run was erased or has expired, but {folder} could not be deleted.", 1)
        keychain.forget(self._url, self._credential)
        raise EndedByServer("The run was erased or has expired, and its own files here are deleted.", 0)

    def _send_packets(self, socket: ClientConnection, is_over: threading.Event) -> None:
        assert self._agent is not None
        self._agent.reliable_stream.rewind()
        with contextlib.suppress(OSError, WebSocketException):
            while not is_over.is_set():
                reliable_stream = self._agent.reliable_stream
                if reliable_stream.is_closed:
                    return
                socket.send(reliable_stream.next_packet(KEEPALIVE_SECONDS))

    def _kill_commands(self) -> int:
        """Return how many processes are left."""
        return self._agent.close() if self._agent else self._environment.confinement.kill_all()


def _say_goodbye(socket: ClientConnection, workspace_id: str, *, is_quiet: bool, has_erased: bool) -> None:
    """Report what is left here, and wait: the server closes the connection once it has stored the report."""
    with contextlib.suppress(OSError, WebSocketException):
        _send_json(socket, op="parting", is_quiet=is_quiet, has_erased=has_erased, workspace_id=workspace_id)
        while socket.recv(KEEPALIVE_SECONDS):
            continue


def _send_json(socket: ClientConnection, **message: object) -> None:
    socket.send(json.dumps(message))
